"""The `marl-dcg` command."""

import dataclasses
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import tyro

from marl_dcg.drawing import draw
from marl_dcg.figures import FIGURES
from marl_runner.cli.running import run_app
from marl_runner.comparison import Curve
from marl_runner.jobs import distinct_seeds, finish_jobs

Name = Literal["methods", "punishment", "graphs", "ranks", "ghost"]

QUICK_STEPS = 4000
QUICK_SETTINGS = {"eval.every": 2000, "eval.episodes": 4}


def redraw(
    figures: Annotated[tuple[Name, ...], tyro.conf.arg(metavar="FIGURE")] = (),
    /,
    seeds: tuple[int, ...] = (1, 2, 3),
    jobs: int = 1,
    out: Path = Path("runs/dcg"),
    quick: bool = False,
) -> None:
    """Redraw the DCG paper's comparisons with the fast settings. Finished runs are not trained again.

    Args:
        figures: Any of methods, punishment, graphs, ranks and ghost. By default, all.
        seeds: Each curve has a run for each.
        jobs: Runs to train at a time, one core each.
        out: The folder for the runs and the figures.
        quick: Only check that it all works: the first seed, for 4,000 steps, in OUT/quick.
    """
    chosen = {name: figure for name, figure in FIGURES.items() if name in figures or not figures}
    seeds = distinct_seeds(seeds, jobs)
    if quick:
        chosen = {name: dataclasses.replace(figure, steps=QUICK_STEPS) for name, figure in chosen.items()}
        seeds, out = seeds[:1], out / "quick"

    lengths: dict[Curve, int] = {}
    for figure in chosen.values():
        for curve in (curve for curves in figure.panels.values() for curve in curves.values()):
            lengths[curve] = max(figure.steps, lengths.get(curve, 0))
    todo = [
        curve.job(out, seed, {"steps": steps} | (QUICK_SETTINGS if quick else {}))
        for seed in seeds
        for curve, steps in lengths.items()
    ]
    print(f"{len(todo)} runs, {len(seeds) * sum(lengths.values()):,} steps in all, in {out}", flush=True)
    finish_jobs(todo, jobs)

    for name, figure in chosen.items():
        print(f"\n{out / name}.png: median return at {figure.steps:,} steps (and each seed's)")
        for label, returns in draw(figure, out, seeds, out / f"{name}.png").items():
            print(f"  {label}: {statistics.median(returns):.1f} ({', '.join(f'{r:.1f}' for r in returns)})")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return run_app("marl-dcg", redraw, arguments)
