"""The `marl-mackrl` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import tyro

from marl_mackrl import combat, matrix
from marl_runner.cli.running import run_app
from marl_runner.jobs import distinct_seeds, finish_jobs
from marl_runner.launch import torch_threads

Name = Literal["knowledge", "noise", "combat", "delegation"]

QUICK = {"steps": 256, "collect.envs": 8, "eval.episodes": 2, "replay.warmup": 0}


def redraw(
    figures: Annotated[tuple[Name, ...], tyro.conf.arg(metavar="FIGURE")] = (),
    /,
    seeds: tuple[int, ...] = (1, 2, 3),
    jobs: int = 1,
    out: Path = Path("runs/mackrl"),
    quick: bool = False,
) -> None:
    """Redraw the MACKRL paper's figures with the fast settings. Finished runs are not trained again.

    Args:
        figures: Any of knowledge, noise, combat and delegation. By default, all.
        seeds: Each combat curve has a run for each. The matrix game always has 100.
        jobs: Runs to train at a time, one core each.
        out: The folder for the runs and the figures.
        quick: Only check that it all works: the first seed, for a few steps, in OUT/quick.
    """
    figures, seeds = figures or get_args(Name), distinct_seeds(seeds, jobs)
    if quick:
        seeds, out = seeds[:1], out / "quick"
    out.mkdir(parents=True, exist_ok=True)
    curves = [combat.MACKRL] if "delegation" in figures else []
    if "combat" in figures:
        curves = [curve for panel in combat.PANELS.values() for curve in panel.values()]
    finish_jobs([curve.job(out, seed, QUICK if quick else {}) for seed in seeds for curve in curves], jobs)

    tables, steps, battles = (2, 2, 2) if quick else (100, 200, 512)
    for name in dict.fromkeys(figures):
        path = out / f"{name}.png"
        print(f"\n{path}", flush=True)
        with torch_threads(1):
            if name == "knowledge":
                print(matrix.against_knowledge(tables, steps, path))
            elif name == "noise":
                print(matrix.against_noise(tables, steps, path))
            elif name == "combat":
                print(combat.win_rates(out, seeds, battles, path))
            else:
                print(combat.delegation(out, seeds, path))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-mackrl", redraw, arguments)
