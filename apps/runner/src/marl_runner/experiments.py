"""What an experiment or a benchmark needs beyond `marl_runner`: a command, its sweep, curves and tables.

Names load on first use, so that importing this module loads neither torch nor matplotlib.
"""

from typing import TYPE_CHECKING

from marl_runner.lazy import lazy_getattr

if TYPE_CHECKING:
    from marl_runner.allocation import collect_garbage_rarely
    from marl_runner.cli.cases import Case, Flags, Runs, Seeds, SweepFlags
    from marl_runner.cli.running import run_app
    from marl_runner.devices import torch_threads
    from marl_runner.evaluation.fronts import returns_at
    from marl_runner.evaluation.playing import play
    from marl_runner.evaluation.scripted import scripted_win_rate
    from marl_runner.reporting.cells import markdown_table, median_and_each
    from marl_runner.reporting.curves import (
        COLOURS,
        draw_curves,
        mark_level,
        name_seeds,
        read_curve,
        spread_label,
    )
    from marl_runner.storage.atomic import replace_text
    from marl_runner.sweeps.plan import read_seeds

__all__ = [
    "COLOURS",
    "Case",
    "Flags",
    "Runs",
    "Seeds",
    "SweepFlags",
    "collect_garbage_rarely",
    "draw_curves",
    "mark_level",
    "markdown_table",
    "median_and_each",
    "name_seeds",
    "play",
    "read_curve",
    "read_seeds",
    "replace_text",
    "returns_at",
    "run_app",
    "scripted_win_rate",
    "spread_label",
    "torch_threads",
]

_HOMES = {
    "allocation": ("collect_garbage_rarely",),
    "cli.cases": ("Case", "Flags", "Runs", "Seeds", "SweepFlags"),
    "cli.running": ("run_app",),
    "devices": ("torch_threads",),
    "evaluation.fronts": ("returns_at",),
    "evaluation.playing": ("play",),
    "evaluation.scripted": ("scripted_win_rate",),
    "reporting.cells": ("markdown_table", "median_and_each"),
    "reporting.curves": ("COLOURS", "draw_curves", "mark_level", "name_seeds", "read_curve", "spread_label"),
    "storage.atomic": ("replace_text",),
    "sweeps.plan": ("read_seeds",),
}

__getattr__ = lazy_getattr(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
