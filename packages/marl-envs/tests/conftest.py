"""Environments that return whatever a test scripts, and ways to play and compare episodes."""

import itertools
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_envs import make_env
from marl_envs.action_parts import random_actions

VECTOR = spaces.Box(-np.inf, np.inf, (2,))
THREE_ACTIONS = spaces.Discrete(3)


class ScriptedZoo(ParallelEnv):
    """Entry 0 of `script` describes reset() and entry t step t. The last entry repeats for ever.

    An entry may give "agents" (who plays on), "obs", "rewards", "terminated", "truncated", "infos" or
    the whole "result". By default everyone sees [t, t], earns 0, and terminates when no longer listed.
    A space may be one for all or a dictionary by agent. Other keywords become attributes.
    """

    def __init__(self, *script, agents="ab", sees=VECTOR, does=THREE_ACTIONS, **attributes):
        self.metadata = {}
        self.script, self.possible_agents, self.sees, self.does = script or ({},), list(agents), sees, does
        self.received, self.closed = [], False
        vars(self).update(attributes)

    def observation_space(self, agent):
        return self.sees[agent] if isinstance(self.sees, dict) else self.sees

    def action_space(self, agent):
        return self.does[agent] if isinstance(self.does, dict) else self.does

    def reset(self, seed=None, options=None):
        self.time, self.seed, self.agents, self.received = 0, seed, self.possible_agents, []
        return self._reply([], "obs", "infos")

    def step(self, actions):
        self.time += 1
        self.received.append(actions)
        return self._reply(self.agents, "obs", "rewards", "terminated", "truncated", "infos")

    def close(self):
        self.closed = True

    def _reply(self, acted, *names):
        entry = self.script[min(self.time, len(self.script) - 1)]
        entry = entry(self) if callable(entry) else entry
        self.agents = list(entry.get("agents", self.agents))
        defaults = {
            "obs": {agent: np.full(2, self.time, np.float32) for agent in [*acted, *self.agents]},
            "rewards": dict.fromkeys(acted, 0),
            "terminated": {agent: agent not in self.agents for agent in acted},
            "truncated": dict.fromkeys(acted, False),
            "infos": {},
        }
        return entry.get("result", tuple(entry.get(name, defaults[name]) for name in names))


class ScriptedGym(gymnasium.Env):
    """The same for Gymnasium, with the keys "obs", "reward", "terminated", "truncated" and "info".

    With `team`, the spaces are Tuples of that many agents.
    """

    def __init__(self, *script, team=None, sees=VECTOR, does=THREE_ACTIONS, **attributes):
        self.script, self.team = script or ({},), team
        self.observation_space = spaces.Tuple([sees] * team) if team else sees
        self.action_space = spaces.Tuple([does] * team) if team else does
        vars(self).update(attributes)

    def reset(self, seed=None, options=None):
        self.time, self.received = 0, []
        return self._reply("obs", "info")

    def step(self, action):
        self.time += 1
        self.received.append(action)
        return self._reply("obs", "reward", "terminated", "truncated", "info")

    def _reply(self, *names):
        entry = self.script[min(self.time, len(self.script) - 1)]
        obs = np.full((self.team, 2) if self.team else 2, self.time, np.float32)
        defaults = {"obs": obs, "reward": 0, "terminated": False, "truncated": False, "info": {}}
        return entry.get("result", tuple(entry.get(name, defaults[name]) for name in names))


def _adapt(kind, *script, copies=1, settings=None, wrap=lambda env: env, **args):
    """Adapt a scripted environment. The result's `raw` lists the scripted copies."""
    raw = []

    def build():
        raw.append(kind(*script, **args))
        return wrap(raw[-1])

    env = make_env(build, copies, **(settings or {}))
    env.raw = raw
    return env


def _play(env, steps, actions=None):
    """Reset, then repeat one joint action. Return all the frames and the outcomes."""
    first = env.reset(np.arange(env.num_envs))
    joint = np.tile(actions or [0] * env.spec.n_agents, (env.num_envs, 1))
    if (parts := env.spec.action_parts) is not None:
        joint = joint[..., None].repeat(parts.size, -1)
    outcomes = [env.step(joint) for _ in range(steps)]
    return [first, *(outcome.frame for outcome in outcomes)], outcomes


def _wander(env, frame, steps, copy=0):
    """Play seeded random legal actions on one copy, to the episode's end at most. Return all it showed."""
    rng, record = np.random.default_rng(0), [frame]
    for _ in range(steps):
        actions = random_actions(record[-1]["action_mask"], env.spec.action_parts, rng)
        outcome = env.step(actions, np.array([copy]))
        record.append({**outcome.frame, "reward": outcome.reward, "done": outcome.done})
        if outcome.done.item():
            break
    return record


def _preference_grid(objectives, parts):
    """Return every preference whose weights are multiples of 1 / `parts`, by ascending first weight."""
    cuts = np.array(list(itertools.combinations_with_replacement(range(parts + 1), objectives - 1)))
    return np.diff(cuts, prepend=0, append=parts) / parts


def _mean_utilities(returns, parts):
    """Return the mean utility on a grid of the best return for each preference, and of the best fixed one."""
    utility = _preference_grid(returns.shape[1], parts) @ returns.T
    return utility.max(1).mean(), utility.mean(0).max()


def _hypervolume(returns, reference):
    return pytest.importorskip("moocore").hypervolume(returns, ref=reference, maximise=True)


@pytest.fixture
def preference_grid():
    return _preference_grid


@pytest.fixture
def mean_utilities():
    return _mean_utilities


@pytest.fixture
def hypervolume():
    return _hypervolume


@pytest.fixture
def zoo():
    return partial(_adapt, ScriptedZoo)


@pytest.fixture
def gym():
    return partial(_adapt, ScriptedGym)


@pytest.fixture
def scripted_zoo():
    return ScriptedZoo


@pytest.fixture
def play():
    return _play


@pytest.fixture
def wander():
    return _wander
