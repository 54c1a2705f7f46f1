"""SplitMix64, the random stream of the built-in tasks. Its whole state is one uint64.

A numpy generator for each seed would cost more than the short episode that it serves. The cached kernels of
other files hold copies of this code and do not notice when it changes, so add to it instead of changing it.
"""

from typing import Any

import numpy as np

from marl_envs.compiled import kernel

INCREMENT = np.uint64(0x9E3779B97F4A7C15)
"""What each draw adds to a stream's state."""


def _mix(state: Any) -> Any:
    """Return the 64 random bits of one state, or of each in an array."""
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


_compiled_mix = kernel(_mix)


@kernel
def random_bits(stream: np.uint64, number: int) -> np.uint64:
    """Look ahead in a stream: return the 64 bits of its draw `number`, counted from 0."""
    return _compiled_mix(stream + np.uint64(number + 1) * INCREMENT)


def uniform_draws(seeds: np.ndarray, count: int) -> np.ndarray:
    """Return [E, count] numbers in [0, 1): the first draws from each of the uint64 `seeds` [E]."""
    states = seeds[:, None] + np.arange(1, count + 1, dtype=np.uint64) * INCREMENT
    return (_mix(states) >> np.uint64(11)) / 2.0**53
