"""A PettingZoo environment whose observation is a DGLGraph: each guard should face the fire next to it.

    uv run marl train --algo graph-qmix --env docs/examples/graphs.py:make_env --steps 2000 --out runs/guards
    uv run marl eval runs/guards --env-arg guards=5 --env-arg rooms=60

Every step has a new building, with a random number of rooms. Each room has a fire of one of three kinds.
A guard has doors to a few rooms, of which one is open, and should pick the tool for the fire behind that
one. Only the edges say which room that is, so without them a guard is right little more than a third of
the time. The best return is 1, whatever the sizes.
"""

import dgl
import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

KINDS, STEPS = 3, 4
SHUT, OPEN = 0, 1


class Guards(ParallelEnv):
    """Action k is the tool for a fire of kind k."""

    def __init__(self, guards: int, rooms: int) -> None:
        self.metadata = {"name": "guards", "render_modes": []}
        self.possible_agents = [f"guard_{index}" for index in range(guards)]
        self.agents: list[str] = []
        self.rooms, self.max_cycles = rooms, STEPS
        self.spaces = spaces.Graph(spaces.Box(0, 1, (KINDS,)), spaces.Discrete(2)), spaces.Discrete(KINDS)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.spaces[0]

    def action_space(self, agent: str) -> spaces.Space:
        return self.spaces[1]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.rng, self.steps = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self._observe(), {}

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        acted, self.steps = self.agents, self.steps + 1
        rewards = {agent: (actions[agent] == self.answers[agent]) / STEPS for agent in acted}
        observations, is_over = self._observe(), self.steps == STEPS
        self.agents = [] if is_over else acted
        return observations, rewards, dict.fromkeys(acted, is_over), dict.fromkeys(acted, False), {}

    def _observe(self) -> dict[str, dgl.DGLGraph]:
        n_guards, n_rooms = len(self.agents), self.rng.integers(self.rooms // 2, self.rooms + 1)
        fires, edges, self.answers = self.rng.integers(KINDS, size=n_rooms), [], {}
        for guard, agent in enumerate(self.agents):  # The rooms are nodes 0 and up, and the guards follow.
            first, *others = self.rng.choice(n_rooms, self.rng.integers(2, 5))
            edges += [(first, n_rooms + guard, OPEN), *((room, n_rooms + guard, SHUT) for room in others)]
            self.answers[agent] = fires[first]
        senders, receivers, doors = torch.tensor(edges).T  # Messages go from sender to receiver.
        graph = dgl.graph((senders, receivers), num_nodes=n_rooms + n_guards)
        graph.ndata["fire"] = torch.cat([torch.eye(KINDS)[fires], torch.zeros(n_guards, KINDS)])
        graph.ndata["agent"] = torch.cat([torch.full((n_rooms,), -1), torch.arange(n_guards)])
        graph.edata["type"] = doors
        return dict.fromkeys(self.agents, graph)


def make_env(guards: int = 2, rooms: int = 8) -> Guards:
    """Return a new environment."""
    return Guards(guards, rooms)
