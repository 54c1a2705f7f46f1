"""The scores in docs/results.md: train each case with its tuned preset, then play fresh episodes greedily."""

import statistics
from pathlib import Path
from typing import Any

import tyro

import marl_runner
from marl_runner.jobs import Job, run_jobs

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
    for name in (name for name in CASES if name.startswith(prefixes)):
        jobs = [Job(out / f"{name}-seed{seed}", {**CASES[name], "seed": seed}) for seed in seeds]
        summaries = [job.summary for job in run_jobs(jobs)]
        scores = [marl_runner.evaluate(job.folder, episodes=episodes)["return_mean"] for job in jobs]
        each = ", ".join(f"{score:.2f}" for score in scores)
        seconds = statistics.median(summary["train_seconds"] for summary in summaries)
        steps = summaries[0]["steps"]
        print(
            f"| {name} | {steps:,} | {statistics.median(scores):.2f} | {each} | {seconds:.0f} |", flush=True
        )


if __name__ == "__main__":
    tyro.cli(main)
