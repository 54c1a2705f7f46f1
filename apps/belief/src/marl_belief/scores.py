"""Discounted returns of runs with the fast presets, beside what the solver can prove or play."""

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marl_runner
from marl_envs import make_env, pomdp_model, solve_pomdp
from marl_runner.experiments import (
    Case,
    Runs,
    draw_curves,
    mark_level,
    markdown_table,
    median_and_each,
    name_seeds,
    spread_label,
)

Panels = Mapping[str, Mapping[str, Case]]
"""By the task's title, then by label. A task's cases all have the same environment."""

VARIANTS = ("bgn", "ah-ch", "ah-cb", "ah-cs", "ah-chs", "ah-csb", "ab-cb", "af-cf")
WINDOW = (("algo.n_reactive", 4),)
METRIC = "eval/discounted_return_mean"
SHARE = 0.9
"""Speed is the steps to this share of the solver's lower bound."""


def variants(env: str, names: Sequence[str] = VARIANTS) -> dict[str, Case]:
    return {name: Case(env, name, WINDOW if name == "af-cf" else ()) for name in names}


def table(panels: Panels, runs: Runs, episodes: int) -> str:
    """Return each case's last discounted return, over fresh episodes."""
    cases = [(title, label, case) for title, panel in panels.items() for label, case in panel.items()]
    has_expert, rows = all(case.algo == "bc" for _, _, case in cases), []
    for title, label, case in cases:
        scores = [marl_runner.evaluate(run, episodes=episodes) for run in runs[case]]
        rows.append(
            [
                title,
                f"`{label}`",
                f"{runs[case][0].summary['steps']:,}",
                median_and_each([score["discounted_return_mean"] for score in scores], 3),
                f"{max(score['discounted_return_se'] for score in scores):.3f}",
                f"{lower_bound(case):.3f}",
                *([f"{_expert_return(case, episodes):.3f}"] if has_expert else []),
            ]
        )
    titles = ["Task", "Algorithm", "Steps", f"Return, {name_seeds(runs[cases[0][2]])}", "Standard error"]
    return markdown_table([*titles, "Lower bound", *["Expert"] * has_expert], rows)


def speed_table(panels: Panels, runs: Runs) -> str:
    """Return the steps that each case takes to a score, and how often the first of a panel is the sooner."""
    rows = []
    for title, cases in panels.items():
        score = SHARE * lower_bound(next(iter(cases.values())))
        steps = [[steps_to(run, score) for run in runs[case]] for case in cases.values()]
        cells = [f"{_thousands(statistics.median(own))} ({', '.join(map(_thousands, own))})" for own in steps]
        rows.append([title, f"{score:.3f}", *cells, f"{share_sooner(*steps):.0%}"])
    first = next(iter(panels.values()))
    seeds = name_seeds(runs[next(iter(first.values()))])
    titles = [f"`{label}`: thousands of steps, {seeds}" for label in first]
    return markdown_table(["Task", "Score", *titles, f"`{next(iter(first))}` is sooner"], rows)


def steps_to(run: marl_runner.Run, score: float) -> float:
    """Return the step of the first evaluation that reached `score`, or infinity if none did."""
    return next((row["step"] for row in run.rows if row.get(METRIC, -math.inf) >= score), math.inf)


def share_sooner(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Return the share of all pairs of runs in which ours took fewer steps. A tie counts half."""
    return statistics.fmean((one < other) + (one == other) / 2 for one in ours for other in theirs)


def _thousands(steps: float) -> str:
    return "never" if math.isinf(steps) else f"{steps / 1000:,.0f}"


def draw(panels: Panels, runs: Runs, path: Path, *, with_score: bool = False) -> None:
    """Draw each task's learning curves, the solver's lower bound, and perhaps the score of `speed_table`."""
    figure = Figure(figsize=(1.3 + 3.3 * len(panels), 3.6), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, cases) in zip(row, panels.items(), strict=True):
        curves = {label: runs[case] for label, case in cases.items()}
        draw_curves(axes, curves, METRIC, order=(*VARIANTS, "bc"))
        first = next(iter(cases.values()))
        mark_level(axes, bound := lower_bound(first), f"solver's lower bound, {bound:.3f}")
        if with_score:
            mark_level(axes, SHARE * bound, f"{SHARE:.0%} of it", below=True)
        axes.set(title=title, ylim=(-0.05 * bound, 1.15 * bound))
    row[0].set_ylabel(spread_label("greedy discounted return", runs[first]))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def lower_bound(case: Case) -> float:
    return _solved(case.env, tuple(_arguments(case).items()))


@functools.cache
def _solved(env: str, arguments: tuple[tuple[str, object], ...]) -> float:
    return solve_pomdp(pomdp_model(env, dict(arguments))).lower_bound


def _expert_return(case: Case, episodes: int) -> float:
    """Play the solver's policy under the task's time limit, which its bound does not have."""
    env = make_env(case.env, episodes, args=_arguments(case), extras=["expert.action"])
    frame, playing = env.reset(range(episodes)), np.arange(episodes)
    actions, total, worth = frame["expert.action"], 0.0, 1.0
    while len(playing):
        outcome = env.step(actions[:, None], playing)
        total, worth = total + worth * float(outcome.reward.sum()), worth * (env.spec.discount or 1)
        actions, playing = outcome.frame["expert.action"][~outcome.done], playing[~outcome.done]
    return total / episodes


def _arguments(case: Case) -> dict[str, object]:
    return {
        key.removeprefix("env.args."): value for key, value in case.changes if key.startswith("env.args.")
    }
