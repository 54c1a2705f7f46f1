"""The paper's comparisons, as panels of curves. Each curve is the tuned preset with a few changes."""

from dataclasses import dataclass
from typing import Any

from marl_runner.comparison import Curve


@dataclass(frozen=True)
class Figure:
    steps: int
    best_return: float
    panels: dict[str, dict[str, Curve]]
    """By title, then by label."""


def _hunt(algo: str = "dcg", *, punishment: float = -2, **settings: Any) -> Curve:
    changes = [(f"algo.{key}", value) for key, value in settings.items()]
    if punishment != -2:
        changes.append(("env.args.punishment", punishment))
    return Curve("predator-prey", algo, tuple(changes))


def _methods(punishment: float) -> dict[str, Curve]:
    return {algo.upper(): _hunt(algo, punishment=punishment) for algo in ("dcg", "vdn", "qmix")}


_graphs = {"full": _hunt(), **{graph: _hunt(graph=graph) for graph in ("cycle", "line", "star", "empty")}}
_ranks = {"full rank": _hunt(), **{f"rank {rank}": _hunt(rank=rank) for rank in (1, 2, 4)}}
_ghost = {algo.upper(): Curve("ghost", algo) for algo in ("dcg", "vdn")}

FIGURES = {
    "methods": Figure(400_000, 40, {"Predator-prey, punishment -2": _methods(-2)}),
    "punishment": Figure(60_000, 40, {f"Punishment {p}": _methods(p) for p in (0, -1, -1.25, -1.5, -2)}),
    "graphs": Figure(60_000, 40, {"DCG's graph, punishment -2": _graphs}),
    "ranks": Figure(60_000, 40, {"Rank of DCG's payoffs, punishment -2": _ranks}),
    "ghost": Figure(400_000, 8, {"Ghost task": _ghost}),
}
