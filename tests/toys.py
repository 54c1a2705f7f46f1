"""Tiny third-party environments, and helpers for the short runs that tests make."""

import dataclasses
import json
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import safetensors.numpy
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_runner import Callback, train
from marl_runner.registry import find_algorithm

HERE = Path(__file__).resolve()
SMALL = {
    "algo.hidden": [16],
    "algo.target_every": 5,
    "collect.envs": 4,
    "replay.capacity": 400,
    "replay.batch_size": 8,
    "replay.batch_episodes": 4,
    "eval.episodes": 3,
    "eval.every": "50%",
}
SMALL_HUNT = {"env.args": {"predators": 3, "prey": 3, "size": 4, "max_steps": 12}}


def short_run(out, settings=None, **arguments):
    arguments = {"algo": "vdn", "env": f"{HERE}:Relay", "steps": 200, **arguments}
    defaults = {
        "update.every": 8,
        "replay.warmup": 0,
        "algo.epsilon_steps": 150,
        "replay.correction_steps": 200,
    }
    small = {**SMALL, **defaults}
    if isinstance(arguments["algo"], str):  # Not every algorithm explores by epsilon, or has a target.
        own = {f"algo.{setting.name}" for setting in dataclasses.fields(find_algorithm(arguments["algo"]))}
        small = {key: value for key, value in small.items() if key in own or not key.startswith("algo.")}
    return train(settings=small | (settings or {}), out=out, progress=False, **arguments)


def weights(folder, name="policy.safetensors"):
    return {key: array.tobytes() for key, array in safetensors.numpy.load_file(Path(folder, name)).items()}


def logged(folder):
    """Return the rows of metrics.jsonl without their times."""
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


class At(Callback):
    """Calls `action(trainer)` at the end of the iteration that reaches `step`."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_iteration_end(self, trainer):
        if trainer.step == self.step:
            self.action(trainer)


class Relay(ParallelEnv):
    """Unequal agents with offset actions and masks in info. "late" joins and "early" leaves on the way."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ["early", "steady", "late"]  # noqa: RUF012

    def __init__(self, extra=0):
        self.sizes = {"early": 2, "steady": 3, "late": 4 + extra}
        self.max_cycles = 8

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Discrete(self.sizes[agent], start=-1)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, ["early", "steady"]
        self.length = self.rng.integers(4, 9)
        return self.observe(self.agents)

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        assert all(self.masks[agent][action + 1] for agent, action in actions.items())
        reward = sum(self.seen[agent][action + 1] for agent, action in actions.items())
        self.time += 1
        shown = self.agents + ["late"] * (self.time == 2)
        left = {agent: agent == "early" and self.time == 3 for agent in shown}
        cut = dict.fromkeys(shown, self.time >= self.length)
        self.agents = [agent for agent in shown if not (left[agent] or cut[agent])]
        observations, infos = self.observe(shown)
        return observations, dict.fromkeys(actions, reward), left, cut, infos

    def observe(self, agents):
        self.seen = {agent: self.rng.normal(1, 2, self.sizes[agent]).astype(np.float32) for agent in agents}
        self.masks = {agent: self.rng.permutation(self.sizes[agent]) != 0 for agent in agents}
        return dict(self.seen), {agent: {"action_mask": self.masks[agent]} for agent in agents}


class Faulty(gymnasium.Env):
    """Pays for action 1 over five steps. The `fault` strikes at its step number `after`, across episodes."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, fault="", after=25, pause=0.0):
        self.fault, self.after, self.pause, self.count = fault, after, pause, 0
        if fault == "build":
            raise RuntimeError("no licence for this simulator")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time, self.count = self.time + 1, self.count + 1
        time.sleep(self.pause)
        fault = self.fault if self.count == self.after else ""
        if fault == "raise":
            raise ZeroDivisionError("the reactor melted")
        if fault == "die":
            os._exit(7)
        if fault == "hang":
            time.sleep(600)
        if self.fault == "chatter":
            print("python noise")
            os.write(1, b"compiled noise\n")
        return self.observe(), np.nan if fault == "nan" else float(action), self.time == 5, False, {}

    def observe(self):
        rng = np.random.default_rng() if self.fault == "unseeded" else self.np_random
        return rng.random(1, np.float32)


class OneState(gymnasium.Env):
    """Pays 1 and ends at every step."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)

    def __init__(self, terminated, truncated):
        self.ending = terminated, truncated

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1, *self.ending, {}


class BrightSide(gymnasium.Env):
    """A 7x7 byte image, channels last, is bright on one side. Naming that side pays 1."""

    observation_space, action_space = spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.image = self.np_random.integers(0, 60, (7, 7, 3), np.uint8)
        self.image[:, 4 * self.side : 4 * self.side + 3] += 180
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.side), True, False, {}


class TwoGoods(gymnasium.Env):
    """One step, in which action i pays 1 in objective i."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    reward_space = spaces.Box(0, 1, (2,))

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, np.eye(2)[action], True, False, {}


class Marked(ParallelEnv):
    """Only the entities show which of two targets is marked. Both agents must aim at the same one.

    The marked target pays 1 in objective 0, and the other in objective 1.
    """

    metadata = {"name": "marked"}  # noqa: RUF012
    possible_agents = ["left", "right"]  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reward_space(self, agent):
        return spaces.Box(0, 1, (2,))

    def reset(self, seed=None, options=None):
        self.marked, self.agents = np.random.default_rng(seed).integers(2), self.possible_agents
        self.infos = dict.fromkeys(self.agents, {"entity.features": np.eye(4)[2 + self.marked, :, None]})  # noqa: RUF024
        return dict.fromkeys(self.agents, 0), self.infos

    def step(self, actions):
        reward = np.array(
            [set(actions.values()) == {aim} for aim in (1 + self.marked, 2 - self.marked)], float
        )
        self.agents = []
        return *(dict.fromkeys(actions, value) for value in (0, reward, True, False)), self.infos


class Fork(gymnasium.Env):
    """Two choices lead to one of four leaves, of which three are best for some preference."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)
    reward_space = spaces.Box(0, 4, (2,))
    leaves = np.array([[[4, 0], [1, 1]], [[3, 3], [0, 4]]])

    def reset(self, seed=None, options=None):
        self.branch = None
        return 0, {}

    def step(self, action):
        if self.branch is None:
            self.branch = action
            return 1 + action, np.zeros(2), False, False, {}
        return 0, self.leaves[self.branch, action], True, False, {}

    def pareto_front(self, gamma):
        return gamma * np.array([[4, 0], [3, 3], [0, 4]])
