"""SMAClite needs no wrapper. It is in no package index, so a double with its interface stands in."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from marl_envs import check_env, make_env


class Lite(gymnasium.Env):
    """A fighter and a healer, who has one action fewer and dies at the first step. Masks are padded."""

    action_space = spaces.Tuple([spaces.Discrete(8), spaces.Discrete(7)])
    observation_space = spaces.Tuple([spaces.Box(-1, 1, (2,))] * 2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return (np.zeros(2, np.float32),) * 2, {}

    def step(self, actions):
        assert all(type(action) is int for action in actions)
        assert all(mask[action] for mask, action in zip(self.get_avail_actions(), actions, strict=True))
        self.time += 1
        return (np.zeros(2, np.float32),) * 2, 0.5, False, False, {}

    def get_avail_actions(self):
        return [np.eye(8)[[1, 7]].sum(0), np.eye(8)[0] if self.time else np.eye(8)[[1, 6]].sum(0)]

    def get_state(self):
        return np.full(3, self.time, np.float32)


@pytest.mark.filterwarnings("error")
def test_its_masks_and_state_are_found_under_gymnasiums_wrappers(monkeypatch):
    name = "smaclite/double-v0"
    monkeypatch.setitem(gymnasium.registry, name, gymnasium.envs.registration.EnvSpec(name, Lite))
    env = make_env(f"gym:{name}", max_steps=4)
    first, outcome = env.reset([0]), env.step(np.array([[7, 6]]))
    assert [np.flatnonzero(mask).tolist() for mask in first["action_mask"][0]] == [[1, 7], [1, 6]]
    assert np.flatnonzero(outcome.frame["action_mask"][0, 1]).tolist() == [0]
    assert_equal(outcome.frame["state"], [[1, 1, 1]])
    report = check_env(env)
    assert (report.spec.has_state, report.return_mean, report.warnings) == (True, [4 * 0.5], [])
