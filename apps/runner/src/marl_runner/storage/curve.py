"""A run's learning curve."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from marl_runner.storage.atomic import replacing


def draw_curve(path: Path, rows: list[dict[str, Any]], title: str, best_return: float | None) -> None:
    """Draw the greedy return with its standard error, and the exploring return, for each objective."""
    steps = [row["step"] for row in rows]
    means, errors = (_table(rows, f"eval/return_{name}") for name in ("mean", "se"))
    trained = [row for row in rows if "train/return_mean" in row]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for objective, (mean, error) in enumerate(zip(means.T, errors.T, strict=True)):
        colour, suffix = f"C{objective}", f", objective {objective}" if means.shape[1] > 1 else ""
        axes.plot(steps, mean, color=colour, marker=".", label=f"greedy ± standard error{suffix}")
        axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        if trained:
            exploring = _table(trained, "train/return_mean")[:, objective]
            trained_steps = [row["step"] for row in trained]
            axes.plot(trained_steps, exploring, ":", color=colour, alpha=0.7, label=f"exploring{suffix}")
    if best_return is not None:
        axes.axhline(best_return, color="grey", linestyle="--", linewidth=1, label="best possible")
    axes.set_title(title, parse_math=False, wrap=True)
    axes.set(xlabel="environment steps", ylabel="mean return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The font need not cover every environment's name.
        figure.savefig(file, format="png", dpi=110)


def _table(rows: list[dict[str, Any]], name: str) -> np.ndarray:
    """Return a column of the log as [rows, K]."""
    return np.array([row[name] for row in rows]).reshape(len(rows), -1)
