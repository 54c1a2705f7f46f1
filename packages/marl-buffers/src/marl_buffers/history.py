"""Replay of steps together with the few frames that came before them."""

import numpy as np

from marl_buffers.sequences import SequenceReplay
from marl_buffers.storage import Arrays, Watcher


class HistoryReplay(SequenceReplay):
    """A `SequenceReplay` whose samples begin `history` frames early. Each frame is still stored once.

    Frames are [history + length + 1, B, ...], and the first `history` steps are not "valid". A window never
    leaves its episode: before the start, it repeats the first frame. Every step can be drawn, but for the
    oldest few of a full buffer, whose history has been overwritten.
    """

    def __init__(
        self,
        capacity: int,
        frame: Arrays,
        step: Arrays,
        *,
        history: int,
        length: int = 1,
        max_bytes: int | None = None,
    ) -> None:
        super().__init__(capacity, frame, step, length=length, max_bytes=max_bytes)
        if not 0 <= history <= self._ring_size - 3:
            raise ValueError(
                f"history={history} must be from 0 to {self._ring_size - 3}, which is what capacity="
                f"{capacity} leaves room for."
            )
        self.history = history

    def can_sample(self, batch_size: int) -> bool:
        # Each environment hides at most `history` steps, so they need counting only in a close case.
        if len(self) >= batch_size + self.history * self.num_envs:
            return True
        return len(self) >= batch_size and len(self._items()) >= batch_size

    def _is_item(self, rows: np.ndarray) -> np.ndarray:
        newest = self._newest_positions()[rows % self.num_envs]
        age = (newest - rows // self.num_envs) % self._ring_size
        return self._has_step[rows] & (age + self.history < self._ring_size)

    def _items(self) -> np.ndarray:
        return np.flatnonzero(self._is_item(np.arange(self.capacity)))

    def _report_write(self, watcher: Watcher, rows: np.ndarray, next_rows: np.ndarray) -> None:
        ahead = np.arange(self.history + 1)[:, None] * self.num_envs
        watcher.dropped(((next_rows + ahead) % self.capacity).ravel())
        watcher.created(rows)

    def _read(self, items: np.ndarray) -> dict[str, np.ndarray]:
        back = np.arange(1, self.history + 1)[:, None] * self.num_envs
        # A slot belongs to the same episode as the next one exactly if it holds a step.
        reach = np.logical_and.accumulate(self._has_step[(items - back) % self.capacity]).sum(0)
        rows = (items - np.minimum(back[::-1], reach * self.num_envs)) % self.capacity
        past = {name: stored.take(rows, 0) for name, stored in self._slots().items()}
        past["valid"][:] = False
        return {name: np.concatenate([past[name], rest]) for name, rest in super()._read(items).items()}
