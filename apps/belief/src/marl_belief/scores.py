"""Discounted returns of runs with the fast presets, beside what the solver can prove or play."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marl_runner
from marl_envs import make_env, pomdp_model, solve_pomdp
from marl_runner.experiments import Case, Runs, draw_curves, spread_label

Panels = Mapping[str, Mapping[str, Case]]
"""By the task's title, then by label. A task's cases all have the same environment."""

VARIANTS = ("bgn", "ah-ch", "ah-cb", "ah-cs", "ah-chs", "ah-csb", "ab-cb", "af-cf")
WINDOW = (("algo.n_reactive", 4),)


def variants(env: str, names: Sequence[str] = VARIANTS) -> dict[str, Case]:
    return {name: Case(env, name, WINDOW if name == "af-cf" else ()) for name in names}


def table(panels: Panels, runs: Runs, episodes: int) -> str:
    """Return each case's last discounted return, over fresh episodes."""
    lines = [
        "| Task | Algorithm | Steps | Median | Each seed | Standard error | Seconds | Solver |",
        "|---" * 8 + "|",
    ]
    for title, cases in panels.items():
        for label, case in cases.items():
            seeds = runs[case]
            scores = [marl_runner.evaluate(run, episodes=episodes) for run in seeds]
            returns = [score["discounted_return_mean"] for score in scores]
            error = max(score["discounted_return_se"] for score in scores)
            seconds = statistics.median(run.summary["train_seconds"] for run in seeds)
            solver = _expert_return(case, episodes) if case.algo == "bc" else lower_bound(case)
            lines.append(
                f"| {title} | `{label}` | {seeds[0].summary['steps']:,} | {statistics.median(returns):.3f} "
                f"| {', '.join(f'{value:.3f}' for value in returns)} "
                f"| {error:.3f} | {seconds:.0f} | {solver:.3f} |"
            )
    return "\n".join(lines)


def draw(panels: Panels, runs: Runs, path: Path) -> None:
    """Draw the learning curves of each task, and the solver's lower bound on its optimum."""
    figure = Figure(figsize=(1.5 + 3.4 * len(panels), 3.6), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, cases) in zip(row, panels.items(), strict=True):
        draw_curves(axes, {label: runs[case] for label, case in cases.items()}, "eval/discounted_return_mean")
        bound = lower_bound(next(iter(cases.values())))
        axes.axhline(bound, color="grey", linestyle="--", linewidth=1, label="solver")
        axes.set(title=title, ylim=(-0.05 * bound, None))
    row[0].set_ylabel(spread_label("greedy discounted return", max(map(len, runs.values()))))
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
