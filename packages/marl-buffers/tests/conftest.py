"""A replay made of lists, which the real buffers must agree with."""

from dataclasses import dataclass, field

import numpy as np
import pytest


@dataclass
class Episode:
    """Every frame has a number of its own, and a step is known by the frame it was taken from."""

    frames: list[int] = field(default_factory=list)
    finished: int | None = None
    """Its place in the order of finishing."""


class Reference:
    """Plays made-up episodes into `buffers`, and keeps all of them. Each environment has `slots`."""

    def __init__(self, num_envs=3, slots=11):
        self.num_envs, self.slots, self.capacity = num_envs, slots, num_envs * slots
        self.history = [[Episode()] for _ in range(num_envs)]
        self.buffers = []
        self.n_frames = self.n_finished = 0

    @staticmethod
    def frame(numbers):
        numbers = np.asarray(numbers, np.int64)
        return {
            "number": numbers,
            "obs": ((numbers[..., None, None] + np.arange(10).reshape(2, 5)) % 256).astype(np.uint8),
        }

    @staticmethod
    def step(numbers):
        return {"reward": np.asarray(numbers, np.float32)[..., None] + np.float32([0.25, 0.5])}

    def examples(self):
        return self.frame([0] * self.num_envs), self.step([0] * self.num_envs)

    def attach(self, kind, **args):
        self.buffers.append(kind(self.capacity, *self.examples(), **args))
        return self.buffers[-1]

    def add(self, done, envs=None):
        chosen = np.arange(self.num_envs) if envs is None else np.array(envs)
        running = [self.history[env][-1] for env in chosen]
        for episode in running:
            for _ in range(1 if episode.frames else 2):
                self.n_frames += 1
                episode.frames.append(self.n_frames)
        before, after = zip(*(episode.frames[-2:] for episode in running), strict=True)
        for buffer in self.buffers:
            buffer.add(
                self.frame(before), self.step(before), self.frame(after), np.array(done, bool), envs=envs
            )
        self._finish(chosen[np.flatnonzero(done)])

    def cut(self):
        for buffer in self.buffers:
            buffer.cut_episodes()
        self._finish([env for env, episodes in enumerate(self.history) if episodes[-1].frames])

    def wander(self, rng, longest, uneven=False):
        """Add one step that ends some episodes, and now and then cut the rest.

        If `uneven`, environment e takes part with probability 1 / (e + 1).
        """
        lengths = np.array([len(episodes[-1].frames) or 1 for episodes in self.history])
        done = (rng.random(self.num_envs) < 0.25) | (lengths >= longest)
        if uneven:
            envs = np.flatnonzero(rng.random(self.num_envs) * np.arange(1, self.num_envs + 1) < 1)
            self.add(done[envs], envs)
        else:
            self.add(done)
        if rng.random() < 0.08:
            self.cut()

    def sequences(self, length):
        """Return the frame numbers of up to `length` steps from each step that is still held."""
        return {
            tuple(episode.frames[start : start + length + 1])
            for episode, held in self._held()
            for start, number in enumerate(episode.frames[:-1])
            if number in held
        }

    def episodes(self):
        """Return the frame numbers of the finished episodes that are still whole, oldest first."""
        whole = [e for e, held in self._held() if e.finished is not None and e.frames[0] in held]
        return [tuple(episode.frames) for episode in sorted(whole, key=lambda e: e.finished)]

    def read(self, sample):
        """Check every field and the padding of a sample. Return each column's real frame numbers."""
        numbers, valid = sample["number"], sample["valid"]
        lengths, time = valid.sum(0), np.arange(len(numbers))[:, None]
        assert valid.dtype == bool and (valid == (time[:-1] < lengths)).all()
        # Padding repeats the last real frame and the last real step.
        frames = np.take_along_axis(numbers, np.minimum(time, lengths), 0)
        steps = np.take_along_axis(numbers, np.minimum(time[:-1], lengths - 1), 0)
        expected = {**self.frame(frames), **self.step(steps), "valid": valid}
        assert sample.keys() == expected.keys()
        for name, array in expected.items():
            assert sample[name].dtype == array.dtype and np.array_equal(sample[name], array), name
        return [tuple(column[: n + 1]) for column, n in zip(numbers.T.tolist(), lengths, strict=True)]

    def _held(self):
        for episodes in self.history:
            newest = [number for episode in episodes for number in episode.frames][-self.slots :]
            yield from ((episode, newest) for episode in episodes)

    def _finish(self, envs):
        for env in envs:
            self.n_finished += 1
            self.history[env][-1].finished = self.n_finished
            self.history[env].append(Episode())


@pytest.fixture
def reference():
    return Reference
