"""Draw a figure from its runs' logs."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure
import numpy as np

from marl_dcg.figures import Figure
from marl_runner.comparison import draw_curves

MARGIN = 64
"""A run's steps pass a round number by up to one batch of copies."""


def draw(figure: Figure, root: Path, seeds: Sequence[int], path: Path) -> dict[str, list[float]]:
    """Draw each curve's median and range over the seeds. Return its last returns, one for each seed."""
    count = len(figure.panels)
    canvas = matplotlib.figure.Figure(figsize=(max(6.5, 2.6 * count), 3.6), layout="constrained")
    panels = canvas.subplots(1, count, sharey=True, squeeze=False)[0]
    last: dict[str, list[float]] = {}
    for axes, (title, curves) in zip(panels, figure.panels.items(), strict=True):
        read = {
            label: c.read(root, seeds, "eval/return_mean", figure.steps + MARGIN)
            for label, c in curves.items()
        }
        draw_curves(axes, read)
        last |= {f"{title}, {label}": returns[:, -1].tolist() for label, (_, returns) in read.items()}
        axes.axhline(figure.best_return, color="grey", linestyle="--", linewidth=1)
        # An untrained team can be punished far below 0, which would squash the rest.
        axes.set(title=title, ylim=figure.best_return * np.array([-0.15, 1.06]))
    panels[0].set_ylabel("greedy return" + (f"\nmedian and range of {len(seeds)} seeds" if seeds[1:] else ""))
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    canvas.savefig(path, dpi=100)
    return last
