"""A scripted prey for mpe2's simple_tag."""

import numpy as np

MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def flee(observation: np.ndarray) -> int:
    """Run from the nearest hunter, but stay near the middle, as leaving the field is punished."""
    position, hunters = observation[2:4], observation[8:14].reshape(3, 2)
    nearest = hunters[np.linalg.norm(hunters, axis=1).argmin()]
    away = -nearest / (np.linalg.norm(nearest) + 1e-6) - 2 * position**3
    return int((MOVES @ away).argmax())
