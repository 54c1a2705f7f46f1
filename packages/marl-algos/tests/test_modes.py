"""Dropout and batch norm work in a loss, and nowhere else."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from marl_algos import IPPO, QMIX, VDN, GraphAC, ValueMixing, load_policy, save_policy


class Noisy(nn.Sequential):
    def __init__(self, input_size):
        super().__init__(nn.Linear(input_size, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))


class DroppingMixer(nn.Dropout):
    def forward(self, values, alive, state):
        return super().forward(values).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Dropping(ValueMixing):
    name = "dropping"

    def make_mixer(self, task):
        return DroppingMixer(0.5)


@pytest.fixture
def batch(task, make_batch):
    return make_batch(task, [4, 2, 3]) | {"log_prob": torch.zeros(4, 3, task.n_agents)}


def test_dropout_is_in_the_prediction_but_not_in_targets_or_priorities(task, batch):
    algorithm = Dropping(lr=1e-12)
    learner = algorithm.make_learner(algorithm.make_policy(task))
    assert learner.priorities(batch).equal(learner.priorities(batch))
    first, second = (learner.update(batch).details for _ in range(2))
    assert_close(first["target"], second["target"])
    assert not torch.allclose(first["prediction"], second["prediction"])


@pytest.mark.parametrize("kind", [QMIX, IPPO, GraphAC])
def test_batch_norm_learns_from_updates_and_acting_leaves_it_alone(kind, task, batch, make_frame, tmp_path):
    algorithm, frame = kind(encoder=Noisy), make_frame(task, 40)
    policy = algorithm.make_policy(task)
    algorithm.make_learner(policy).update(batch)
    norms = [module for module in policy.modules() if isinstance(module, nn.BatchNorm1d)]
    assert norms and all(norm.running_mean.any() for norm in norms)
    save_policy(policy, tmp_path / "policy")
    before, actions = copy.deepcopy(policy.state_dict()), policy.act(frame).actions
    assert_close(policy.state_dict(), before, rtol=0, atol=0)
    assert load_policy(tmp_path / "policy", classes=[Noisy]).act(frame).actions.equal(actions)


@pytest.mark.parametrize("kind", [VDN, IPPO])
def test_dropout_has_a_stream_of_its_own_that_is_saved(kind, task, batch):
    algorithm = kind(encoder=Noisy)
    policies = [algorithm.make_policy(task, seed=seed) for seed in (0, 1)]
    first, second = map(algorithm.make_learner, policies)
    first.update(batch)
    policies[1].load_state_dict(policies[0].state_dict())
    second.load_state_dict(first.state_dict())
    stream = torch.get_rng_state()
    assert first.update(batch).metrics == second.update(batch).metrics
    assert torch.get_rng_state().equal(stream)
