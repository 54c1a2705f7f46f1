"""The `marl-graph-combat` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import tyro

from marl_graph_combat.tables import TABLES, draw, win_rates
from marl_runner.cli.running import run_app
from marl_runner.jobs import distinct_seeds, finish_jobs

Name = Literal["transfer", "mixing", "actors"]

QUICK = {"steps": 256, "collect.envs": 8, "eval.episodes": 2, "replay.warmup": 0}


def tabulate(
    tables: Annotated[tuple[Name, ...], tyro.conf.arg(metavar="TABLE")] = (),
    /,
    seeds: tuple[int, ...] = (1, 2, 3),
    jobs: int = 1,
    out: Path = Path("runs/graph-combat"),
    quick: bool = False,
) -> None:
    """Train the graph agents, and tabulate their win rates. Finished runs are not trained again.

    Args:
        tables: Any of transfer, mixing and actors. By default, all.
        seeds: Each row has a run for each.
        jobs: Runs to train at a time, one core each.
        out: The folder for the runs, and each table with its figure.
        quick: Only check that it all works: the first seed, for a few steps, in OUT/quick.
    """
    seeds = distinct_seeds(seeds, jobs)
    if quick:
        seeds, out = seeds[:1], out / "quick"
    chosen = {name: table for name, table in TABLES.items() if name in tables or not tables}
    curves = [curve for table in chosen.values() for curve in table.rows.values()]
    finish_jobs([curve.job(out, seed, QUICK if quick else {}) for seed in seeds for curve in curves], jobs)
    for name, table in chosen.items():
        text = win_rates(table, out, seeds, 2 if quick else 512)
        (out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
        draw(table, out, seeds, out / f"{name}.png")
        print(f"\n{out / name}.md and .png\n{text}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-graph-combat", tabulate, arguments)
