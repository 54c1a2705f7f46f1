"""The `marl-envelope` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import marl_runner
from marl_envelope.table import METHODS, TASKS, format_table
from marl_runner.cli.running import run_app
from marl_runner.jobs import Job, distinct_seeds, finish_jobs

Task = Literal["deep-sea-treasure", "fruit-tree-5", "fruit-tree-6", "fruit-tree-7"]
Method = Literal["scalarised", "envelope", "per-preference", "ols"]

QUICK = {"steps": 2048, "eval.every": 2048, "replay.warmup": 0, "front.preferences": 21}
SAMPLED = {"front.sampling": "half_normal", "front.preferences": 2000}


def tabulate(
    tasks: Annotated[tuple[Task, ...], tyro.conf.arg(metavar="TASK")] = (),
    /,
    methods: tuple[Method, ...] = (),
    seeds: tuple[int, ...] = (1, 2, 3),
    jobs: int = 1,
    out: Path = Path("runs/envelope"),
    sampled: bool = False,
    quick: bool = False,
) -> None:
    """Make the Envelope paper's table with the fast settings. Finished runs are not trained again.

    Args:
        tasks: Any of deep-sea-treasure, fruit-tree-5, fruit-tree-6 and fruit-tree-7. By default, all.
        methods: By default, all. per-preference is Envelope with the target of the original code.
        seeds: Each row has a run for each.
        jobs: Runs to train at a time, one core each.
        out: The folder for the runs and table.md.
        sampled: Score at 2,000 half-normal preferences, as the paper does, instead of on an even grid.
        quick: Only check that it all works: the first seed, for 2,048 steps, in OUT/quick.
    """
    seeds = distinct_seeds(seeds, jobs)
    if quick:
        seeds, out = seeds[:1], out / "quick"
    rows = {
        (task, method): [
            Job(
                out / f"{task}-{method}-seed{seed}",
                {**TASKS[task], **METHODS[method], "seed": seed, **(QUICK if quick else {})},
            )
            for seed in seeds
        ]
        for task in tasks or TASKS
        for method in methods or METHODS
    }
    todo = [job for row in rows.values() for job in row]
    print(f"{len(todo)} runs in {out}", flush=True)
    finish_jobs(todo, jobs)

    table = format_table({names: [_scores(job, sampled) for job in row] for names, row in rows.items()})
    (out / "table.md").write_text(table, encoding="utf-8")
    print(f"\n{table}\nThis is {out / 'table.md'}. Each run's folder has its front.png.")


def _scores(job: Job, sampled: bool) -> dict[str, Any]:
    """These tasks are deterministic, so a run's last evaluation needs no fresh episodes."""
    summary = job.summary
    scores = marl_runner.evaluate(job.folder, episodes=1, settings=SAMPLED) if sampled else summary["eval"]
    return scores | {"train_seconds": summary["train_seconds"]}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-envelope", tabulate, arguments)
