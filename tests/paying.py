"""A task whose return is known whatever the policy does, and the command line that trains on it."""

import os
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

FILE = Path(__file__).resolve()
TINY = {
    "steps": 16,
    "fit": False,
    "algo.hidden": [4],
    "collect.envs": 2,
    "replay.capacity": 100,
    "replay.batch_size": 4,
    "replay.warmup": 0,
    "eval.episodes": 1,
}


class Paying(ParallelEnv):
    """Each of two agents gets `pay` for each of five steps. From step `after` on it has its `habit`."""

    metadata = {"name": "paying"}  # noqa: RUF012
    possible_agents = ["a", "b"]  # noqa: RUF012
    max_cycles = 5

    def __init__(self, pay=1.0, habit="", after=0, table=()):
        self.pay, self.habit, self.after, self.count = pay, habit, after, 0

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time, self.count = self.time + 1, self.count + 1
        if self.habit and self.count > self.after:
            getattr(self, self.habit)()
        over = self.time == self.max_cycles
        self.agents = [] if over else self.agents
        each = (dict.fromkeys(actions, value) for value in (self.pay, over, False, {}))
        return self.observe(), *each

    def observe(self):
        return {agent: np.full(1, self.time / 5, np.float32) for agent in self.possible_agents}

    def wander(self):
        os.chdir(os.environ["ELSEWHERE"])

    def hang(self):
        print("hanging", flush=True)
        time.sleep(600)

    def ignore_signals(self):
        while True:
            try:
                self.hang()
            except BaseException:
                continue
