"""A state of the touch tasks, as their rules and their pictures read it."""

from typing import NamedTuple


class Scene(NamedTuple):
    """One state. The finger and its angle are observed, and `touched` follows from the observations."""

    layout: tuple[int, ...]
    finger: tuple[int, ...]
    angle: int
    touched: tuple[bool, ...] = ()
