"""The type of a frame, and what builds one. `marl_envs.interface` describes its fields."""

from collections.abc import Sequence

import numpy as np

Frame = dict[str, np.ndarray]


def join_arrays(parts: Sequence[Frame]) -> Frame:
    """Concatenate the frames of several groups of copies, field by field."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def flags(shape: tuple[int, ...], value: bool) -> np.ndarray:
    """Return `np.full(shape, value)` in a third of the time, which counts in a step of microseconds."""
    array = np.empty(shape, bool)
    array.fill(value)
    return array
