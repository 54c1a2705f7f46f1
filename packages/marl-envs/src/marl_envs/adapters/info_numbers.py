"""The numbers in an environment's infos, which go to logs and reports."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from marl_envs.layout.team import MAPPINGS, MASK

NUMBERS = (float, int, np.floating, np.integer, np.bool_)
MOST_NAMES = 100


class InfoNumbers:
    """Keeps the latest value of each number that each agent was given in an episode."""

    def __init__(self) -> None:
        self._latest: dict[str, dict[Any, float]] = {}

    def add(self, infos: Mapping[Any, Any], agents: tuple[Any, ...]) -> None:
        """Note one step's `infos`. A number that lies beside the `agents`' own infos is the team's."""
        for owner, info in infos.items():
            if isinstance(info, MAPPINGS) and not info:
                continue
            for name, number in _numbers(info if owner in agents else {owner: info}):
                if name in self._latest or len(self._latest) < MOST_NAMES:
                    self._latest.setdefault(name, {})[owner] = number

    def means(self) -> dict[str, float]:
        """Return each number's mean over the agents that had it."""
        return {name: math.fsum(values.values()) / len(values) for name, values in self._latest.items()}


def _numbers(info: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the finite numbers in `info`, and as "outer.inner" those in its dictionaries."""
    for key, value in info.items() if isinstance(info, MAPPINGS) else ():
        if isinstance(value, np.ndarray) and value.size == 1 and key != MASK:
            value = value.item()
        if isinstance(value, NUMBERS):
            if -1e300 < (value if isinstance(value, int) else float(value)) < 1e300:
                yield f"{prefix}{key}", float(value)
        elif not prefix and isinstance(value, MAPPINGS):
            yield from _numbers(value, f"{key}.")
