"""The type of a frame, and what builds one. `marl_envs.interface` describes its fields."""

from collections.abc import Sequence

import numpy as np

from marl_envs.frame_extras import EDGE_FIELDS, NODE_FIELDS

Frame = dict[str, np.ndarray]


def join_arrays(parts: Sequence[Frame]) -> Frame:
    """Concatenate the frames of several groups of copies, field by field."""
    parts = padded_alike(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def padded_alike(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Pad the graphs in `frames` to the largest. Without a limit, each frame is only as large as its own."""
    if "graph.number" not in frames[0]:
        return frames
    padded = [dict(frame) for frame in frames]
    for name in (*NODE_FIELDS, *EDGE_FIELDS):
        size = max(frame[name].shape[1] for frame in frames)
        for frame in padded:
            if (small := frame[name]).shape[1] < size:
                frame[name] = np.zeros((len(small), size, *small.shape[2:]), small.dtype)
                frame[name][:, : small.shape[1]] = small
    return padded


def flags(shape: tuple[int, ...], value: bool) -> np.ndarray:
    """Return `np.full(shape, value)` in a third of the time, which counts in a step of microseconds."""
    array = np.empty(shape, bool)
    array.fill(value)
    return array
