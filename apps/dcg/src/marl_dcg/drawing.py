"""Draw a figure from its runs' logs."""

import json
from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure
import numpy as np
from matplotlib.ticker import EngFormatter

from marl_dcg.figures import Curve, Figure

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
MARGIN = 64
"""A run's steps pass a round number by up to one batch of copies."""


def read_curve(root: Path, curve: Curve, seeds: Sequence[int], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps [T] up to `steps` at which every seed was evaluated, and the returns [seeds, T]."""
    logs = []
    for seed in seeds:
        lines = (curve.folder(root, seed) / "metrics.jsonl").read_text().splitlines()
        logs.append({row["step"]: row["eval/return_mean"] for row in map(json.loads, lines)})
    shared = [step for step in logs[0] if step < steps + MARGIN and all(step in log for log in logs)]
    return np.array(shared), np.array([[log[step] for step in shared] for log in logs])


def draw(figure: Figure, root: Path, seeds: Sequence[int], path: Path) -> dict[str, list[float]]:
    """Draw each curve's median and range over the seeds. Return its last returns, one for each seed."""
    count = len(figure.panels)
    canvas = matplotlib.figure.Figure(figsize=(max(6.5, 2.6 * count), 3.6), layout="constrained")
    panels = canvas.subplots(1, count, sharey=True, squeeze=False)[0]
    last = {}
    for axes, (title, curves) in zip(panels, figure.panels.items(), strict=True):
        for colour, (label, curve) in zip(COLOURS, curves.items(), strict=False):
            steps, returns = read_curve(root, curve, seeds, figure.steps)
            axes.plot(steps, np.median(returns, 0), color=colour, label=label)
            axes.fill_between(steps, returns.min(0), returns.max(0), color=colour, alpha=0.15, linewidth=0)
            last[f"{title}, {label}"] = returns[:, -1].tolist()
        axes.axhline(figure.best_return, color="grey", linestyle="--", linewidth=1)
        # An untrained team can be punished far below 0, which would squash the rest.
        axes.set(title=title, xlabel="environment steps", ylim=figure.best_return * np.array([-0.15, 1.06]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("greedy return" + (f"\nmedian and range of {len(seeds)} seeds" if seeds[1:] else ""))
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    canvas.savefig(path, dpi=100)
    return last
