"""The utility of the Fishwood task (Roijers, Steckelmacher and Nowe 2018)."""

import numpy as np


def meals(caught: np.ndarray) -> float:
    """A meal takes one fish and two pieces of wood."""
    return min(caught[0], caught[1] // 2)
