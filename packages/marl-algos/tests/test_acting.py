import pytest
import torch
from torch.testing import assert_close

from marl_algos import DCG, DCGS, IQL, VDN


def test_the_best_legal_action_is_taken_when_agents_have_unequal_action_counts(
    method, make_task, make_frame, set_values
):
    policy = method().make_policy(make_task(2, 5))
    set_values(policy, [0, 2, 1, 9, 3])
    frame = make_frame(policy.task, 500)
    frame["action_mask"][:, 0, 3:] = False
    assert policy.act(frame).actions.unique(dim=0).tolist() == [[1, 3]]
    explored = policy.act(frame, explore_at=0).actions
    assert [column.unique().tolist() for column in explored.T] == [[0, 1, 2], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize(("step", "epsilon"), [(None, 0), (0, 0.8), (50, 0.5), (900, 0.2)])
def test_each_agent_explores_on_its_own_coin_at_the_scheduled_rate(
    step, epsilon, make_task, make_frame, set_values
):
    algorithm = VDN(hidden=(8,), epsilon_start=0.8, epsilon_end=0.2, epsilon_steps=100)
    policy = algorithm.make_policy(make_task(2, 4))
    set_values(policy, [1, 0, 0, 0])
    strayed = policy.act(make_frame(policy.task, 10_000), explore_at=step).actions != 0
    chance = epsilon * 3 / 4
    assert strayed.float().mean().item() == pytest.approx(chance, abs=0.015)
    assert strayed.all(1).float().mean().item() == pytest.approx(chance**2, abs=0.015)


def test_a_seed_and_a_generator_decide_everything_and_leave_the_global_stream_alone(task, make_frame):
    frame, before = make_frame(task, 50), torch.get_rng_state()

    def run(policy_seed, draw_seed):
        policy = DCG(graph=2, epsilon_start=0.5).make_policy(task, seed=policy_seed)
        return policy.act(frame, explore_at=0, generator=torch.Generator().manual_seed(draw_seed)).actions

    assert torch.equal(run(0, 0), run(0, 0))
    assert not torch.equal(run(0, 0), run(1, 0))
    assert not torch.equal(run(0, 0), run(0, 1))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("encoder", ["gru", "lstm"])
def test_a_new_episode_clears_memory_and_last_action_in_that_environment_alone(encoder, task, make_frame):
    policy = VDN(encoder=encoder, hidden=(8,)).make_policy(task)
    earlier, frame = policy.act(make_frame(task, 2)), make_frame(task, 2)
    fresh = policy.act(frame)
    frame["first"][1] = False
    mixed = policy.act(frame, earlier.memory)
    assert_close(mixed.memory["hidden"][0], fresh.memory["hidden"][0])
    assert not torch.allclose(mixed.memory["hidden"][1], fresh.memory["hidden"][1], atol=1e-3)
    assert mixed.stored["last_action"].tolist() == [[-1, -1, -1], earlier.actions[1].tolist()]
    assert not mixed.memory["hidden"].requires_grad


@pytest.mark.parametrize("last_action", [True, False])
def test_the_previous_action_is_a_one_hot_input_that_starts_as_zeros(last_action, make_task):
    policy = IQL(last_action=last_action).make_policy(make_task(2, 3, 1))
    inputs = policy.encoder.inputs({"obs": torch.tensor([[7], [8]]), "last_action": torch.tensor([-1, 2])})
    assert inputs.tolist() == ([[7, 0, 0, 0], [8, 0, 0, 1]] if last_action else [[7], [8]])


@pytest.mark.parametrize(
    ("one", "other"),
    [(DCG(graph="empty"), VDN()), (DCG(graph=()), IQL()), (DCG(rounds=0), VDN()), (DCGS(), DCG())],
    ids=["no-edges", "no-listed-edges", "no-rounds", "state-bias"],
)
def test_methods_that_must_agree_choose_alike_from_equal_weights(one, other, task, make_frame):
    frame = make_frame(task, 200)
    frame["action_mask"][..., 1:] = torch.rand(200, 3, 3) < 0.7
    # The encoder and the heads are built first, so one seed gives them the same weights.
    actions = one.make_policy(task, seed=0).act(frame).actions
    assert torch.equal(actions, other.make_policy(task, seed=0).act(frame).actions)
    assert len(actions.unique(dim=0)) > 5


@pytest.mark.parametrize(("method", "listens"), [(DCG, True), (VDN, False)])
@pytest.mark.parametrize("present", [True, False])
def test_only_dcg_responds_to_what_a_present_neighbour_sees(method, listens, present, task, make_frame):
    policy, frame = method().make_policy(task), make_frame(task, 200)
    frame["alive"][:, 2] = present
    before = policy.act(frame).actions
    frame["obs"][:, 2] *= -10
    assert (policy.act(frame).actions != before)[:, :2].any() == (listens and present)


def test_an_empty_mask_is_a_no_op_for_an_absent_agent_and_an_error_for_a_live_one(method, task, make_frame):
    policy, frame = method().make_policy(task), make_frame(task, 2)
    frame["action_mask"][1, 2] = False
    with pytest.raises(ValueError, match="Agent 2 in row 1 must act"):
        policy.act(frame)
    frame["alive"][1, 2] = False
    assert policy.act(frame, explore_at=0).actions[1, 2] == 0


@pytest.mark.parametrize(
    ("sizes", "field"),
    [({"n_agents": 1}, "obs"), ({"obs_size": 9}, "obs"), ({"n_actions": 2}, "action_mask")],
)
def test_a_frame_of_another_task_is_refused(sizes, field, task, make_task, make_frame):
    with pytest.raises(ValueError, match=f"'{field}' is .* built for"):
        VDN().make_policy(task).act(make_frame(make_task(**sizes), 2))
