"""A run's learning curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from marl_runner.storage.titles import set_title

LogRows = list[dict[str, Any]]
RANDOM_LINE: dict[str, Any] = {"linestyle": "-.", "linewidth": 1}


def returns_figure(
    rows: LogRows, title: str, best_score: float | None, random: float | list[float] | None
) -> Figure:
    """Draw the returns of a policy with one trade-off against the steps."""
    figure, axes = _blank()
    _draw_returns(axes, rows)
    for objective, level in enumerate(levels := np.ravel([] if random is None else random)):
        colour = f"C{objective}" if len(levels) > 1 else "grey"
        axes.axhline(level, color=colour, label=None if objective else "random play", **RANDOM_LINE)
    if best_score is not None:
        axes.axhline(best_score, color="grey", linestyle="--", linewidth=1, label="best possible")
    _label(axes, title)
    return figure


def utilities_figure(rows: LogRows, title: str, best_score: float | None, random: float | None) -> Figure:
    """Draw the utilities of a policy that serves many preferences against the steps."""
    figure, axes = _blank()
    _draw_utilities(axes, rows)
    if random is not None:
        axes.axhline(random, color="grey", label="mean of random play", **RANDOM_LINE)
    if best_score is not None:
        axes.axhline(best_score, color="C0", linestyle="--", linewidth=1, label="best possible mean")
    _label(axes, title)
    return figure


def score_figure(
    rows: LogRows, title: str, name: str, label: str, best_score: float | None, random: float | None
) -> Figure:
    """Draw the score `name` of greedy play against the steps."""
    figure, axes = _blank()
    axes.plot([row["step"] for row in rows], _column(rows, f"eval/{name}"), "C0.-", label="greedy")
    if random is not None:
        axes.axhline(random, color="grey", label="random play", **RANDOM_LINE)
    if best_score is not None:
        axes.axhline(best_score, color="grey", linestyle="--", linewidth=1, label="best possible")
    axes.set_ylabel(label)
    _label(axes, title)
    return figure


def _blank() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 4), layout="constrained")
    return figure, figure.subplots()


def _label(axes: Axes, title: str) -> None:
    set_title(axes, title)
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.autoscale_view()  # A level line just inside the limits would be hidden by the frame.
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _draw_returns(axes: Axes, rows: LogRows) -> None:
    """Draw the greedy return with its standard error, and the exploring return, for each objective."""
    steps = [row["step"] for row in rows]
    means, errors = (_column(rows, f"eval/return_{name}") for name in ("mean", "se"))
    trained = [row for row in rows if "train/return_mean" in row]
    for objective, (mean, error) in enumerate(zip(means.T, errors.T, strict=True)):
        colour, suffix = f"C{objective}", f", objective {objective}" if means.shape[1] > 1 else ""
        axes.plot(steps, mean, color=colour, marker=".", label=f"greedy ± standard error{suffix}")
        axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        if trained:
            exploring = _column(trained, "train/return_mean")[:, objective]
            trained_steps = [row["step"] for row in trained]
            axes.plot(trained_steps, exploring, ":", color=colour, alpha=0.7, label=f"exploring{suffix}")
    axes.set_ylabel("mean return")


def _draw_utilities(axes: Axes, rows: LogRows) -> None:
    steps = [row["step"] for row in rows]
    for name, style, label in (
        ("mean_utility", "C0.-", f"mean over {rows[-1]['eval/preferences']:,} preferences"),
        ("utility", "C1-", "real, at the probe preference"),
        ("predicted_utility", "C1:", "predicted there"),
    ):
        if f"eval/{name}" in rows[-1]:  # A critic of the state predicts nothing in an evaluation.
            axes.plot(steps, _column(rows, f"eval/{name}"), style, label=label)
    axes.set_ylabel("greedy utility")


def _column(rows: LogRows, name: str) -> np.ndarray:
    """Return a column of the log as [rows, K]."""
    return np.array([row[name] for row in rows]).reshape(len(rows), -1)
