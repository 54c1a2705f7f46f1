"""A PettingZoo environment that supplies common knowledge: three movers deliver a sofa and a parcel.

    uv run marl train --algo mackrl --env docs/examples/common_knowledge.py:make_env --steps 20000

In each round one mover, known to all, carries a parcel, and only that one reads its label. The other two
lift the sofa and read its label together. A label names one of three doors. The parcel pays 0.5 at its
door, and so does the sofa if both carriers go there. Over three rounds the best return is 3, and random
play earns 3 * (0.5 / 3 + 0.5 / 9) = 2 / 3.
"""

import itertools

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

MOVERS, DOORS = 3, 3
PAIRS = list(itertools.combinations(range(MOVERS), 2))  # (0, 1), (0, 2), (1, 2): the order that counts.


class Movers(ParallelEnv):
    """Each mover sees who has the parcel, and the door on the label of its own load."""

    def __init__(self, rounds: int) -> None:
        self.metadata = {"name": "movers", "render_modes": []}
        self.max_cycles = rounds
        self.possible_agents = [f"mover_{mover}" for mover in range(MOVERS)]
        self.agents: list[str] = []
        self.observation_spaces = {a: spaces.MultiDiscrete([MOVERS, DOORS]) for a in self.possible_agents}
        self.action_spaces = {agent: spaces.Discrete(DOORS) for agent in self.possible_agents}
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.time, self.agents = 0, list(self.possible_agents)
        return self._start_round()

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        doors = [actions[agent] for agent in self.agents]
        parcel_arrived = doors.pop(self.alone) == self.parcel_door
        sofa_arrived = all(door == self.sofa_door for door in doors)
        self.time += 1
        over = self.time >= self.max_cycles
        rewards = dict.fromkeys(self.agents, 0.5 * parcel_arrived + 0.5 * sofa_arrived)
        terminated, truncated = dict.fromkeys(self.agents, over), dict.fromkeys(self.agents, False)
        if over:
            self.agents = []
        observations, infos = self._start_round()
        return observations, rewards, terminated, truncated, infos

    def state(self) -> np.ndarray:
        """Return all that a central critic may know."""
        labels = np.eye(DOORS)[[self.parcel_door, self.sofa_door]].ravel()
        return np.array([*np.eye(MOVERS)[self.alone], *labels, self.time / self.max_cycles], np.float32)

    def _start_round(self) -> tuple[dict, dict]:
        self.alone, self.parcel_door, self.sofa_door = self.rng.integers([MOVERS, DOORS, DOORS]).tolist()
        observations = {
            agent: np.array([self.alone, self.parcel_door if mover == self.alone else self.sofa_door])
            for mover, agent in enumerate(self.possible_agents)
        }
        return observations, {agent: self._common_knowledge() for agent in self.possible_agents}

    def _common_knowledge(self) -> dict[str, np.ndarray]:
        # A group's entry may hold only what each member can tell from its own observation, knowing that
        # the others can too. Anything more would let the agents communicate.
        together = np.array([self.alone not in pair for pair in PAIRS])
        return {
            "common.team": np.eye(MOVERS)[self.alone],
            "common.pair": np.outer(together, np.eye(DOORS)[self.sofa_door]),  # Zeros for the other pairs.
            "common.known": together,
            # With action masks, "common.team_mask" and "common.pair_mask" would be needed too.
        }


def make_env(rounds: int = 3) -> Movers:
    """Return a new environment."""
    return Movers(rounds)
