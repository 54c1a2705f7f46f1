"""The paper's comparisons, as panels of curves. Each curve is the tuned preset with a few changes."""

from dataclasses import dataclass
from typing import Any

from marl_runner.experiments import Case


@dataclass(frozen=True)
class Figure:
    best_return: float
    panels: dict[str, dict[str, Case]]
    """By title, then by label."""

    @property
    def cases(self) -> list[Case]:
        return [case for panel in self.panels.values() for case in panel.values()]


def _hunt(algo: str = "dcg", *, punishment: float = -2, steps: int = 60_000, **settings: Any) -> Case:
    changes = [(f"algo.{key}", value) for key, value in settings.items()]
    if punishment != -2:
        changes.append(("env.args.punishment", punishment))
    return Case("predator-prey", algo, (*changes, ("steps", steps)))


def _methods(**changes: Any) -> dict[str, Case]:
    return {algo.upper(): _hunt(algo, **changes) for algo in ("dcg", "vdn", "qmix")}


_graphs = {"full": _hunt(), **{graph: _hunt(graph=graph) for graph in ("cycle", "line", "star", "empty")}}
_ranks = {"full rank": _hunt(), **{f"rank {rank}": _hunt(rank=rank) for rank in (1, 2, 4)}}
_ghost = {algo.upper(): Case("ghost", algo) for algo in ("dcg", "vdn")}

FIGURES = {
    "methods": Figure(40, {"Predator-prey, punishment -2": _methods(steps=400_000)}),
    "punishment": Figure(40, {f"Punishment {p}": _methods(punishment=p) for p in (0, -1, -1.25, -1.5, -2)}),
    "graphs": Figure(40, {"DCG's graph, punishment -2": _graphs}),
    "ranks": Figure(40, {"Rank of DCG's payoffs, punishment -2": _ranks}),
    "ghost": Figure(8, {"Ghost task": _ghost}),
}
