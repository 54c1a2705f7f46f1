"""Fresh experience, for learners that use each step once."""

import numpy as np

from marl_buffers.storage import Arrays, Indices, Replay


class RolloutBuffer(Replay):
    """Holds up to `length` steps of each environment, and hands them all over in the order they happened.

    Column b of a sample is environment b. It may hold several episodes in a row: the place of each one's
    true last frame is then not "valid". Nor is the padding at its end, whose contents mean nothing. An
    episode that is still running goes on at the top of the next sample.

    `frame`, `step` and `max_bytes` are as for `SequenceReplay`.
    """

    def __init__(self, length: int, frame: Arrays, step: Arrays, *, max_bytes: int | None = None) -> None:
        if length < 1:
            raise ValueError(f"length={length} must be at least 1.")
        num_envs = len(next(iter(frame.values())))
        # At worst, every step ends an episode and so takes two slots.
        super().__init__((2 * length + 1) * num_envs, frame, step, max_bytes=max_bytes)
        self.length = length

    def add(
        self,
        frame: Arrays,
        step: Arrays,
        next_frame: Arrays,
        done: np.ndarray,
        *,
        envs: Indices | None = None,
    ) -> None:
        held = self._has_step.reshape(-1, self.num_envs).sum(0)
        if (held if envs is None else held[self._checked_envs(envs)]).max(initial=0) >= self.length:
            raise ValueError(f"An environment already holds length={self.length} steps. Call sample() first.")
        super().add(frame, step, next_frame, done, envs=envs)

    def can_sample(self, batch_size: int = 1) -> bool:
        return len(self) >= batch_size

    def sample(self, batch_size: int = 1, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """Return all that is held, and forget it. The arguments only let a loop for replay run unchanged."""
        if len(self) == 0:
            raise ValueError("The buffer is empty. Add steps until can_sample() is true.")
        n_steps = int(np.flatnonzero(self._has_step)[-1]) // self.num_envs + 1
        batch = {}
        for name, stored in self._slots().items():
            count = n_steps + (name in self._frames)
            by_time = stored.reshape(self._ring_size, self.num_envs, *stored.shape[1:])
            batch[name] = by_time[:count].copy()
        self._has_step[:], self._position[:], self._episode_start[:], self._n_steps = False, 0, 0, 0
        return batch
