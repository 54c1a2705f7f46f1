"""Reasons to end a run early, as plain values that can go to another process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Cutoff:
    metric: str | None = None
    """The evaluations' number that is its score, in place of the run's own."""
    enough: float | None = None
    """It ends at this score."""
    bars: Sequence[Sequence[float]] = ()
    """Pairs of a step and a score. It ends if it has not yet scored so much by then."""
    seconds: float | None = None
    """It ends after so much collecting and updating."""
    is_quiet: bool = False
    """It gives no warnings, as its settings are not the user's."""

    def curve(self, rows: Sequence[Row], score: Callable[[Row], float]) -> list[tuple[int, float]]:
        """Return the step and the score of each row. `score` gives the run's own."""
        return [(row["step"], row[f"eval/{self.metric}"] if self.metric else score(row)) for row in rows]

    def is_met(self, curve: Sequence[tuple[int, float]]) -> bool:
        """Say whether a run with these scores is to end."""
        if self.enough is not None and curve[-1][1] >= self.enough:
            return True
        return any((best := best_by(curve, step)) is not None and best < bar for step, bar in self.bars)


def best_by(curve: Sequence[Sequence[float]], step: float) -> float | None:
    """Return the best score up to the first evaluation from `step` on, or None if there is none such."""
    last = next((index for index, point in enumerate(curve) if point[0] >= step), None)
    # The untrained policy's score says nothing of the settings.
    return None if last is None else max(score for _, score in curve[min(last, 1) : last + 1])


def training_seconds(phases: Mapping[str, float]) -> float:
    return phases["collect"] + phases["update"]
