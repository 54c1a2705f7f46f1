"""What a method is told about a task, so that it can choose its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Glimpse:
    """A few episodes of random play, and the run that is to follow them."""

    steps: int
    """The environment steps that this learner will get."""
    given: Mapping[str, Any]
    """The settings that the user chose, by dotted key. No choice of the method's replaces one."""
    rewards: Tensor
    """[N, K] float64, the team's at every step, or with own rewards each agent's."""
    lengths: tuple[int, ...]
    """Of each episode."""
    terminated: int
    """How many of the episodes; the rest were truncated."""
    spreads: Tensor
    """[D] the standard deviation of each number in the vector observations, the state and any graphs."""
    means: Tensor
    """[D] their means."""
    is_binary: bool
    """Whether all of those numbers were 0 or 1."""
    has_images: bool
    extra_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Of one row of each further field of a frame, such as "belief"."""
    action_kind: str = "discrete"
    """Or "continuous", "factored" or "mixed"."""
    is_batched: bool = False
    """Whether the task steps all its copies at once, so that more of them cost little."""
    has_rivals: bool = False
    """Whether opponents learn too, so that the task changes as the run goes on."""
    turn_based: bool = False
    """Whether players take turns. A step is then one player's move."""

    def is_free(self, *keys: str) -> bool:
        """Say whether the user chose none of the settings with these dotted `keys`."""
        return self.given.keys().isdisjoint(keys)

    @property
    def leaves_replay_open(self) -> bool:
        """Whether the user chose none of the settings that together decide what a batch is."""
        sizes = ("replay.batch_size", "replay.capacity", "replay.priority", "replay.sequence_length")
        return self.is_free("algo.lam", "update.every", *sizes)

    def falling_rate(self, lr: float, *, updates: int) -> dict[str, Any]:
        """Return a rate that falls over so many `updates` to a fortieth of `lr`, or of the user's."""
        lr_end = float(f"{self.given.get('algo.lr', lr) / 40:.2g}")
        return {"algo.lr": lr, "algo.lr_end": lr_end, "algo.lr_updates": updates}
