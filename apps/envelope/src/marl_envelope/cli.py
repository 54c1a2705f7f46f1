"""The `marl-envelope` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import marl_runner
from marl_envelope.table import METHODS, TASKS, case_of, format_table
from marl_runner import Run
from marl_runner.experiments import Flags, SweepFlags, run_app

Task = Literal["deep-sea-treasure", "fruit-tree-5", "fruit-tree-6", "fruit-tree-7"]
Method = Literal["scalarised", "envelope", "per-preference", "ols"]

DEFAULTS = SweepFlags(Path("runs/envelope"))
QUICK = {"steps": 2048, "eval.every": 2048, "replay.warmup": 0, "front.preferences": 21}
SAMPLED = {"front.sampling": "half_normal", "front.preferences": 2000}


def tabulate(
    tasks: Annotated[tuple[Task, ...], tyro.conf.arg(metavar="TASK")] = (),
    /,
    methods: tuple[Method, ...] = (),
    flags: Flags = DEFAULTS,
    sampled: bool = False,
) -> None:
    """Make the Envelope paper's table with the fast settings. Finished runs are not trained again.

    Args:
        tasks: Any of deep-sea-treasure, fruit-tree-5, fruit-tree-6 and fruit-tree-7. By default, all.
        methods: By default, all. per-preference is Envelope with the target of the original code.
        sampled: Score at 2,000 half-normal preferences, as the paper does, instead of on an even grid.
    """
    rows = {(task, method): case_of(task, method) for task in tasks or TASKS for method in methods or METHODS}
    runs = flags.sweep(rows.values(), QUICK)
    table = format_table(
        {names: [_scores(run, sampled) for run in runs[case]] for names, case in rows.items()}
    )
    (path := flags.folder / "table.md").write_text(table, encoding="utf-8")
    print(f"\n{table}\nThis is {path}. Each run's folder has its front.png.")


def _scores(run: Run, sampled: bool) -> dict[str, Any]:
    """These tasks are deterministic, so a run's last evaluation needs no fresh episodes."""
    scores = marl_runner.evaluate(run, episodes=1, settings=SAMPLED) if sampled else run.summary["eval"]
    return scores | {"train_seconds": run.summary["train_seconds"]}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-envelope", tabulate, arguments)
