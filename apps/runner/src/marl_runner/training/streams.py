"""The random streams of a run, which all derive from its seed."""

import numpy as np

WEIGHTS, EXPLORATION, SAMPLING, OTHER_RANKS = range(4)


def stream_seed(seed: int, stream: int) -> int:
    """Return the seed of one of a run's random streams. Episodes have longer keys, so none is shared."""
    return int(
        np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(1, np.uint64)[0] >> np.uint64(1)
    )
