"""Small tasks that have no preset, and ways to read a run on one."""

import logging

import gymnasium
import numpy as np
from gymnasium import spaces

from marl_bench.sides import unit_tasks
from marl_runner import load_config

CARTS, MINE = (f"{unit_tasks.__file__}:{name}" for name in ("Carts", "Mine"))


class Bandit(gymnasium.Env):
    """One step, or `length` of them until a time limit. Action 1 earns `prize`, and either earns `wage`."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, prize=1.0, wage=0.0, length=None):
        self.prize, self.wage, self.length = prize, wage, length

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        info = {"is_success": action == 1, "fuel": 2.0}
        return 0, self.wage + self.prize * action, not self.length, self.time == self.length, info


class Shelf(Bandit):
    def reset(self, seed=None, options=None):
        return super().reset()[0], {"action_mask": [1, seed % 2]}


class Doors(Bandit):
    def action_masks(self):
        return [True, False]


class Alternate(Bandit):
    """Pays for an action other than the last, which the agent cannot see. So only chance earns anything."""

    def reset(self, seed=None, options=None):
        self.last = None
        return super().reset()

    def step(self, action):
        self.time, self.last, changed = self.time + 1, action, self.last not in (None, action)
        return 0, float(changed), self.time == 10, False, {}


class Screen(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, shape=(8, 8, 3), brightest=255):
        self.observation_space, self.brightest = spaces.Box(0, 255, tuple(shape), np.uint8), brightest

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        return self._picture(), {}

    def step(self, action):
        self.time += 1
        return self._picture(), float(action), self.time == 4, False, {}

    def _picture(self):
        return self.rng.integers(self.brightest + 1, size=self.observation_space.shape, dtype=np.uint8)


class Dot(gymnasium.Env):
    """Pays for naming the half of a dark picture in which one small dot lies."""

    observation_space, action_space = spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.row, column = np.random.default_rng(seed).integers(6, size=2)
        self.picture = np.zeros((36, 36, 1), np.uint8)
        self.picture[6 * self.row : 6 * self.row + 2, 6 * column : 6 * column + 2] = 180
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.row // 3), True, False, {}


def config_of(run):
    return load_config(run.folder / "config.toml")


def warned(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
