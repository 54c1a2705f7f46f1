"""The matrix game's figures, from tables that are trained on the exact expected return."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marl_envs.parts import CommonKnowledgeMatrix
from marl_mackrl.exact import LogitTables, Method
from marl_runner.experiments import COLOURS

SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
NOISES = (0.0, 0.025, 0.05, 0.1)
METHODS: tuple[Method, ...] = ("mackrl", "iac", "ck-jal", "jal")
Lines = dict[str, list[np.ndarray]]
"""By label, each seed's return at each point."""


def against_knowledge(seeds: int, steps: int, path: Path) -> str:
    """Draw each method's return against the share of common knowledge, and return it as a table."""
    lines = {method.upper(): [_returns(method, seeds, steps, x=x) for x in SHARES] for method in METHODS}
    return _draw(lines, SHARES, "x, the share of sightings that are common knowledge", path)


def against_noise(seeds: int, steps: int, path: Path) -> str:
    """Draw MACKRL's return against the noise in common knowledge, and return it as a table."""
    lines = {
        f"MACKRL, x = {x:g}": [_returns("mackrl", seeds, steps, x=x, noise=noise) for noise in NOISES]
        for x in (1.0, 0.6)
    }
    lines["IAC, x = 1"] = [_returns("iac", seeds, steps, x=1.0)] * len(NOISES)  # It reads nothing noisy.
    return _draw(lines, NOISES, "p, the chance that a copy shows the wrong matrix", path)


def _returns(method: Method, seeds: int, steps: int, **game: Any) -> np.ndarray:
    outcomes = CommonKnowledgeMatrix(variant="script", **game).outcomes()
    return LogitTables(method, outcomes, range(seeds)).train(steps)


def _draw(lines: Lines, points: tuple[float, ...], meaning: str, path: Path) -> str:
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    rows = [[meaning[0], *(f"{point:g}" for point in points)], ["---"] * (len(points) + 1)]
    for colour, (label, returns) in zip(COLOURS, lines.items(), strict=False):
        mean, error = np.mean(returns, 1), np.std(returns, 1) / len(returns[0]) ** 0.5
        axes.errorbar(points, mean, error, color=colour, marker=".", capsize=2, label=label)
        rows.append([label, *(f"{value:.3f}" for value in mean)])
    axes.set(xlabel=meaning, ylabel=f"expected return\nmean and standard error of {len(returns[0])} seeds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
