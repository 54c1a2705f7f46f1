"""Predictions and targets of networks whose values are set by hand."""

import copy

import pytest
import torch
from torch.testing import assert_close

from marl_algos import DCG, DCGS, IQL, MAPPO, QMIX, VDN
from marl_nets import VDNMixer


@pytest.fixture
def step(make_task, make_batch):
    """Two agents take actions (0, 3) and earn 1. Action 2 is illegal before that, and action 3 after."""
    batch = make_batch(make_task(2), [1])
    batch["action"][:] = torch.tensor([0, 3])
    batch["reward"][:] = 1
    batch["action_mask"][0, ..., 2] = False
    batch["action_mask"][1, ..., 3] = False
    return batch


@pytest.fixture
def make_learner(make_task, set_values):
    """Of the legal next actions, the online network prefers 2 and the target network 1."""

    def make(algorithm):
        policy = algorithm.make_policy(make_task(2))
        set_values(policy, [1, 5, 3, 9], payoffs=2, bias=10)
        learner = algorithm.make_learner(policy)
        set_values(policy, [4, 2, 6, 8], payoffs=7, bias=100)
        return learner

    return make


def results(update):
    return update.details["prediction"].flatten().tolist(), update.details["target"].flatten().tolist()


@pytest.mark.parametrize(("double_q", "q"), [(True, 3), (False, 5)])
@pytest.mark.parametrize(
    ("method", "settings", "prediction", "next_value"),
    [
        (IQL, {}, [4, 8], lambda q: [q, q]),
        (VDN, {}, [4 + 8], lambda q: [q + q]),
        (DCG, {}, [(4 + 8) / 2 + 7], lambda q: [q + 2]),
        (DCG, {"rounds": 0}, [6 + 7], lambda q: [q + 2]),
        (DCG, {"graph": "empty"}, [6], lambda q: [q]),
        (DCGS, {}, [6 + 7 + 100], lambda q: [q + 2 + 10]),
        (DCGS, {"graph": "empty"}, [6 + 100], lambda q: [q + 10]),
    ],
    ids=["iql", "vdn", "dcg", "dcg-no-rounds", "dcg-no-edges", "dcg-s", "dcg-s-no-edges"],
)
def test_every_term_of_the_target_comes_from_the_target_network(
    make_learner, step, method, settings, prediction, next_value, double_q, q
):
    update = make_learner(method(gamma=0.5, double_q=double_q, **settings)).update(step, priorities=True)
    target = [1 + 0.5 * value for value in next_value(q)]
    assert results(update) == (prediction, target)
    errors = torch.tensor(prediction) - torch.tensor(target)
    assert update.metrics["loss"] == pytest.approx(errors.square().mean().item())
    assert update.metrics["value_mean"] == sum(prediction) / len(prediction)
    assert_close(update.priorities, errors.abs().mean().unsqueeze(0))


@pytest.mark.parametrize(("double_q", "q"), [(True, 3.0), (False, 5.0)])
def test_qmix_target_uses_the_target_mixer_on_the_next_state(make_learner, step, double_q, q):
    learner = make_learner(QMIX(gamma=0.5, double_q=double_q))
    mixer, alive = learner.policy.value.mixer, step["alive"][0]
    target = 1 + 0.5 * mixer(torch.tensor([[q, q]]), alive, step["state"][1])
    for parameter in mixer.parameters():
        parameter.data *= 2
    prediction = mixer(torch.tensor([[4.0, 8.0]]), alive, step["state"][0])
    assert_close(results(learner.update(step)), (prediction.tolist(), target.tolist()))


def test_dcg_target_masks_before_it_searches(make_task, make_batch, set_values):
    policy = DCG(gamma=0.5).make_policy(make_task(2, 3))
    set_values(policy, 0, payoffs=[[8, -12, -12], [-12, 0, 0], [-12, 0, 6]])
    batch = make_batch(policy.task, [1])
    batch["reward"][:] = 0
    batch["action_mask"][1, 0, 0, 0] = False
    assert results(policy.algorithm.make_learner(policy).update(batch))[1] == [0.5 * 6]


@pytest.mark.parametrize(
    ("method", "leaves_at", "prediction", "target"),
    [
        # The absent agent's no-op is action 0, worth 4 online and 1 in the target network.
        (IQL, 1, [4, 8], [1 + 1 / 2, 1 + 3 / 2]),
        (IQL, 0, [4, 8], [1 + 1 / 2, 1 + 3 / 2]),
        (VDN, 1, [4 + 8], [1 + 3 / 2]),
        (VDN, 0, [8], [1 + 3 / 2]),
        # The one edge is gone, and the utility is still divided by two agents.
        (DCG, 1, [(4 + 8) / 2 + 7], [1 + 3 / 2 / 2]),
        (DCG, 0, [8 / 2], [1 + 3 / 2 / 2]),
    ],
)
@pytest.mark.parametrize("has_no_op", [True, False])
def test_an_absent_agent_counts_only_in_iql(
    make_learner, step, method, leaves_at, prediction, target, has_no_op
):
    step["alive"][leaves_at:, :, 0] = False
    step["action_mask"][leaves_at:, :, 0] = torch.tensor([has_no_op, False, False, False])
    assert results(make_learner(method(gamma=0.5)).update(step)) == (prediction, target)


