"""Draw a figure from its runs' logs."""

from pathlib import Path

import matplotlib.figure
import numpy as np

from marl_dcg.figures import Figure
from marl_runner.experiments import Runs, draw_curves, spread_label


def draw(figure: Figure, runs: Runs, path: Path) -> dict[str, list[float]]:
    """Draw each case's median and range over the seeds. Return its last returns, one for each seed."""
    count = len(figure.panels)
    canvas = matplotlib.figure.Figure(figsize=(max(6.5, 2.6 * count), 3.6), layout="constrained")
    panels = canvas.subplots(1, count, sharey=True, squeeze=False)[0]
    last: dict[str, list[float]] = {}
    for axes, (title, cases) in zip(panels, figure.panels.items(), strict=True):
        draw_curves(axes, {label: runs[case] for label, case in cases.items()}, "eval/return_mean")
        for label, case in cases.items():
            last[f"{title}, {label}"] = [run.summary["eval"]["return_mean"] for run in runs[case]]
        axes.axhline(figure.best_return, color="grey", linestyle="--", linewidth=1)
        # An untrained team can be punished far below 0, which would squash the rest.
        axes.set(title=title, ylim=figure.best_return * np.array([-0.15, 1.06]))
    seeds = len(runs[figure.cases[0]])
    panels[0].set_ylabel(spread_label("greedy return", seeds))
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    canvas.savefig(path, dpi=100)
    return last
