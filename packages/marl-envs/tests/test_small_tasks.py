"""The matrix games and the cue task."""

import itertools

import numpy as np
import pytest

from marl_envs import make_env, parallel_env


def joint_actions(n_actions):
    return np.array(list(itertools.product(range(n_actions), repeat=2)))


@pytest.mark.parametrize("bystander", [0, 1])
@pytest.mark.parametrize(
    ("choice", "stage", "payoffs"), [(0, [0, 1, 0], [7, 7, 7, 7]), (1, [0, 0, 1], [0, 1, 1, 8])]
)
def test_two_step_lets_agent_0_alone_pick_the_second_game(choice, stage, payoffs, bystander):
    env = make_env("two-step", 4)
    assert (env.reset(range(4))["obs"] == [1, 0, 0]).all()
    first = env.step(np.tile([choice, bystander], (4, 1)))
    assert not first.reward.any() and not first.done.any()
    assert (first.frame["obs"] == stage).all() and (first.frame["state"] == stage).all()
    second = env.step(joint_actions(2))
    assert second.reward[:, 0].tolist() == payoffs
    assert second.terminated.all() and not second.truncated.any()


@pytest.mark.parametrize(
    ("name", "payoffs"),
    [
        ("penalty", [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]),
        ("hard-penalty", [[8, -12, -12], [-12, 6, 0], [-12, 0, 6]]),
    ],
)
def test_a_penalty_game_pays_its_matrix_and_ends_after_one_step(name, payoffs):
    env = make_env(name, 9)
    assert env.reset(range(9))["action_mask"].all()
    outcome = env.step(joint_actions(3))
    assert outcome.reward.reshape(3, 3).tolist() == payoffs
    assert env.spec.best_return == 8
    assert outcome.terminated.all()


def test_mo_penalty_pays_a_matrix_for_each_objective():
    env = make_env("mo-penalty", 9)
    env.reset(range(9))
    outcome = env.step(joint_actions(3))
    assert outcome.reward.T.reshape(2, 3, 3).tolist() == [
        [[8, -12, -12], [-12, 0, 0], [-12, 0, 6]],
        [[0, -12, -12], [-12, 8, 0], [-12, 0, 6]],
    ]
    assert outcome.terminated.all()


def test_mo_penalty_s_front_is_its_diagonal_and_penalty_has_none():
    front = make_env("mo-penalty").known_front(0.5)
    assert front.returns.tolist() == [[0, 8], [6, 6], [8, 0]]
    assert (front.reference.tolist(), front.tolerance) == ([-1, -1], 1e-3)
    assert make_env("penalty").known_front(0.5) is None
    assert make_env("penalty").exact_returns(lambda frame, policy: np.zeros((1, 2), int), 1, 0.5) is None


def test_the_parallel_form_gives_each_agent_its_own_copy_of_a_vector_reward():
    env = parallel_env("mo-penalty")
    env.reset(seed=0)
    _, rewards, *_ = env.step({"agent_0": 1, "agent_1": 1})
    assert all(env.reward_space(agent).contains(reward) for agent, reward in rewards.items())
    rewards["agent_0"] += 1
    assert [reward.tolist() for reward in rewards.values()] == [[1, 9], [0, 8]]


def test_the_cue_shows_once_and_cannot_be_carried_in_actions(play):
    frames, outcomes = play(make_env("cue", 20, args={"agents": 2, "cues": 5, "delay": 3}), 4)
    assert (frames[0]["obs"][..., :5].sum(-1) == 1).all()
    assert not frames[1]["obs"].any() and not frames[2]["obs"].any()
    assert (frames[3]["obs"] == [0, 0, 0, 0, 0, 1]).all()
    assert all((frame["action_mask"] == [1, 0, 0, 0, 0]).all() for frame in frames[:3])
    assert frames[3]["action_mask"].all()
    assert (frames[3]["state"][:, :10] == frames[0]["obs"][..., :5].reshape(20, 10)).all()
    assert not any(outcome.reward.any() or outcome.done.any() for outcome in outcomes[:3])
    assert outcomes[3].terminated.all()


def test_the_cue_pays_the_share_of_agents_that_name_theirs(play):
    env = make_env("cue", 5, args={"agents": 4, "cues": 3})
    frames, _ = play(env, 4)
    wrong = np.arange(4) < np.arange(5)[:, None]  # Copy c has c wrong agents.
    answers = (frames[0]["obs"].argmax(-1) + wrong) % 3
    assert env.step(answers).reward[:, 0].tolist() == [1, 0.75, 0.5, 0.25, 0]


def test_cues_are_uniform_and_private():
    cues = make_env("cue", 800).reset(np.arange(800))["obs"].argmax(-1)
    pairs = np.bincount(4 * cues[:, 0] + cues[:, 1], minlength=16)
    assert pairs / 800 == pytest.approx([1 / 16] * 16, abs=0.03)
