"""A complete PettingZoo environment to copy: two walkers on a grid must meet on one cell.

    uv run marl check-env docs/examples/meeting.py:make_env
    uv run marl train --algo vdn --env docs/examples/meeting.py:make_env --env-arg size=5 --steps 20000

The step on which they meet pays 1 and ends the episode. Every other step costs 0.1.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])  # stay, right, down, left, up


class Meeting(ParallelEnv):
    """Each walker sees where it is and which way its partner lies. Moves off the grid are masked."""

    def __init__(self, size: int) -> None:
        if size < 2:
            raise ValueError(f"size={size} must be at least 2.")
        self.metadata = {"name": "meeting", "render_modes": []}
        self.size = size
        self.max_cycles = 4 * size  # PettingZoo's usual name for the time limit.
        self.possible_agents = ["walker_0", "walker_1"]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: spaces.Dict(
                observation=spaces.Box(-1, 1, (4,), np.float32), action_mask=spaces.MultiBinary(len(MOVES))
            )
            for agent in self.possible_agents
        }
        self.action_spaces = {agent: spaces.Discrete(len(MOVES)) for agent in self.possible_agents}
        self.state_space = spaces.Box(0, 1, (4,), np.float32)
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        # All randomness comes from the seed, and nothing survives from the last episode.
        # That is what lets a run repeat and resume exactly.
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        cells = self.rng.choice(self.size**2, 2, replace=False)
        self.positions = np.stack(np.divmod(cells, self.size), axis=1)  # [walker, (row, column)]
        self.time = 0
        self.agents = list(self.possible_agents)
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        moves = MOVES[[actions[agent] for agent in self.agents]]
        self.positions = np.clip(self.positions + moves, 0, self.size - 1)
        self.time += 1
        met = np.array_equal(*self.positions)
        out_of_time = not met and self.time >= self.max_cycles

        # Give every agent the team's reward: the default rule takes the mean, so it counts once.
        rewards = dict.fromkeys(self.agents, 1.0 if met else -0.1)
        # Terminated says that nothing can follow. A time limit is a truncation, which still bootstraps.
        terminated = dict.fromkeys(self.agents, met)
        truncated = dict.fromkeys(self.agents, out_of_time)
        infos: dict[str, dict] = {agent: {} for agent in self.agents}
        if met or out_of_time:
            self.agents = []
        return self._observe(), rewards, terminated, truncated, infos

    def state(self) -> np.ndarray:
        """Return the whole world, for methods such as QMIX that use it in training. It is optional."""
        return (self.positions.ravel() / (self.size - 1)).astype(np.float32)

    def _observe(self) -> dict[str, dict[str, np.ndarray]]:
        observations = {}
        for agent, own, other in zip(self.possible_agents, self.positions, self.positions[::-1], strict=True):
            targets = own + MOVES
            observations[agent] = {
                "observation": (np.concatenate([own, other - own]) / (self.size - 1)).astype(np.float32),
                "action_mask": ((targets >= 0) & (targets < self.size)).all(axis=1).astype(np.int8),
            }
        return observations


def make_env(size: int = 5) -> Meeting:
    """Return a new environment. `--env-arg size=7` arrives here as a keyword argument."""
    return Meeting(size)
