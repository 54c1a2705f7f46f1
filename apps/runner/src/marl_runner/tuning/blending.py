"""Trials that lie between the leading ones.

Each leader is right in the settings that matter and random in the rest, and partly lucky. Their mean keeps
what they agree on, so it is often better than any of them.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_runner.settings.layers import Layer
from marl_runner.tuning.ranges import Choices, Ranges, Span

FIRST_BLEND, BLEND_EVERY = 9, 5
BLENDED_SHARE = 1 / 3


def is_blend(trial: int) -> bool:
    return trial >= FIRST_BLEND and (trial - FIRST_BLEND) % BLEND_EVERY == 0


def blend(ranges: Ranges, ranked: Sequence[Layer]) -> Layer:
    """Return the mean of the leaders of `ranked`, which has the best first and weighs it most."""
    count = math.ceil(BLENDED_SHARE * len(ranked))
    weights = [math.log((count + 0.5) / place) for place in range(1, count + 1)]
    return {
        key: _mean(own, [values[key] for values in ranked[:count]], weights) for key, own in ranges.items()
    }


def _mean(own: Span | Choices, values: list[Any], weights: list[float]) -> Any:
    if isinstance(own, Span):
        scale, unscale = (math.log, math.exp) if own.is_wide else (float, float)
        return own.rounded(unscale(statistics.fmean(map(scale, values), weights)))
    places = [own.values.index(value) for value in values]
    if own.are_numbers:
        return own.values[round(statistics.fmean(places, weights))]
    return own.values[np.bincount(places, weights).argmax()]
