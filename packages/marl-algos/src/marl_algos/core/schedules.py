"""A number that changes as training goes on."""

from dataclasses import dataclass
from typing import Literal

from marl_ops import exponential_schedule, linear_schedule


@dataclass(frozen=True)
class Schedule:
    """Moves from `start` to `end` over `duration` steps or updates. With no `end` it is constant.

    A geometric one falls by the same factor at every step. A power one is end ** (step / duration), and
    never above `start`.
    """

    start: float
    end: float | None = None
    duration: int = 0
    shape: Literal["linear", "geometric", "power"] = "linear"

    def __call__(self, step: int) -> float:
        if self.end is None:
            return self.start
        if self.shape == "power" and step < self.duration:
            return min(self.end ** (step / self.duration), self.start)
        move = exponential_schedule if self.shape == "geometric" else linear_schedule
        return move(step, start=self.start, end=self.end, duration=self.duration)
