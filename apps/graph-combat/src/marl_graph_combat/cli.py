"""The `marl-graph-combat` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import tyro

from marl_graph_combat.tables import TABLES, draw, win_rates
from marl_runner.experiments import Flags, SweepFlags, run_app

Name = Literal["transfer", "mixing", "actors"]

DEFAULTS = SweepFlags(Path("runs/graph-combat"))
QUICK = {"steps": 512, "collect.envs": 8, "eval.episodes": 2, "replay.warmup": 0}


def tabulate(
    tables: Annotated[tuple[Name, ...], tyro.conf.arg(metavar="TABLE")] = (),
    /,
    flags: Flags = DEFAULTS,
) -> None:
    """Train the graph agents, and tabulate their win rates. Finished runs are not trained again.

    Args:
        tables: Any of transfer, mixing and actors. By default, all.
    """
    chosen = {name: table for name, table in TABLES.items() if name in tables or not tables}
    runs, out = (
        flags.sweep((case for table in chosen.values() for case in table.rows.values()), QUICK),
        flags.folder,
    )
    for name, table in chosen.items():
        text = win_rates(table, runs, 2 if flags.quick else 512)
        (out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
        draw(table, runs, out / f"{name}.png")
        print(f"\n{out / name}.md and .png\n{text}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-graph-combat", tabulate, arguments)
