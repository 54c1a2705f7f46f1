"""The `marl-mackrl` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import tyro

from marl_mackrl import combat, matrix
from marl_runner.experiments import Flags, SweepFlags, run_app, torch_threads

Name = Literal["knowledge", "noise", "combat", "delegation"]

DEFAULTS = SweepFlags(Path("runs/mackrl"))
QUICK = {"steps": 256, "collect.envs": 8, "eval.episodes": 2, "replay.warmup": 0}


def redraw(
    figures: Annotated[tuple[Name, ...], tyro.conf.arg(metavar="FIGURE")] = (),
    /,
    flags: Flags = DEFAULTS,
) -> None:
    """Redraw the MACKRL paper's figures with the fast settings. Finished runs are not trained again.

    The matrix game always has 100 seeds.

    Args:
        figures: Any of knowledge, noise, combat and delegation. By default, all.
    """
    figures = figures or get_args(Name)
    cases = [combat.MACKRL] if "delegation" in figures else []
    if "combat" in figures:
        cases = [case for panel in combat.PANELS.values() for case in panel.values()]
    runs = flags.sweep(cases, QUICK)

    tables, steps, battles = (2, 2, 2) if flags.quick else (100, 200, 512)
    for name in dict.fromkeys(figures):
        path = flags.folder / f"{name}.png"
        print(f"\n{path}", flush=True)
        with torch_threads(1):
            if name == "knowledge":
                print(matrix.against_knowledge(tables, steps, path))
            elif name == "noise":
                print(matrix.against_noise(tables, steps, path))
            elif name == "combat":
                print(combat.win_rates(runs, battles, path))
            else:
                print(combat.delegation(runs[combat.MACKRL], path))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-mackrl", redraw, arguments)
