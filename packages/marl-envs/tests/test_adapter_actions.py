"""Action spaces and masks of adapted environments."""

import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError

MASKED = spaces.Dict(observation=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(3))


def in_info(mask_a, mask_b=(1, 1, 1)):
    return {"infos": {"a": {"action_mask": mask_a}, "b": {"action_mask": mask_b}}}


def in_observation(mask_a, mask_b=(1, 1, 1)):
    masks = {"a": mask_a, "b": mask_b}
    return {"obs": {agent: {"observation": [0, 1], "action_mask": mask} for agent, mask in masks.items()}}


both_places = pytest.mark.parametrize(("place", "args"), [(in_info, {}), (in_observation, {"sees": MASKED})])


@both_places
@pytest.mark.parametrize("form", [list, tuple, np.bool_, np.int8, np.float32])
def test_every_mask_convention_gives_the_same_flags_from_reset_on(zoo, play, place, args, form):
    frames, _ = play(zoo(place(form([1, 0, 1])), place(form([0, 1, 0])), **args), 1)
    assert [frame["action_mask"][0, 0].tolist() for frame in frames] == [[1, 0, 1], [0, 1, 0]]
    assert frames[0]["action_mask"].dtype == bool
    assert frames[0]["action_mask"][0, 1].all()
    assert frames[0]["obs"].shape == (1, 2, 2)


def test_gymnasium_masks_are_read_from_info_for_a_lone_agent_and_a_team(gym):
    alone = gym({"info": {"action_mask": [0, 1, 1]}})
    team = gym({"info": {"action_mask": [[0, 1, 1], [1, 0, 0]]}}, team=2)
    assert alone.reset([0])["action_mask"].tolist() == [[[0, 1, 1]]]
    assert team.reset([0])["action_mask"].tolist() == [[[0, 1, 1], [1, 0, 0]]]


@both_places
@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1], r"has shape \(2,\)"),
        (1, r"has shape \(\)"),
        ([0, 2, 1], "holds 2"),
        ([0.5, 1, 1], "holds 0.5"),
        ([0, -np.inf, 0], "holds -inf"),
        ([1, np.nan, 1], "holds nan"),
        ("all", "is 'all'"),
    ],
)
def test_a_bad_mask_names_its_agent(zoo, place, args, mask, message):
    with pytest.raises(EnvError, match=f"action mask of agent 'b' {message}"):
        zoo(place([1, 1, 1], mask), **args)


def test_a_live_agent_without_a_legal_action_stops_play_with_its_name_and_step(zoo, play):
    env = zoo({}, {}, in_info([1, 1, 1], [0, 0, 0]))
    with pytest.raises(EnvError, match=r"step\(\) number 2 .*Agent 'b' must act, but its mask allows no"):
        play(env, 2)


@pytest.mark.parametrize(
    "ending", [{"agents": "b"}, {"agents": ""}, {"truncated": {"a": True, "b": True}}], ids=str
)
def test_an_empty_mask_of_a_leaver_or_a_last_frame_becomes_one_no_op(zoo, play, ending):
    frames, _ = play(zoo({}, in_info([0, 0, 0]) | ending), 1)
    assert frames[1]["action_mask"][0, 0].tolist() == [1, 0, 0]


def test_unequal_agents_are_padded_and_their_padding_is_never_legal(zoo, play):
    env = zoo(
        {"obs": {"a": np.ones(3), "b": np.ones(11)}},
        {"obs": {"a": np.ones(3), "b": np.ones(11)}, "infos": {"a": {"action_mask": [0, 1, 1]}}},
        sees={"a": spaces.Box(0, 1, (3,)), "b": spaces.Box(0, 1, (11,))},
        does={"a": spaces.Discrete(3), "b": spaces.Discrete(5)},
    )
    frames, _ = play(env, 1, [2, 4])
    assert all(frame["obs"][0].tolist() == [[1] * 3 + [0] * 8, [1] * 11] for frame in frames)
    assert frames[0]["action_mask"][0].tolist() == [[1, 1, 1, 0, 0], [1] * 5]
    assert frames[1]["action_mask"][0].tolist() == [[0, 1, 1, 0, 0], [1] * 5]
    with pytest.raises(ValueError, match="Action 3 is padding"):
        env.step(np.array([[3, 0]]))
    assert env.raw[0].received == [{"a": 2, "b": 4}]


def test_an_action_offset_is_applied_at_the_boundary(zoo, gym, play):
    does = spaces.Discrete(3, start=-1)
    for env, actions, expected in [
        (zoo(does=does), [0, 2], {"a": -1, "b": 1}),
        (gym(does=does, team=2), [0, 2], (-1, 1)),
        (gym(does=does), [1], 0),
    ]:
        play(env, 1, actions)
        assert env.raw[0].received == [expected]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.MultiDiscrete([2, 3]), [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]),
        (spaces.MultiDiscrete([2, 2], start=[-1, 5]), [[-1, 5], [-1, 6], [0, 5], [0, 6]]),
        (spaces.MultiDiscrete([[2], [1]]), [[[0], [0]], [[1], [0]]]),
        (spaces.MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
    ],
)
def test_compound_actions_are_numbered_with_the_last_entry_fastest(gym, space, expected):
    env = gym(does=space)
    env.reset([0])
    for action in range(env.spec.n_actions):
        env.step(np.array([[action]]))
    assert [action.tolist() for action in env.raw[0].received] == expected
    assert all(space.contains(action) for action in env.raw[0].received)


@pytest.mark.parametrize("mask", [([0, 1], [1, 0, 1]), [0, 0, 0, 1, 0, 1]])
def test_a_compound_mask_is_given_per_entry_or_per_combination(gym, mask):
    env = gym({"info": {"action_mask": mask}}, does=spaces.MultiDiscrete([2, 3]))
    assert env.reset([0])["action_mask"].tolist() == [[[0, 0, 0, 1, 0, 1]]]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(-np.inf, 1, (2,)), "holds Box.*unbounded.*env.action_limit"),
        (spaces.Dict(aim=spaces.Box(-3e38, 3e38)), "holds Box.*unbounded"),
        (spaces.Tuple([spaces.Text(3)]), "holds Text.*not supported"),
        (spaces.Dict(), "nothing to choose"),
        (spaces.Discrete(5000), "5,000 actions in one choice, above the limit of 4,096"),
        (spaces.Box(0, 1, (100, 100)), "10,000 entries.*limits are 4,096"),
        (spaces.MultiDiscrete([4000] * 20), "80,000 options"),
    ],
)
def test_an_unusable_action_space_is_refused_at_the_start_by_agent(zoo, space, message):
    with pytest.raises(EnvError, match=f"action space of agent 'b' .*{message}"):
        zoo(does={"a": spaces.Discrete(2), "b": space})
