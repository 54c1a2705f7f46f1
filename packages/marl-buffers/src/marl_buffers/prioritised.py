"""Replay that draws some items more often than others."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marl_buffers.episodes import EpisodeReplay
from marl_buffers.priorities import Priorities
from marl_buffers.sequences import SequenceReplay
from marl_buffers.storage import Arrays, Indices


class PrioritisedReplay:
    """Draws the items of another replay with probability P(i) proportional to p_i ** alpha.

    An item is a transition, a sequence's first step, or a finished episode. A new one gets the largest
    priority so far, which is 1 at first. Its importance is (n P(i)) ** -b over the largest in the batch.

    Args:
        replay: Holds the steps, and may hold some already. Use it only through the wrapper from now on.
        alpha: From 0, which draws uniformly, to 1.
        correction: The first value of b, from 0 to 1. With None, every importance is 1.
        correction_steps: b rises linearly and reaches 1 once this many steps have been added, counting
            each environment's and those that `replay` already holds.
        replace: If False, a batch has distinct items, each drawn from those not yet taken.

    Attributes:
        nbytes: The memory that the full buffer takes, priorities included.
    """

    def __init__(
        self,
        replay: SequenceReplay | EpisodeReplay,
        *,
        alpha: float = 0.6,
        correction: float | None = 0.4,
        correction_steps: int = 100_000,
        replace: bool = True,
    ) -> None:
        if not isinstance(replay, SequenceReplay | EpisodeReplay):
            raise TypeError(
                f"Cannot wrap a {type(replay).__name__}. "
                "Pass a TransitionReplay, a SequenceReplay or an EpisodeReplay."
            )
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha={alpha} is outside [0, 1]. Try 0.6.")
        if correction is not None and not 0 <= correction <= 1:
            raise ValueError(f"correction={correction} is outside [0, 1]. Try 0.4, or None for no weights.")
        if correction_steps < 1:
            raise ValueError(f"correction_steps={correction_steps} must be at least 1. Try the run's length.")
        if clashes := {"index", "importance"} & replay._slots().keys():
            raise ValueError(f"The names {sorted(clashes)} would clash in a sample. Rename them.")
        self._replay, self._replace = replay, replace
        self._correction, self._correction_steps = correction, correction_steps
        self._steps_added = len(replay)
        self._priorities = Priorities(replay.capacity, alpha, replay._items())
        replay._watchers.append(self._priorities)
        self.num_envs, self.capacity = replay.num_envs, replay.capacity
        self.nbytes = replay.nbytes + self._priorities.tree.nbytes

    def __len__(self) -> int:
        """Return the number of steps held."""
        return len(self._replay)

    def add(
        self,
        frame: Arrays,
        step: Arrays,
        next_frame: Arrays,
        done: np.ndarray,
        *,
        envs: Indices | None = None,
    ) -> None:
        """Copy in one step of every environment, or of `envs`, as the wrapped replay does."""
        self._replay.add(frame, step, next_frame, done, envs=envs)
        self._steps_added += len(done)

    def cut_episodes(self) -> None:
        """End every running episode where it stands. Call this if you reset the environments early."""
        self._replay.cut_episodes()

    def can_sample(self, batch_size: int) -> bool:
        """Say whether the buffer holds at least `batch_size` items."""
        return self._replay.can_sample(batch_size)

    def sample(self, batch_size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return a batch like the wrapped replay's, plus "index" [B] int64 and "importance" [B] float32."""
        if batch_size < 1:
            raise ValueError(f"batch_size={batch_size} must be at least 1.")
        if not self.can_sample(1 if self._replace else batch_size):
            raise ValueError(
                f"Asked for {batch_size} items, but {len(self._replay._items())} are held. "
                "Add steps until can_sample() is true."
            )
        tree = self._priorities.tree
        index = tree.draw(batch_size, rng) if self._replace else tree.draw_distinct(batch_size, rng)
        return {**self._replay._read(index), "index": index, "importance": self._importance(index)}

    def update_priorities(self, index: ArrayLike, priorities: ArrayLike) -> None:
        """Set p = priorities + 1e-5. Nothing changes if the arguments are refused.

        Args:
            index: [B] from a batch. Of repeats, the last counts. It names a slot, so a slot that has
                lost its item is skipped, and one that was refilled passes the priority to its new item.
            priorities: [B] finite and not negative, such as absolute TD errors.
        """
        self._priorities.update(index, priorities)

    def newest(self) -> dict[str, np.ndarray]:
        """Return the items that the last `add` created, with their "index", to prioritise on insertion.

        A sequence has only its first step so far, and the rest is padding.
        """
        if isinstance(self._replay, EpisodeReplay):
            raise ValueError(
                "newest() needs transitions or sequences. Set episodes' priorities after sampling them."
            )
        index = self._priorities.newest
        if len(index) == 0:
            raise ValueError("There are no new items. Call newest() after add().")
        return {**self._replay._read(index), "index": index.copy()}

    def state_dict(self) -> dict[str, Any]:
        """Return the wrapped replay's state with one more entry, "priorities". Arrays are views."""
        state = self._replay.state_dict()
        priorities = self._priorities.state_dict(used=len(state["slots"]["valid"]))
        return {**state, "priorities": {**priorities, "steps_added": self._steps_added}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over the contents of a buffer that was built with the same arguments."""
        if "priorities" not in state:
            raise ValueError(
                "The saved buffer has no priorities. Load it into a plain replay, then wrap that."
            )
        self._priorities.check_state(state["priorities"])
        self._replay.load_state_dict(state)
        self._priorities.load_state_dict(state["priorities"])
        self._steps_added = int(state["priorities"]["steps_added"])

    def _importance(self, index: np.ndarray) -> np.ndarray:
        if self._correction is None:
            return np.ones(len(index), np.float32)
        progress = min(1.0, self._steps_added / self._correction_steps)
        b = self._correction + (1 - self._correction) * progress
        weights = self._priorities.tree.weights[index]
        return ((weights.min() / weights) ** b).astype(np.float32)  # n and the sum of the weights cancel.
