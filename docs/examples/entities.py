"""A PettingZoo environment that supplies entities: each courier should fetch the parcel nearest to it.

    uv run marl train --algo mappo --env docs/examples/entities.py:make_env --set algo.encoder=graph \\
        --steps 10000 --out runs/couriers
    uv run marl eval runs/couriers --env-arg couriers=6 --env-arg parcels=9

An episode is one step. The team earns the share of its couriers who chose their nearest parcel, so the
best return is 1 whatever the sizes.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

FIELD = 20.0
"""Distances of about 10 suit the graph encoder best."""


class Couriers(ParallelEnv):
    """Action 0 is to wait, and action 1 + k to fetch parcel k."""

    def __init__(self, couriers: int, parcels: int) -> None:
        self.metadata = {"name": "couriers", "render_modes": []}
        self.possible_agents = [f"courier_{index}" for index in range(couriers)]
        self.agents: list[str] = []
        self.max_cycles = 1
        self.is_parcel = np.arange(couriers + parcels) >= couriers  # The agents' rows come first.
        self.spaces = spaces.Box(0, FIELD, (2,)), spaces.Discrete(1 + parcels)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.spaces[0]

    def action_space(self, agent: str) -> spaces.Space:
        return self.spaces[1]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.position = np.random.default_rng(seed).uniform(0, FIELD, (len(self.is_parcel), 2))
        self.agents = list(self.possible_agents)
        return self._observe()

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        offsets = self.position[self.is_parcel] - self.position[~self.is_parcel, None]
        nearest = np.linalg.norm(offsets, axis=-1).argmin(1)
        reward = np.mean([actions[agent] for agent in self.agents] == 1 + nearest)
        observations, infos = self._observe()
        acted, self.agents = self.agents, []
        return (
            observations,
            dict.fromkeys(acted, reward),
            dict.fromkeys(acted, True),
            dict.fromkeys(acted, False),
            infos,
        )

    def _observe(self) -> tuple[dict, dict]:
        entities = {
            "entity.features": self.is_parcel[:, None].astype(float),
            "entity.position": self.position,
        }
        observations = dict(zip(self.agents, self.position.astype(np.float32), strict=False))
        return observations, dict.fromkeys(self.agents, entities)


def make_env(couriers: int = 2, parcels: int = 3) -> Couriers:
    """Return a new environment."""
    return Couriers(couriers, parcels)
