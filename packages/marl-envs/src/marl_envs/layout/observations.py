"""Cut an observation space into parts, and read values of it into a vector and byte images."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_envs.errors import EnvError

MAX_OBSERVATION_SIZE = 4_000_000
SMALLEST_GREY_IMAGE = 16
THUMBNAIL = 16
MAX_ONE_HOT_VALUES = 256
MAX_ONE_HOT_SIZE = 4096
SHORT = 24
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Part:
    """One leaf of a space. It holds plain values only, so that it can be saved with a policy."""

    path: tuple[str | int, ...]
    """The keys and indices that lead to it."""
    kind: str
    """"numbers", "bytes" (numbers that fit int8), "one-hot", "image-first" or "image-last"."""
    shape: tuple[int, ...]
    counts: tuple[int, ...] = ()
    """For "one-hot": how many values each entry has."""
    starts: tuple[int, ...] = ()
    """For "one-hot": each entry's lowest value."""

    @functools.cached_property
    def is_image(self) -> bool:
        return self.kind.startswith("image")

    @functools.cached_property
    def name(self) -> str:
        """An image's field in a frame."""
        return "obs." + (".".join(map(str, self.path)) or "image")

    @functools.cached_property
    def output_shape(self) -> tuple[int, ...]:
        """[size], or [C, H, W] for an image."""
        if not self.is_image:
            return (sum(self.counts) if self.kind == "one-hot" else math.prod(self.shape),)
        if len(self.shape) == 2:
            return (1, *self.shape)
        return self.shape if self.kind == "image-first" else (self.shape[2], *self.shape[:2])

    def read(self, observation: Any) -> np.ndarray:
        """Return this part of `observation` in `output_shape`. The result may be a view of it."""
        value = self._find(observation)
        if self.kind == "numbers":
            return value.reshape(-1)
        if self.kind == "one-hot":
            if (one_hot := self._short_one_hot(value)) is not None:
                return one_hot
            shift, first, end = self._places
            place = value.reshape(-1) + shift
            is_whole = value.dtype.kind != "f" or (place == np.floor(place)).all()
            if not (is_whole and ((place >= first) & (place < end)).all()):
                last = [start + count - 1 for start, count in zip(self.starts, self.counts, strict=True)]
                error = self._mismatch(f"whole numbers from {list(self.starts)} to {last}", value.tolist())
                raise EnvError(f"{error} Widen the space or, if it is a Box, turn one_hot off.")
            one_hot = np.zeros(self.output_shape, np.int8)
            one_hot[place.astype(np.int64, copy=False)] = 1
            return one_hot
        dtype = np.uint8 if self.is_image else np.int8
        if value.dtype != dtype:
            with np.errstate(invalid="ignore"):
                exact = value.astype(dtype)
            if (exact != value).any():
                raise self._mismatch("whole numbers that fit a byte", f"{value[exact != value][0]}")
            value = exact
        if self.kind == "image-last" and value.ndim == 3:
            return value.transpose(2, 0, 1)
        return value.reshape(self.output_shape)

    def _short_one_hot(self, value: np.ndarray) -> np.ndarray | None:
        """Encode a few integers, for which a loop beats numpy. Return None for anything else, faults too."""
        if value.size > SHORT or value.dtype.kind != "i":
            return None
        one_hot, first = np.zeros(self.output_shape, np.int8), 0
        for entry, start, count in zip(value.ravel().tolist(), self.starts, self.counts, strict=True):
            if not 0 <= entry - start < count:
                return None
            one_hot[first + entry - start] = 1
            first += count
        return one_hot

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry of a "one-hot": what turns its value into its place, and the range of that."""
        end = np.cumsum(self.counts)
        return end - self.counts - self.starts, end - self.counts, end

    def _find(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise self._mismatch("a value", "none") from None
        try:
            value = np.asarray(observation)
        except ValueError:
            raise self._mismatch(f"shape {self.shape}", "rows of unequal length") from None
        if value.dtype.kind not in "biuf":
            raise self._mismatch("numbers", type(observation).__name__)
        if value.shape != self.shape:
            raise self._mismatch(f"shape {self.shape}", f"shape {value.shape}")
        return value

    def _mismatch(self, expected: str, found: object) -> EnvError:
        place = "".join(f"[{key!r}]" for key in self.path)
        return EnvError(
            f"does not match its space{place and ' at '}{place}: expected {expected}, found {found}."
        )


def split_space(space: spaces.Space, image_layout: str, one_hot: bool = False) -> tuple[Part, ...]:
    """Return the parts of `space`, with dictionary keys sorted and a top-level "action_mask" left out.

    With `one_hot`, an integer Box with few enough values is read like a MultiDiscrete.
    """
    parts = tuple(_leaves(space, (), image_layout, one_hot))
    size = sum(math.prod(part.output_shape) for part in parts)
    if size > MAX_OBSERVATION_SIZE:
        raise EnvError(
            f"encodes to {size:,} numbers, above the limit of {MAX_OBSERVATION_SIZE:,}. Shrink it."
        )
    return parts


def _leaves(
    space: spaces.Space, path: tuple[str | int, ...], image_layout: str, one_hot: bool
) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            if path or key != "action_mask":
                yield from _leaves(space[key], (*path, key), image_layout, one_hot)
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _leaves(member, (*path, index), image_layout, one_hot)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        yield Part(path, "one-hot", np.shape(counts), flat_ints(counts), flat_ints(space.start))
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path, "bytes", flat_ints(space.shape))
    elif isinstance(space, spaces.Box):
        part = Part(path, _box_kind(space, image_layout), flat_ints(space.shape))
        if one_hot and not part.is_image and (values := _value_counts(space)):
            part = Part(path, "one-hot", part.shape, values, flat_ints(space.low))
        yield part
    else:
        raise EnvError(
            f"holds a {type(space).__name__}, which is not supported: every part needs a fixed size. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, padding if need be."
        )


def _box_kind(box: spaces.Box, image_layout: str) -> str:
    shape = box.shape
    picture = len(shape) == 3 or (len(shape) == 2 and min(shape) >= SMALLEST_GREY_IMAGE)
    if picture and box.dtype == np.uint8 and box.high.max() == 255:
        first = shape[0] < min(shape[1:]) if image_layout == "auto" else image_layout == "first"
        return "image-first" if first else "image-last"
    fits_a_byte = box.dtype in (np.int8, np.bool_) or (box.dtype == np.uint8 and box.high.max() <= 127)
    return "bytes" if fits_a_byte else "numbers"


def _value_counts(box: spaces.Box) -> tuple[int, ...]:
    """Return how many values each entry of `box` has, or nothing if it is not fit to be made one-hot."""
    if box.low.dtype.kind not in "iu" or not box.is_bounded() or box.low.size > MAX_ONE_HOT_SIZE:
        return ()
    counts = tuple(high - low + 1 for low, high in zip(flat_ints(box.low), flat_ints(box.high), strict=True))
    return counts if max(counts, default=0) <= MAX_ONE_HOT_VALUES and sum(counts) <= MAX_ONE_HOT_SIZE else ()


def check_finite(values: np.ndarray, allow_nan: bool = False) -> None:
    """Refuse infinity, numbers that would become infinite as float32, and NaN unless it is allowed."""
    if values.dtype.kind != "f" or values.size == 0:
        return
    sizes = np.abs(values)
    if sizes.item(sizes.argmax()) <= FLOAT32_MAX:  # It finds NaN too, and is quicker than max().
        return
    fine = (np.abs(values.astype(np.float64)) <= FLOAT32_MAX) | (np.isnan(values) & allow_nan)
    if not fine.all():
        index = int(np.argmin(fine))
        raise EnvError(f"holds {values.flat[index]} at index {index}, but all numbers must be finite.")


def flat_ints(values: Any) -> tuple[int, ...]:
    return tuple(int(value) for value in np.ravel(values))


def infer_space(value: Any) -> spaces.Space:
    """Return a space for a state that came without one."""
    if isinstance(value, Mapping):
        return spaces.Dict({key: infer_space(member) for key, member in value.items()})
    if isinstance(value, tuple | list) and not all(np.isscalar(member) for member in value):
        return spaces.Tuple([infer_space(member) for member in value])
    array = np.asarray(value)
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape)


def thumbnail(images: np.ndarray) -> np.ndarray:
    """Return byte images [..., H, W] as a flat vector in [0, 1], thinned to 16x16 at most, for a state."""
    row_step, column_step = (-(-size // THUMBNAIL) for size in images.shape[-2:])
    return images[..., ::row_step, ::column_step].reshape(-1) / np.float32(255)
