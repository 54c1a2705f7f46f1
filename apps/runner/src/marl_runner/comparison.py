"""Learning curves of several seeds, side by side. The experiment apps draw with it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from marl_runner.jobs import Job
from marl_runner.storage.folder import RunFolder

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


@dataclass(frozen=True)
class Curve:
    """The tuned preset of a pair, with a few changes."""

    env: str
    algo: str
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """Names its run folders. Figures that show the same curve share them."""
        changes = (f"{key.rpartition('.')[2]}={value}" for key, value in self.changes)
        return "-".join([Path(self.env).name.replace(":", "-"), self.algo, *changes])

    def folder(self, root: Path, seed: int) -> Path:
        return root / f"{self.name}-seed{seed}"

    def job(self, root: Path, seed: int, settings: Mapping[str, Any]) -> Job:
        own = {"algo": self.algo, "env": self.env, "seed": seed, **dict(self.changes)}
        return Job(self.folder(root, seed), own | dict(settings))

    def read(
        self, root: Path, seeds: Sequence[int], metric: str, before: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps [T] of the first seed `before` a limit, and all values [seeds, T] there."""
        logs = []
        for seed in seeds:
            rows = map(json.loads, RunFolder(self.folder(root, seed)).metrics.read_text().splitlines())
            logs.append(np.array([(row["step"], row[metric]) for row in rows if metric in row]).T)
        steps = logs[0][0][logs[0][0] < before]
        return steps, np.array([np.interp(steps, *log) for log in logs])


def draw_curves(axes: Axes, curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Draw the median and the range of each result of `Curve.read`, by label."""
    for colour, (label, (steps, values)) in zip(COLOURS, curves.items(), strict=False):
        axes.plot(steps, np.median(values, 0), color=colour, label=label)
        axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.15, linewidth=0)
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
