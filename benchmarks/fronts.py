"""The multi-objective scores in docs/results.md, apart from the table of `marl-envelope`."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tyro

import marl_morl
import marl_runner
from marl_envs import make_env
from marl_runner.evaluation.fronts import returns_at
from marl_runner.evaluation.playing import play

Scores = dict[str, float]
HELD_OUT = range(100)
HIDDEN_PREFERENCES = 120


def on_the_grid(folder: Path) -> Scores:
    """Score the front on fresh episodes, and count the points of the true convex set that it holds."""
    scores, config = marl_runner.evaluate(folder), marl_runner.load_config(folder / "config.toml")
    shown = {name: scores[name] for name in ("mean_utility", "mean_regret", "hypervolume")}
    with make_env(config.env.name, args=config.env.args) as env:
        known = env.known_front(config.front_gamma)
    if known is None or known.tolerance is None:
        return shown
    distances = np.abs(marl_morl.convex_coverage_set(known.returns)[:, None] - scores["front"]).sum(-1)
    return {"points": (distances.min(1) < known.tolerance).sum(), **shown}


def against_arrival_order(folder: Path) -> Scores:
    """Play each held-out sequence once at 21 preferences, and print the front."""
    env, grid = make_env("crp", len(HELD_OUT), args={"held_out": True}), marl_morl.preference_grid(2, 20)
    returns = returns_at(marl_runner.load_policy(folder).policy, env, grid, HELD_OUT, gamma=1).mean(1)
    front = marl_morl.pareto_front(returns) * [-1, -4]
    print(f"{folder.name}, (changes, displacement):", *(f"({c:.1f}, {d:.0f})" for c, d in front))

    env.reset(HELD_OUT)
    through_one_lane = [0, env.spec.n_actions // 2] * (env.spec.max_steps // 2)
    in_order = -sum(env.step(np.full((len(HELD_OUT), 1), a)).reward[:, 0].mean() for a in through_one_lane)
    fewest = front[:, 0].min()
    return {"changes": fewest, "in_arrival_order": in_order, "saved": 1 - fewest / in_order}


def hidden_preferences(folder: Path) -> Scores:
    """Return the mean relative regret after 15 episodes that reveal only their utility."""
    policy = marl_runner.load_policy(folder).policy
    env, rng = make_env("mo:fruit-tree-v0", one_hot=True), np.random.default_rng(0)
    known = env.known_front(policy.algorithm.gamma)
    assert known is not None

    def outcome(preference: np.ndarray) -> np.ndarray:
        return play(policy, env, [0], preferences=preference[None])[0].discounted

    def regrets(hidden: np.ndarray, seed: int) -> np.ndarray:
        found = marl_morl.infer_preference(lambda tried: hidden @ outcome(tried), 6, seed=seed)
        utilities = np.array([outcome(found.best), outcome(np.full(6, 1 / 6))]) @ hidden
        return 1 - utilities / (known.returns @ hidden).max()

    scores: Scores = {}
    for kind, drawn in {
        "one_hot": np.tile(np.eye(6), (HIDDEN_PREFERENCES // 6, 1)),
        "dirichlet": marl_morl.sample_preferences(HIDDEN_PREFERENCES, 6, rng, "dirichlet"),
    }.items():
        inferred, equal = np.mean([regrets(hidden, seed) for seed, hidden in enumerate(drawn)], 0)
        scores |= {kind: inferred, f"{kind}_with_equal_weights": equal}
    return scores


CASES: dict[str, tuple[dict[str, Any], Callable[[Path], Scores]]] = {
    "dialogue-envelope": ({"env": "dialogue"}, on_the_grid),
    "crp-small-ols": ({"env": "crp-small"}, on_the_grid),
    "crp-ols": ({"env": "crp"}, against_arrival_order),
    **{f"mo-penalty-{a}": ({"algo": a, "env": "mo-penalty"}, on_the_grid) for a in ("mo-dcg", "mo-vdn")},
    "item-gathering-mo-vdn": ({"env": "item-gathering"}, on_the_grid),
    "deep-sea-treasure-gpi-ls": ({"algo": "gpi-ls", "env": "mo:deep-sea-treasure-v0"}, on_the_grid),
    "fruit-tree-6-envelope": ({"env": "mo:fruit-tree-v0", "env.args.depth": 6}, hidden_preferences),
}


def main(
    prefixes: tuple[str, ...] = ("",),
    /,
    seeds: tuple[int, ...] = (1, 2, 3),
    out: Path = Path("runs/envelope"),
) -> None:
    """Print the scores of each case whose name starts with one of `prefixes`. Runs in `out` are reused."""
    for name in (name for name in CASES if name.startswith(prefixes)):
        settings, score = CASES[name]
        runs = [
            score(run.folder) | {"steps": run.summary["steps"], "seconds": run.summary["train_seconds"]}
            for run in marl_runner.sweep(cases={name: settings}, seeds=seeds, out=out, jobs=1)[name]
        ]
        print(name)
        for key in runs[0]:
            values = [run[key] for run in runs]
            print(
                f"  {key}: {statistics.median(values):.5g} ({', '.join(f'{v:.5g}' for v in values)})",
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)
