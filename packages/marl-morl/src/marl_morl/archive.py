"""The best whole episodes so far, by their vector returns. K is objectives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_morl.checks import Floats
from marl_morl.fronts import pareto_front, rescale

Episode = dict[str, Tensor]
"""Fields [steps, ...] on the CPU. "command" has the return that followed each step, and the steps left."""

REPEATED, CROWDED = 1e-5, 0.2


def crowding(points: Floats) -> Floats:
    """Return [N], the sum over the objectives of the gap between each point's neighbours; 1 at the ends."""
    order = points.argsort(0, kind="stable")
    ranked, gaps = np.take_along_axis(rescale(points)[0], order, 0), np.ones_like(points)
    np.put_along_axis(gaps, order[1:-1], ranked[2:] - ranked[:-2], 0)
    return gaps.sum(1)


def shortfalls(returns: Floats) -> Floats:
    """Return [N], how far each of the `returns` [N, K] is from their front, and twice that in a crowd.

    Only the last copy of a point on the front has 0, so no copy can push another point out.
    """
    scaled = rescale(returns)[0]
    distances = np.linalg.norm(scaled[:, None] - pareto_front(scaled), axis=-1)
    short = distances.min(1) + REPEATED
    short[len(returns) - 1 - distances[::-1].argmin(0)] = 0
    return np.where(crowding(returns) <= CROWDED, 2 * short, short)


class Archive:
    """Keeps the `capacity` episodes whose returns fall least short of the front; of equals, the newest."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self.episodes = capacity, list[Episode]()

    @property
    def commands(self) -> Tensor:
        """[N, K + 1] each episode's return and length."""
        return torch.stack([episode["command"][0] for episode in self.episodes])

    def add(self, episodes: list[Episode]) -> None:
        self.episodes += episodes
        short = shortfalls(self.commands[:, :-1].double().numpy())
        kept = np.lexsort((-np.arange(len(short)), short))[: self._capacity]
        self.episodes = [self.episodes[index] for index in sorted(kept)]

    def front(self) -> Tensor:
        """Return [P, K + 1], the command of the newest episode at each point of the front."""
        commands = self.commands
        returns = commands[:, :-1].double().numpy()
        return commands[[np.flatnonzero((returns == point).all(1))[-1] for point in pareto_front(returns)]]

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": list(self.episodes)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episodes = list(state["episodes"])
