"""The ring of slots that every replay buffer samples from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

Arrays = Mapping[str, np.ndarray]
Indices = np.ndarray | Sequence[int]


class Watcher(Protocol):
    """Follows a replay's items: the things that `sample` draws, each known by the row of its first step."""

    def created(self, rows: np.ndarray) -> None:
        """Each of `rows` holds a new item, in place of whatever it held."""

    def dropped(self, rows: np.ndarray) -> None:
        """None of `rows` holds an item now."""


class Replay(ABC):
    """One ring per environment. A slot holds a frame and the step taken from it.

    The frame after a step is simply the next slot. An episode's last frame has a slot with no step,
    so an episode of n steps takes n + 1 slots. Slot s of environment e is row s * num_envs + e, which
    fills memory from the front.

    Args:
        capacity: Slots in all, rounded down to a multiple of `num_envs`.
        frame, step: Examples with one row per environment. They fix names, shapes and types.
        max_bytes: Refuse, before allocating, a buffer that is larger than this.

    Attributes:
        nbytes: The memory that the full buffer takes.
    """

    def __init__(self, capacity: int, frame: Arrays, step: Arrays, *, max_bytes: int | None = None) -> None:
        if clashes := (frame.keys() & step.keys()) | ({"valid"} & {*frame, *step}):
            raise ValueError(f"The names {sorted(clashes)} would clash in a sample. Rename them.")
        self.num_envs = len(next(iter(frame.values())))
        self._ring_size = capacity // self.num_envs
        if self._ring_size < 3:
            raise ValueError(
                f"capacity={capacity} is too small for {self.num_envs} environments. "
                f"Use at least {3 * self.num_envs}."
            )
        self.capacity = self._ring_size * self.num_envs
        slot_bytes = sum(example[:1].nbytes for example in (*frame.values(), *step.values())) + 1
        self.nbytes = self.capacity * slot_bytes
        if max_bytes is not None and self.nbytes > max_bytes:
            raise MemoryError(
                f"A buffer of {capacity:,} steps needs {self.nbytes / 1e9:,.2f} GB, but only "
                f"{max_bytes / 1e9:,.2f} GB is available, enough for {max_bytes // slot_bytes:,} steps."
            )
        self._frames, self._steps = self._allocate(frame), self._allocate(step)
        self._has_step = np.zeros(self.capacity, bool)
        self._n_steps = 0
        self._envs = np.arange(self.num_envs)
        # Positions count up for ever; they wrap only when turned into rows.
        self._position = np.zeros(self.num_envs, np.int64)
        self._episode_start = np.zeros(self.num_envs, np.int64)
        self._watchers: list[Watcher] = []

    def __len__(self) -> int:
        """Return the number of steps held."""
        return self._n_steps

    def add(
        self,
        frame: Arrays,
        step: Arrays,
        next_frame: Arrays,
        done: np.ndarray,
        *,
        envs: Indices | None = None,
    ) -> None:
        """Copy in one step of every environment. Names that the examples lacked are ignored.

        Args:
            frame: What was seen before the step. Within an episode it is the previous `next_frame`.
            step: Actions, rewards and anything else that belongs to the step.
            next_frame: What was seen after it, before any reset.
            done: [E] bool. True where the episode ended, for whatever reason.
            envs: Ascending indices, to add a step of those environments only. The other arguments then
                have one row for each of them.
        """
        if envs is None:
            envs, position, episode_start = self._envs, self._position, self._episode_start
        else:
            envs = self._checked_envs(envs)
            position, episode_start = self._position[envs], self._episode_start[envs]
        for fields, given in ((self._frames, frame), (self._steps, step), (self._frames, next_frame)):
            self._check(fields, given, len(envs))
        if done.dtype != bool or done.shape != envs.shape:
            raise ValueError(f"done is {done.dtype} {done.shape}, but must be bool {envs.shape}.")
        rows, next_rows = self._rows(envs, position), self._rows(envs, position + 1)
        starting = np.flatnonzero(position == episode_start)
        self._n_steps += len(envs) - int(self._has_step[rows].sum() + self._has_step[next_rows].sum())
        self._has_step[rows], self._has_step[next_rows] = True, False
        for name, stored in self._frames.items():
            if len(starting):
                stored[rows[starting]] = frame[name][starting]
            stored[next_rows] = next_frame[name]
        for name, stored in self._steps.items():
            stored[rows] = step[name]
        self._position[envs] = position + 1
        for watcher in self._watchers:
            self._report_write(watcher, rows, next_rows)
        if done.any():
            self._end_episodes(envs[done])

    def cut_episodes(self) -> None:
        """End every running episode where it stands. Call this if you reset the environments early."""
        self._end_episodes(np.flatnonzero(self._position > self._episode_start))

    @abstractmethod
    def can_sample(self, batch_size: int) -> bool:
        """Say whether the buffer holds at least `batch_size` of what `sample` draws."""

    @abstractmethod
    def sample(self, batch_size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return frames [T + 1, B, ...], steps [T, B, ...] and "valid" [T, B], as fresh arrays."""

    def state_dict(self) -> dict[str, Any]:
        """Return views of the part written so far, as nested dictionaries of arrays."""
        used = min(int(self._position.max()) + 1, self._ring_size) * self.num_envs
        return {
            "capacity": self.capacity,
            "slots": {name: stored[:used] for name, stored in self._slots().items()},
            "position": self._position,
            "episode_start": self._episode_start,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over the contents of a buffer that was built with the same arguments."""
        slots = self._slots()
        layout = (self.capacity, self.num_envs, {name: stored.shape[1:] for name, stored in slots.items()})
        shapes = {name: saved.shape[1:] for name, saved in state["slots"].items()}
        if (saved_layout := (state["capacity"], len(state["position"]), shapes)) != layout:
            raise ValueError(f"The saved (capacity, environments, fields) are {saved_layout}, not {layout}.")
        self._has_step[len(state["slots"]["valid"]) :] = False  # Not all of it: `state` may be a view.
        for name, saved in state["slots"].items():
            slots[name][: len(saved)] = saved
        self._position[:], self._episode_start[:] = state["position"], state["episode_start"]
        self._n_steps = int(self._has_step.sum())

    def _items(self) -> np.ndarray:
        """Return the rows at which items start. Unless a subclass says otherwise, every step starts one."""
        return np.flatnonzero(self._has_step)

    def _report_write(self, watcher: Watcher, rows: np.ndarray, next_rows: np.ndarray) -> None:
        """Tell `watcher` what became of the items when steps went to `rows` and frames to `next_rows`."""
        watcher.dropped(next_rows)
        watcher.created(rows)

    def _slots(self) -> dict[str, np.ndarray]:
        return {**self._frames, **self._steps, "valid": self._has_step}

    def _allocate(self, examples: Arrays) -> dict[str, np.ndarray]:
        return {name: np.zeros((self.capacity, *e.shape[1:]), e.dtype) for name, e in examples.items()}

    def _checked_envs(self, envs: Indices) -> np.ndarray:
        given = np.asarray(envs)
        if given.ndim == 1 and (given.dtype.kind in "iu" or len(given) == 0):
            given = given.astype(np.int64)
            if (np.concatenate([[-1], given]) < np.concatenate([given, [self.num_envs]])).all():
                return given
        raise ValueError(
            f"envs={given.tolist()} must list distinct integers from 0 to {self.num_envs - 1} in ascending "
            "order. For a mask, pass np.flatnonzero(mask)."
        )

    def _check(self, stored: Arrays, given: Arrays, n_rows: int) -> None:
        for name, array in stored.items():
            shape = (n_rows, *array.shape[1:])
            value = given.get(name)
            if (
                value is None
                or value.shape != shape
                or not np.can_cast(value.dtype, array.dtype, "same_kind")
            ):
                found = "missing" if value is None else f"{value.dtype} {value.shape}"
                source = "the buffer was built for" if n_rows == self.num_envs else "these envs need"
                raise ValueError(f"{name!r} is {found}, but {source} {array.dtype} {shape}.")

    def _rows(self, envs: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return positions % self._ring_size * self.num_envs + envs

    def _newest_positions(self) -> np.ndarray:
        """Return [E], where each environment's latest frame is. A new episode has written none yet."""
        return self._position - (self._position == self._episode_start)

    def _end_episodes(self, envs: np.ndarray) -> None:
        self._position[envs] += 1  # Leave the last frame its slot.
        self._episode_start[envs] = self._position[envs]

    def _gather(self, starts: np.ndarray, length: int) -> dict[str, np.ndarray]:
        """Read up to `length` steps from each of the rows `starts`, stopping where the steps do."""
        offsets = np.arange(length + 1)[:, None] * self.num_envs
        valid = np.logical_and.accumulate(self._has_step[(starts + offsets[:-1]) % self.capacity])
        # Padding repeats the last real frame and step, so it is always finite and has legal actions.
        end = valid.sum(0) * self.num_envs
        frame_rows = (starts + np.minimum(offsets, end)) % self.capacity
        step_rows = (starts + np.minimum(offsets[:-1], end - self.num_envs)) % self.capacity
        return {
            **{name: stored.take(frame_rows, 0) for name, stored in self._frames.items()},
            **{name: stored.take(step_rows, 0) for name, stored in self._steps.items()},
            "valid": valid,
        }
