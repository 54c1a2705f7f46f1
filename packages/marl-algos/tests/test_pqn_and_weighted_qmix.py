import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from marl_algos import OWQMIX, PQN, QMIX
from marl_algos.parts import CoordinationValue, Encoder


class Passing(Encoder):
    output_size = 1

    def __init__(self, task):
        super().__init__()

    def encode(self, frames):
        return frames["obs"]


def test_pqn_regresses_on_the_lambda_return_of_its_own_network(make_task, make_batch):
    task = make_task(n_agents=1, n_actions=1, obs_size=1)
    algorithm = PQN(encoder=Passing, gamma=0.9, lam=0.5, epochs=1, minibatches=1)
    policy, batch = algorithm.make_policy(task), make_batch(task, [3])
    nn.init.ones_(policy.value.head[0].weight), nn.init.zeros_(policy.value.head[0].bias)
    batch["obs"].view(-1).copy_(torch.tensor([0, 3, 1, 50]))
    batch["reward"].view(-1).copy_(torch.tensor([1, 0, 2]))
    batch["terminated"] = batch["truncated"]
    learner = algorithm.make_learner(policy)
    assert learner.update(batch).details["target"].flatten().tolist() == pytest.approx([2.9575, 1.35, 2])
    assert "target" not in learner.state_dict()


def test_pqn_steps_once_for_each_minibatch_and_reports_the_steps_in_order(task, make_batch):
    algorithm, batch = PQN(hidden=(8,), epochs=3, minibatches=2, gamma=0), make_batch(task, [2, 4, 1, 3, 2])
    batch["valid"][:, 4] = False
    learner = algorithm.make_learner(algorithm.make_policy(task))
    assert_close(learner.update(batch).details["target"], batch["reward"][batch["valid"]])
    assert learner.n_updates == 6


def test_pqn_carries_a_memory_into_the_middle_of_an_episode(make_team, play):
    algorithm = PQN(encoder="gru", hidden=(8,), lr=1e-12, lr_end=None, epochs=1)
    rollouts = play(policy := algorithm.make_policy(make_team(), seed=0))
    first, second = next(rollouts), next(rollouts)
    whole = {name: torch.cat([own[:6], second[name]]) for name, own in first.items()}
    alone, joined = (
        algorithm.make_learner(policy).update(own).details["prediction"] for own in (second, whole)
    )
    assert_close(alone, joined[-len(alone) :])


def test_pqn_takes_any_team_value_with_its_needs_and_settings(task):
    @dataclass(frozen=True, kw_only=True)
    class Narrow(QMIX):
        mixer_width: int = 3

    on_line = PQN(team_value="dcg", graph="line").make_policy(task).value
    assert isinstance(on_line, CoordinationValue) and len(on_line.graph.edges) == 2
    assert PQN().needs.fields == () and PQN(team_value="qmix").needs.fields == ("state",)
    assert PQN(team_value="iql").learns_apart and not PQN().learns_apart
    assert len(PQN(team_value=Narrow).make_policy(task).value.mixer.first_bias[0].bias) == 3
    assert "team_value=vdn" in PQN().idle_settings()["rounds"]


@pytest.mark.parametrize(("reward", "weight"), [(50.0, 1), (-50.0, 0.1)])
def test_only_qmixs_error_is_weighted_and_only_where_it_is_too_high(reward, weight, task, make_batch):
    algorithm, batch = OWQMIX(hidden=(8,), critic_width=8, gamma=0), make_batch(task, [1])
    batch["reward"].fill_(reward)
    policy = algorithm.make_policy(task, seed=0)
    plain = QMIX(hidden=(8,), gamma=0)
    (twin := plain.make_policy(task)).load_state_dict(policy.state_dict())
    own_loss = plain.make_learner(twin).update(batch).metrics["loss"]
    update = algorithm.make_learner(policy).update(batch)
    critic_loss = (update.details["prediction"].item() - reward) ** 2
    assert update.metrics["loss"] == pytest.approx(weight * own_loss + critic_loss)


def test_the_free_critic_alone_values_the_next_step(task, make_batch):
    algorithm, batch = OWQMIX(hidden=(8,), critic_width=8, gamma=0.5), make_batch(task, [2, 2])
    learner = algorithm.make_learner(algorithm.make_policy(task, seed=0))
    (target,) = learner.targets
    last = target.value.mixer.layers[-1]
    nn.init.zeros_(last.weight), nn.init.constant_(last.bias, 6)
    assert_close(learner.update(copy.deepcopy(batch)).details["target"], batch["reward"].flatten(0, 1) + 3)