def test_an_empty_mask_is_accepted_after_the_end_and_refused_before_it(make_learner, step, method):
    step["action_mask"][1, 0, 1] = False
    assert make_learner(method()).update(step).details["target"].isfinite().all()
    step["truncated"][:] = False
    with pytest.raises(ValueError, match="Agent 1 in row 0 must act"):
        make_learner(method()).update(step)
    step["terminated"][:] = True
    assert (make_learner(method()).update(step).details["target"] == 1).all()


@pytest.mark.parametrize(
    ("lam", "terminated", "expected"),
    [
        # G2 = 2.  G1 = 0.9 (0.4 * 3 + 0.6 * 2).  G0 = 1 + 0.9 (0.4 * 1 + 0.6 G1).
        (0.6, True, [2.5264, 2.16, 2]),
        # The same from G2 = 2 + 0.9 * 4.
        (0.6, False, [3.57616, 4.104, 5.6]),
        (0.0, True, [1.9, 2.7, 2]),
    ],
)
def test_q_lambda_of_an_episode_shorter_than_its_batch(make_task, make_batch, lam, terminated, expected):
    algorithm = VDN(gamma=0.9, lam=lam, hidden=(1,), norm="none", agent_id=False, last_action=False)
    policy = algorithm.make_policy(make_task(1, 1, 1))
    for name, parameter in policy.named_parameters():  # The value is now the observation.
        parameter.data.fill_(name.endswith("weight"))
    batch = make_batch(policy.task, [3, 5])
    batch["obs"][1:4, 0, 0, 0] = torch.tensor([1.0, 3, 4])
    batch["reward"][:3, 0, 0] = torch.tensor([1.0, 0, 2])
    batch["terminated"][2, 0] = terminated
    _, target = results(algorithm.make_learner(policy).update(batch))
    assert target[0:6:2] == pytest.approx(expected)  # Rows are in time order, so the episodes alternate.


def test_objectives_are_weighted_even_when_agents_copies_and_objectives_are_equally_many(
    make_task, make_batch
):
    algorithm = IQL(gamma=0.0, weights=(1.0, 0.25))
    policy = algorithm.make_policy(make_task(2, n_objectives=2))
    batch = make_batch(policy.task, [1, 1])
    batch["reward"][0] = torch.tensor([[1.0, 8.0], [10.0, -4.0]])
    assert algorithm.make_learner(policy).update(batch).details["target"].tolist() == [[3, 3], [9, 9]]


def test_normalised_rewards_are_divided_by_their_root_mean_square(task, make_batch):
    algorithm = VDN(gamma=0.0, normalise_reward=True)
    batch = make_batch(task, [1, 1])
    batch["reward"][0] = torch.tensor([[1.0], [7.0]])  # sqrt((1 + 49) / 2) = 5
    _, target = results(algorithm.make_learner(algorithm.make_policy(task)).update(batch))
    assert target == pytest.approx([0.2, 1.4])


@pytest.mark.parametrize("kind", [VDN, MAPPO])
def test_rare_rewards_keep_their_ratio_when_normalised(kind, task, make_batch):
    algorithm = kind(gamma=0.0, normalise_reward=True, hidden=(2,))
    batch = make_batch(task, [1] * 5000) | {"log_prob": torch.zeros(1, 5000, task.n_agents)}
    batch["reward"][:] = 0
    batch["reward"][0, :2, 0] = torch.tensor([1.0, 5])
    target = algorithm.make_learner(algorithm.make_policy(task)).update(batch).details["target"]
    scale = (26 / 5000) ** 0.5  # Both rewards are more than 10 times this.
    assert target[:2, 0].tolist() == pytest.approx([1 / scale, 5 / scale], rel=1e-3)


def test_a_return_that_never_varies_is_not_blown_up(task, make_batch):
    algorithm = MAPPO(gamma=0.0, normalise_reward=True, hidden=(2,))
    batch = make_batch(task, [1] * 4) | {"log_prob": torch.zeros(1, 4, task.n_agents)}
    batch["reward"][:] = 3
    target = algorithm.make_learner(algorithm.make_policy(task)).update(batch).details["target"]
    assert target.flatten().tolist() == pytest.approx([10] * 4)


def test_the_whole_network_is_copied_to_the_target_on_schedule(method, task, make_batch):
    algorithm = method(encoder="gru", target_every=2)
    policy = algorithm.make_policy(task)
    learner, batch = algorithm.make_learner(policy), make_batch(task, [3, 2])
    for _ in range(2):
        old = copy.deepcopy(policy.state_dict())
        learner.update(batch)
        assert_close(learner.state_dict()["target"], old, rtol=0, atol=0)
        learner.update(batch)
        assert_close(learner.state_dict()["target"], policy.state_dict(), rtol=0, atol=0)
        assert not any(torch.equal(weight, old[name]) for name, weight in policy.named_parameters())


@pytest.mark.parametrize("schedule", [{"tau": 0.1}, {"target_every": 1}])
def test_a_mixers_buffers_reach_the_target(schedule, task, make_batch, monkeypatch):
    mixer = VDNMixer()
    mixer.register_buffer("scale", torch.tensor(0.0))
    mixer.register_buffer("count", torch.tensor(0))
    monkeypatch.setattr(VDN, "make_mixer", lambda self, task: mixer)
    algorithm = VDN(**schedule)
    learner = algorithm.make_learner(algorithm.make_policy(task))
    mixer.scale, mixer.count = torch.tensor(7.0), torch.tensor(3)
    learner.update(make_batch(task, [2]))
    assert [buffer.item() for buffer in learner.target.value.mixer.buffers()] == [7, 3]
