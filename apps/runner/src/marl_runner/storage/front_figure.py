"""A run's front, beside the true one."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from marl_runner.storage.titles import set_title

FOUND, TRUE = "C0", "0.55"
MOST_LABELS = 12


def front_figure(found: np.ndarray, true: np.ndarray | None, title: str, gamma: float) -> Figure:
    """Draw returns [N, K] as points in two or three dimensions, and in parallel coordinates above that."""
    n_objectives = found.shape[1]
    figure = Figure(figsize=(7, 4.8), layout="constrained")
    axes = figure.add_subplot(projection="3d" if n_objectives == 3 else None)
    unit = "return" if gamma == 1 else f"return, discounted by {gamma:g}"
    if n_objectives > 3:
        _draw_lines(axes, found, true)
        axes.set(xticks=range(n_objectives), xlabel="objective")
    else:
        _draw_points(axes, found, true)
        axes.locator_params(nbins=5)
        axes.set(**{f"{axis}label": f"objective {i}" for i, axis in enumerate("xyz"[:n_objectives])})
    set_title(axes, title)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, title=unit)
    return figure


def _draw_points(axes: Any, found: np.ndarray, true: np.ndarray | None) -> None:
    if true is not None:
        label = f"true front ({len(true)})"
        axes.plot(*true.T, "o", markersize=11, fillstyle="none", color=TRUE, label=label)
    axes.plot(*found.T, "o", markersize=5, color=FOUND, label=f"found ({len(found)})")
    if found.shape[1] == 3:  # Without a line to the floor, a point's depth cannot be read.
        points = found if true is None else np.concatenate([found, true])
        for x, y, z in points:
            axes.plot([x, x], [y, y], [points[:, 2].min(), z], color=TRUE, linewidth=0.6)
        for point in found if len(found) <= MOST_LABELS else ():
            axes.text(*point, "   " + ", ".join(f"{value:.3g}" for value in point), fontsize="small")


def _draw_lines(axes: Axes, found: np.ndarray, true: np.ndarray | None) -> None:
    if true is not None:
        axes.plot(true.T, color="0.8", linewidth=3)[0].set_label(f"true front ({len(true)})")
    axes.plot(found.T, color=FOUND, linewidth=0.7)[0].set_label(f"found ({len(found)})")
