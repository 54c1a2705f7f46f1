"""The scores in docs/results.md: train each case with its tuned preset, then play fresh episodes greedily."""

import statistics
from pathlib import Path
from typing import Any

import tyro

import marl_runner

SPREAD = "pettingzoo:mpe2.simple_spread_v4"
SPEAKER_LISTENER = "pettingzoo:mpe2.simple_speaker_listener_v4"

CASES: dict[str, dict[str, Any]] = {
    "hunt-dcg": {},
    **{f"ghost-{algo}": {"algo": algo, "env": "ghost"} for algo in ("dcg", "vdn")},
    **{f"two-step-{algo}": {"algo": algo, "env": "two-step"} for algo in ("qmix", "dcg", "vdn", "iql")},
    **{f"penalty-{algo}": {"algo": algo, "env": "penalty"} for algo in ("dcg", "vdn")},
    **{f"cue-{kind}": {"env": "cue", "algo.encoder": kind} for kind in ("gru", "lstm", "mlp")},
    "spread-qmix": {"algo": "qmix", "env": SPREAD},
    "speaker-listener-qmix": {"algo": "qmix", "env": SPEAKER_LISTENER},
    "foraging-vdn": {"algo": "vdn", "env": "gym:lbforaging:Foraging-8x8-2p-2f-v3"},
    "cartpole-iql": {"algo": "iql", "env": "gym:CartPole-v1"},
}


def main(
    prefixes: tuple[str, ...] = ("",),
    /,
    seeds: tuple[int, ...] = (1, 2, 3),
    episodes: int = 300,
    out: Path = Path("runs/benchmarks"),
) -> None:
    """Print a table row for each case whose name starts with one of `prefixes`. Runs in `out` are reused."""
    chosen = {name: settings for name, settings in CASES.items() if name.startswith(prefixes)}
    if not chosen:
        raise SystemExit(f"No case starts with that. There are: {', '.join(CASES)}.")
    for name, runs in marl_runner.sweep(cases=chosen, seeds=seeds, out=out, jobs=1).items():
        summaries = [run.summary for run in runs]
        scores = [marl_runner.evaluate(run, episodes=episodes)["return_mean"] for run in runs]
        each = ", ".join(f"{score:.2f}" for score in scores)
        seconds = statistics.median(summary["train_seconds"] for summary in summaries)
        steps = summaries[0]["steps"]
        print(
            f"| {name} | {steps:,} | {statistics.median(scores):.2f} | {each} | {seconds:.0f} |", flush=True
        )


if __name__ == "__main__":
    tyro.cli(main)
