"""Replay of whole episodes, for agents with a memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_buffers.storage import Arrays, Indices, Replay, Watcher


class EpisodeReplay(Replay):
    """Samples distinct finished episodes uniformly, padded to the longest of them.

    `max_episodes` keeps only that many of the newest, even if more would fit. Each environment has
    `capacity / num_envs` slots, and an episode that outgrows them is an error. The other arguments are
    as for `SequenceReplay`.
    """

    def __init__(
        self,
        capacity: int,
        frame: Arrays,
        step: Arrays,
        *,
        max_episodes: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        if max_episodes is not None and max_episodes < 1:
            raise ValueError(f"max_episodes={max_episodes} must be at least 1, or None for all that fit.")
        super().__init__(capacity, frame, step, max_bytes=max_bytes)
        self._max_episodes = max_episodes or self.capacity
        self._episodes = np.empty((0, 3), np.int64)  # (environment, start, length), oldest first

    def add(
        self,
        frame: Arrays,
        step: Arrays,
        next_frame: Arrays,
        done: np.ndarray,
        *,
        envs: Indices | None = None,
    ) -> None:
        lengths = self._position - self._episode_start
        if envs is not None:
            lengths = lengths[self._checked_envs(envs)]
        if lengths.max(initial=0) + 2 > self._ring_size:
            raise ValueError(
                f"An episode has outgrown the {self._ring_size} slots of its environment. "
                "Raise the capacity, use fewer environments, or limit the episodes' length."
            )
        super().add(frame, step, next_frame, done, envs=envs)

    def can_sample(self, batch_size: int) -> bool:
        return len(self._whole_episodes()) >= batch_size

    def sample(self, batch_size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        episodes = self._whole_episodes()
        if len(episodes) < batch_size:
            raise ValueError(
                f"Asked for {batch_size} episodes, but {len(episodes)} are held. "
                "Add steps until can_sample() is true."
            )
        envs, starts, lengths = episodes[rng.choice(len(episodes), batch_size, replace=False)].T
        return self._gather(self._rows(envs, starts), int(lengths.max()))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "episodes": self._whole_episodes()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._episodes = np.array(state["episodes"])

    def _items(self) -> np.ndarray:
        return self._first_rows(self._whole_episodes())

    def _read(self, items: np.ndarray) -> dict[str, np.ndarray]:
        episodes = self._whole_episodes()
        lengths = episodes[np.isin(self._first_rows(episodes), items), 2]
        return self._gather(items, int(lengths.max()))

    def _report_write(self, watcher: Watcher, rows: np.ndarray, next_rows: np.ndarray) -> None:
        watcher.dropped(np.concatenate([rows, next_rows]))

    def _end_episodes(self, envs: np.ndarray) -> None:
        starts = self._episode_start[envs]
        finished = np.stack([envs, starts, self._position[envs] - starts], 1)
        episodes = np.concatenate([self._whole_episodes(), finished])
        self._episodes = episodes[-self._max_episodes :]
        for watcher in self._watchers:
            watcher.created(self._first_rows(finished))
            watcher.dropped(self._first_rows(episodes[: -self._max_episodes]))
        super()._end_episodes(envs)

    def _first_rows(self, episodes: np.ndarray) -> np.ndarray:
        return self._rows(episodes[:, 0], episodes[:, 1])

    def _whole_episodes(self) -> np.ndarray:
        """Return the episodes whose first slot has not been overwritten."""
        envs, starts, _ = self._episodes.T
        return self._episodes[starts > self._newest_positions()[envs] - self._ring_size]
