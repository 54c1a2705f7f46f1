"""Who plays, what the team earns and how episodes end in adapted environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError


def over_time(frames, key):
    return [frame[key][0].tolist() for frame in frames]


def endings(outcomes):
    return [(outcome.terminated.item(), outcome.truncated.item()) for outcome in outcomes]


def test_a_leaver_keeps_its_slot_is_paid_once_and_gets_no_more_actions(zoo, play):
    env = zoo(
        {},
        {"agents": "ac", "rewards": {"a": 0, "b": 6, "c": 0}},
        {"rewards": {"a": 1, "c": 2}},
        agents="abc",
    )
    frames, outcomes = play(env, 2, [0, 1, 2])
    assert over_time(frames, "alive") == [[1, 1, 1], [1, 0, 1], [1, 0, 1]]
    assert over_time(frames[1:], "obs") == [[[1, 1], [0, 0], [1, 1]], [[2, 2], [0, 0], [2, 2]]]
    assert frames[1]["action_mask"][0, 1].tolist() == [1, 0, 0]
    assert [outcome.reward.item() for outcome in outcomes] == [6 / 3, 3 / 2]
    assert env.raw[0].received[1] == {"a": 0, "c": 2}
    assert endings(outcomes) == [(False, False)] * 2


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_an_agent_flagged_as_ended_leaves_even_if_it_is_still_listed(zoo, play, flag):
    frames, outcomes = play(zoo({}, {flag: {"a": True, "b": False}}), 1)
    assert frames[1]["alive"].tolist() == [[False, True]]
    assert endings(outcomes) == [(False, False)]


def test_slots_follow_names_whatever_the_order_of_the_keys(zoo, play):
    env = zoo({}, {"agents": "ba", "obs": {"b": [2, 2], "a": [1, 1]}, "rewards": {"b": 20, "a": 10}})
    frames, outcomes = play(env, 2, [1, 2])
    assert frames[2]["obs"].tolist() == [[[1, 1], [2, 2]]]
    assert outcomes[1].extras["agent_reward"].tolist() == [[[10], [20]]]
    assert env.raw[0].received[1] == {"a": 1, "b": 2}


def test_an_agent_that_joins_or_returns_acts_at_once_with_a_fresh_memory(zoo, play):
    env = zoo(*({"agents": playing} for playing in ["a", "ab", "ab", "a", "ab"]), agents="abc")
    frames, _ = play(env, 4)
    assert over_time(frames, "alive") == [[1, 0, 0], [1, 1, 0], [1, 1, 0], [1, 0, 0], [1, 1, 0]]
    assert over_time(frames, "first") == [[1, 1, 1], [0, 1, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0]]
    assert ["".join(actions) for actions in env.raw[0].received] == ["a", "ab", "ab", "a"]
    assert over_time(frames, "action_mask")[1] == [[1, 1, 1], [1, 1, 1], [1, 0, 0]]


def test_the_episode_goes_on_when_a_newcomer_replaces_the_last_agent(zoo, play):
    frames, outcomes = play(zoo({"agents": "a"}, {"agents": "b"}), 1)
    assert endings(outcomes) == [(False, False)]
    assert over_time(frames, "alive") == [[1, 0], [0, 1]]


def test_a_gymnasium_team_member_that_ends_stays_out_and_its_filler_reward_is_ignored(gym, play):
    env = gym({}, {"terminated": [True, False], "reward": [4, 2]}, {"reward": [0, 2]}, team=2)
    frames, outcomes = play(env, 2)
    assert over_time(frames, "alive") == [[1, 1], [0, 1], [0, 1]]
    assert [outcome.reward.item() for outcome in outcomes] == [3, 2]


@pytest.mark.parametrize(
    ("rewards", "mean", "total"),
    [({"a": 2, "b": 2, "c": 2}, 2, 6), ({"a": 3, "b": 0, "c": 0}, 1, 3), ({"a": 3}, 3, 3), ({}, 0, 0)],
)
def test_the_team_reward_is_the_mean_or_sum_over_those_who_were_given_one(zoo, play, rewards, mean, total):
    for settings, expected in [({}, mean), ({"team_reward": "sum"}, total)]:
        _, [outcome] = play(zoo({"rewards": rewards}, agents="abc", settings=settings), 1)
        assert outcome.reward.tolist() == [[expected]]


@pytest.mark.parametrize(("reward", "expected"), [([1, 2], 1.5), (np.array([1, 2]), 1.5), (3, 3)])
def test_a_gymnasium_team_takes_a_reward_each_or_one_for_all(gym, play, reward, expected):
    _, [outcome] = play(gym({"reward": reward}, team=2), 1)
    assert outcome.reward.tolist() == [[expected]]


@pytest.mark.parametrize("n", [1, 2])
def test_objectives_keep_their_own_axis_when_all_counts_are_equal(zoo, play, n):
    table = np.array([[1, 10], [3, 30]])[:n, :n]
    env = zoo({"rewards": dict(zip("ab", table, strict=False))}, agents="ab"[:n], copies=n)
    _, [outcome] = play(env, 1)
    assert env.spec.n_objectives == n
    assert outcome.reward.tolist() == {1: [[1]], 2: [[2, 20], [2, 20]]}[n]
    assert outcome.extras["agent_reward"].tolist() == [table.tolist()] * n


@pytest.mark.parametrize(("reward", "expected"), [([1, 10], [1, 10]), ([[1, 10], [3, 30]], [2, 20])])
def test_a_reward_space_under_wrappers_marks_a_flat_list_as_objectives(gym, play, reward, expected):
    env = gym({"reward": reward}, team=2, reward_space=spaces.Box(0, 99, (2,)), wrap=gymnasium.Wrapper)
    assert play(env, 1)[1][0].reward.tolist() == [expected]


def test_a_wrapper_that_scalarises_the_reward_outranks_the_reward_space(gym, play):
    env = gym(
        {"reward": np.array([1, 10])},
        reward_space=spaces.Box(0, 99, (2,)),
        wrap=lambda env: gymnasium.wrappers.TransformReward(env, np.sum),
    )
    assert play(env, 1)[1][0].reward.tolist() == [[11]]


def test_the_reward_space_gives_the_objectives_when_the_first_step_pays_nobody(zoo):
    assert zoo({"rewards": {}}, reward_space=lambda agent: spaces.Box(0, 1, (3,))).spec.n_objectives == 3


def test_rewards_of_the_wrong_length_are_refused(zoo, gym, play):
    with pytest.raises(EnvError, match="2 values, but reward_space has 3"):
        gym({"reward": [1, 2]}, reward_space=spaces.Box(0, 9, (3,)))
    with pytest.raises(EnvError, match="reward of agent 'a' has 1 values, not 2"):
        play(zoo({}, {"rewards": {"a": [1, 2]}}, {"rewards": {"a": 1}}), 2)


def test_irregular_info_is_ignored_and_fractions_survive_an_integer_first_reward(zoo, play):
    env = zoo(
        {"infos": {"a": {"log": []}, "b": None}},
        {"infos": {"a": {"log": [1], "note": "text"}, "common": 3}, "rewards": {"a": 1}},
        {"infos": {"b": {"final": object()}}, "rewards": {"a": 0.25}, "agents": ""},
    )
    frames, outcomes = play(env, 2)
    assert [outcome.reward.item() for outcome in outcomes] == [1, 0.25]
    assert all(frame.keys() == {"obs", "state", "action_mask", "alive", "first"} for frame in frames)
    assert all(tuple(outcome.extras) == env.spec.extras for outcome in outcomes)


@pytest.mark.parametrize(
    ("terminated", "truncated", "ending", "alive"),
    [
        ("ab", "", (True, False), [1, 1]),
        ("", "ab", (False, True), [1, 1]),
        ("ab", "ab", (True, False), [1, 1]),
        ("a", "b", (False, True), [0, 1]),
    ],
)
def test_the_team_is_truncated_only_if_someone_still_had_a_future(
    zoo, play, terminated, truncated, ending, alive
):
    flags = {"terminated": dict.fromkeys(terminated, True), "truncated": dict.fromkeys(truncated, np.True_)}
    frames, outcomes = play(zoo({}, {"agents": "", **flags}), 1)
    assert endings(outcomes) == [ending]
    assert frames[1]["alive"][0].tolist() == alive


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_the_true_last_frame_survives_the_next_reset(gym, play, flag):
    last = {"obs": [7, 8], "info": {"action_mask": [0, 1, 0]}, flag: True}
    env = gym({}, {}, last)
    frames, outcomes = play(env, 2)
    with pytest.raises(RuntimeError, match="Reset it first"):
        env.step(np.array([[1]]))
    env.reset([1])
    assert getattr(outcomes[1], flag).item()
    assert [frames[2][key].ravel().tolist() for key in ("obs", "state", "action_mask")] == [
        [7, 8],
        [7, 8],
        [0, 1, 0],
    ]


@pytest.mark.filterwarnings("error")
def test_max_steps_truncates_every_episode_but_termination_wins(zoo, play):
    endless = zoo(settings={"max_steps": 2})
    for _ in range(2):
        frames, outcomes = play(endless, 2)
        assert endings(outcomes) == [(False, False), (False, True)]
        assert frames[2]["obs"].tolist() == [[[2, 2], [2, 2]]]
    _, outcomes = play(zoo({}, {}, {"agents": ""}, settings={"max_steps": 2}), 2)
    assert endings(outcomes)[1] == (True, False)


def test_an_endless_episode_is_cut_at_1000_steps_with_a_warning(gym, play):
    env = gym()
    with pytest.warns(UserWarning, match="default limit of 1000 steps"):
        _, outcomes = play(env, 1000)
    assert env.spec.max_steps == 1000
    assert endings(outcomes[-2:]) == [(False, False), (False, True)]


def test_a_declared_limit_replaces_the_default_one(zoo, gym):
    assert zoo(max_cycles=5000).spec.max_steps == 5001
    assert gym(spec=gymnasium.envs.registration.EnvSpec("A-v0", max_episode_steps=70)).spec.max_steps == 70
    assert gym(wrap=lambda env: gymnasium.wrappers.TimeLimit(env, 5000)).spec.max_steps == 5000


def test_only_the_chosen_copies_are_reset_and_stepped(zoo, play):
    env = zoo(copies=3)
    play(env, 2)
    env.reset([0], np.array([1]))
    outcome = env.step(np.zeros((2, 2), int), np.array([1, 2]))
    assert outcome.frame["obs"][:, 0, 0].tolist() == [1, 3]
    assert [(raw.time, raw.seed) for raw in env.raw] == [(2, 0), (1, 0), (3, 2)]
    assert all(type(raw.seed) is int for raw in env.raw)
