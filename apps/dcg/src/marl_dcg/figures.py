"""The paper's comparisons, as panels of curves. Each curve is a preset with a few changes."""

from dataclasses import dataclass
from typing import Any

from marl_runner.experiments import Case

METHODS = ("DCG", "VDN", "QMIX", "IQL", "QTRAN")
LEADING = METHODS[:3]
PUNISHMENTS = (0, -1, -1.5, -2)
SHORTER = 600_000
"""The steps of the runs that need less than the paper's million to level off."""


@dataclass(frozen=True)
class Figure:
    panels: dict[str, dict[str, Case]]
    """By title, then by label."""
    best: float
    """No team can score more."""
    metric: str = "return_mean"

    @property
    def cases(self) -> list[Case]:
        return [case for panel in self.panels.values() for case in panel.values()]


def _hunt(algo: str, changes: dict[str, Any] | None = None) -> Case:
    return Case("predator-prey", algo.lower(), tuple((changes or {}).items()), preset="predator-prey-cadence")


def _punished(punishment: float) -> dict[str, Case]:
    changes = {} if punishment == -2 else {"env.args.punishment": punishment, "steps": SHORTER}
    # With no punishment, every method must show that it can learn to hunt at all.
    return {algo: _hunt(algo, changes) for algo in (METHODS if punishment in (0, -2) else LEADING)}


PUBLISHED = {_hunt("dcg"): (400_000, 37)}
"""The steps and the return at a point of the paper's own curve."""

_fast = {
    algo: Case("predator-prey", algo.lower(), (("steps", 400_000),), preset="predator-prey-shared")
    for algo in LEADING
}
_graphs = {graph: _hunt("dcg", {"algo.graph": graph}) for graph in ("cycle", "line", "star")}
_ranks = {f"rank {rank}": _hunt("dcg", {"algo.rank": rank, "steps": SHORTER}) for rank in (1, 2, 4)}

FIGURES = {
    "methods": Figure({"One update in 200 steps": _punished(-2), "One update in 32 steps": _fast}, 40),
    "punishment": Figure({f"Punishment {level}": _punished(level) for level in PUNISHMENTS}, 40),
    # With no edges, DCG is VDN.
    "graphs": Figure(
        {"DCG's graph, punishment -2": {"DCG": _hunt("dcg"), **_graphs, "VDN": _hunt("vdn")}}, 40
    ),
    "ranks": Figure({"Rank of DCG's payoffs, punishment -2": {"DCG": _hunt("dcg"), **_ranks}}, 40),
    "ghost": Figure({"Ghost task": {algo: Case("ghost", algo.lower()) for algo in METHODS[:2]}}, 8),
    "combat": Figure(
        {"2s3z": {algo: Case("combat:2s3z", algo.lower()) for algo in METHODS[:2]}}, 1, "win_rate"
    ),
}
