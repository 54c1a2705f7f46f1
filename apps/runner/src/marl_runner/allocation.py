"""How this process manages its memory. Both settings save time and change no result."""

import gc


def collect_garbage_rarely() -> None:
    """Our libraries make a million lasting objects as they load, and each full pass visits them all."""
    gc.set_threshold(5000, 20, 100)


def keep_freed_memory() -> None:
    """Stop glibc from handing each update's tensors back to the system, only to fault them in again.

    It keeps freed memory up to twice the largest block that it has freed, counting those below 32 MiB.
    This one is never touched, so it costs nothing.
    """
    import numpy as np  # `marl --help` imports this module, and does without numpy.

    np.empty(31 * 2**20, np.uint8)
