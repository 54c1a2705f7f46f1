"""The ways in which an environment can fail, and help with saying why."""

import difflib
from collections.abc import Iterable
from numbers import Integral


class EnvError(ValueError):
    """An environment is unknown, unsupported or breaks its interface. The message says what to change."""


class EnvCrash(RuntimeError):
    """An environment's own code raised, died or hung. The message has the copy and its traceback."""


class InexactRestore(RuntimeError):
    """Replaying an episode from its seed led somewhere else. Reset the environment before using it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the nearest of the `known` names, or with all of them."""
    known = list(known)
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."


def check_count(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise EnvError(f"{name}={value!r} must be a whole number from {low} to {high:,}.")
