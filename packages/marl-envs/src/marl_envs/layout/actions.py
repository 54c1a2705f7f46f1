"""Number an agent's actions from zero, and read its masks."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from marl_envs.errors import EnvError, refuse_old_gym, warn
from marl_envs.layout.observations import flat_ints

MAX_ACTIONS = 4096
SEQUENCES = (np.ndarray, list, tuple)


@dataclass(frozen=True)
class ActionSet:
    """A discrete action space. Compound actions are numbered with the last entry changing fastest."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str

    @classmethod
    def from_space(cls, space: spaces.Space) -> Self:
        refuse_old_gym(space)
        if isinstance(space, spaces.Discrete):
            counts, starts = flat_ints(space.n), flat_ints(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            counts, starts = flat_ints(space.nvec), flat_ints(space.start)
        elif isinstance(space, spaces.MultiBinary):
            counts, starts = (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
        else:
            kind = "continuous" if isinstance(space, spaces.Box) else "not supported"
            raise EnvError(
                f"is {space}, which is {kind}. Actions must be discrete: Discrete, MultiDiscrete or "
                "MultiBinary. Use the environment's discrete mode if it has one, or wrap it."
            )
        if math.prod(counts) > MAX_ACTIONS:
            raise EnvError(
                f"is {space}, which has {math.prod(counts):,} actions, above the limit of {MAX_ACTIONS:,}. "
                "Offer fewer, or make each entry an agent of its own."
            )
        return cls(flat_ints(space.shape), counts, starts, str(space.dtype))

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.counts)

    def decode(self, index: int) -> Any:
        """Return the environment's own form of action number `index`."""
        if not 0 <= index < self.size:
            raise ValueError(f"Action {index} is padding: this agent has {self.size}. Obey the action mask.")
        if self.shape == ():
            return index + self.starts[0]
        entries = np.add(np.unravel_index(index, self.counts), self.starts)
        return entries.reshape(self.shape).astype(self.dtype)

    def read_mask(self, mask: Any, *, by_entry: bool = False, padded_to: int = 0) -> np.ndarray:
        """Return [size] flags from one per action or, for compound actions, from a mask per entry.

        Those may be rows, or joined end to end. Where both readings fit, `by_entry` decides. One flag per
        action may be followed by more, up to `padded_to`.
        """
        rows = mask
        if not (_has_rows(mask) and len(mask) == len(self.counts)):
            length = len(mask) if isinstance(mask, SEQUENCES) and not _is_scalar(mask) else None
            if length == padded_to > self.size:
                return _flags(mask, padded_to)[: self.size]
            if len(self.counts) == 1 or length not in (sum(self.counts), self.size):
                return _flags(mask, self.size, self._other_forms)
            if length == self.size and not (by_entry and length == sum(self.counts)):
                if length == sum(self.counts):
                    warn(
                        f"A mask of {length} values is ambiguous for {list(self.counts)} choices. "
                        "It is read as one flag for each combination. If it joins one mask for each entry, "
                        "give those as a tuple instead."
                    )
                return _flags(mask, self.size)
            rows = np.split(_flags(mask, sum(self.counts)), np.cumsum(self.counts[:-1]))
        legal = np.ones(1, bool)
        for entry, count in zip(rows, self.counts, strict=True):
            legal = np.outer(legal, _flags(entry, count)).reshape(-1)
        return legal

    @functools.cached_property
    def _other_forms(self) -> str:
        forms = (
            f" Or give a mask for each entry: as a tuple, as rows, or joined into {sum(self.counts)} values."
        )
        return forms if len(self.counts) > 1 else ""


def _is_scalar(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 0


def _has_rows(mask: Any) -> bool:
    if isinstance(mask, np.ndarray):
        return mask.ndim > 1
    return isinstance(mask, SEQUENCES) and len(mask) > 0 and np.ndim(mask[0]) > 0


def _flags(mask: Any, size: int, advice: str = "") -> np.ndarray:
    try:
        values = np.asarray(mask, np.float64)
    except (TypeError, ValueError):
        raise EnvError(f"is {mask!r}, but must be {size} values that are 0 or 1.") from None
    if values.shape != (size,):
        raise EnvError(
            f"has shape {values.shape}, but must have one value for each of {size} actions.{advice}"
        )
    legal = values == 1
    if np.count_nonzero(values) != np.count_nonzero(legal):
        raise EnvError(f"holds {values[values != legal][0]}, but its values must be 0 or 1.")
    return legal
