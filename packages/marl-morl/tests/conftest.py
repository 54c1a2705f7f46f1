from functools import partial
from types import SimpleNamespace

import pytest
import torch

from marl_morl import GPILS, MODCG, MOVDN, OLS, Envelope, Scalarised


@pytest.fixture(params=[Scalarised, Envelope, MOVDN, MODCG, GPILS, OLS], ids=lambda method: method.name)
def method(request):
    """Each algorithm in turn, with a small network."""
    return partial(request.param, hidden=(8,), head_hidden=(8,))


@pytest.fixture
def make_task():
    def make(n_agents=3, n_actions=4, n_objectives=2, obs_size=5):
        sizes = {"n_agents": n_agents, "n_actions": n_actions, "n_objectives": n_objectives}
        return SimpleNamespace(**sizes, state_size=1, obs_shapes={"obs": (obs_size,)})

    return make


@pytest.fixture
def make_batch():
    """Random steps that nothing ends. Every action is legal."""

    def make(task, size=6, length=1):
        frames, steps = (length + 1, size, task.n_agents), (length, size)
        first = torch.zeros(frames, dtype=torch.bool)
        first[0] = True
        return {
            "obs": torch.randn(*frames, *task.obs_shapes["obs"]),
            "action_mask": torch.ones(*frames, task.n_actions, dtype=torch.bool),
            "alive": torch.ones(frames, dtype=torch.bool),
            "first": first,
            "action": torch.randint(task.n_actions, (*steps, task.n_agents)),
            "last_action": torch.full((*steps, task.n_agents), -1, dtype=torch.int16),
            "reward": torch.randn(*steps, task.n_objectives),
            "terminated": torch.zeros(steps, dtype=torch.bool),
            "truncated": torch.zeros(steps, dtype=torch.bool),
            "valid": torch.ones(steps, dtype=torch.bool),
        }

    return make


@pytest.fixture
def make_frame(make_batch):
    def make(task, n_envs=6):
        batch = make_batch(task, n_envs)
        return {name: batch[name][0] for name in ("obs", "action_mask", "alive", "first")}

    return make
