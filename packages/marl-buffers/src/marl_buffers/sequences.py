"""Replay of short runs of steps that start anywhere."""

import numpy as np

from marl_buffers.storage import Arrays, Replay


class SequenceReplay(Replay):
    """Samples `length` consecutive steps from a uniformly drawn one, for multi-step targets.

    A sequence stops early at the end of its episode or at the newest step. Draws are with replacement.
    The other arguments are `capacity`, in frames; example `frame` and `step` dictionaries with one row
    per environment; and `max_bytes`, above which the buffer is refused before it is allocated.
    """

    def __init__(
        self, capacity: int, frame: Arrays, step: Arrays, *, length: int, max_bytes: int | None = None
    ) -> None:
        if length < 1:
            raise ValueError(f"length={length} must be at least 1.")
        super().__init__(capacity, frame, step, max_bytes=max_bytes)
        self.length = length

    def can_sample(self, batch_size: int) -> bool:
        return len(self) >= batch_size

    def sample(self, batch_size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if len(self) == 0:
            raise ValueError("The buffer is empty. Add steps until can_sample() is true.")
        used = min(int(self._position.max()), self._ring_size) * self.num_envs
        # A third of the slots or more hold a step, unless `envs` filled the rings unevenly. Then draw more.
        draws = 2 * batch_size * max(1, used // (2 * len(self)))
        starts = np.empty(0, np.int64)
        while len(starts) < batch_size:
            drawn = rng.integers(used, size=draws)
            starts = np.concatenate([starts, drawn[self._is_item(drawn)]])
        return self._read(starts[:batch_size])

    def _is_item(self, rows: np.ndarray) -> np.ndarray:
        return self._has_step[rows]

    def _read(self, items: np.ndarray) -> dict[str, np.ndarray]:
        return self._gather(items, self.length)


class TransitionReplay(SequenceReplay):
    """Samples single steps uniformly: a `SequenceReplay` of length 1, so frames are [2, B, ...]."""

    def __init__(self, capacity: int, frame: Arrays, step: Arrays, *, max_bytes: int | None = None) -> None:
        super().__init__(capacity, frame, step, length=1, max_bytes=max_bytes)
