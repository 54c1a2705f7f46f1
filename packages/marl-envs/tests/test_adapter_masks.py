"""Masks where other libraries want them, and warnings about those that are not used."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError, TeamLayout, make_env


class Lone(gymnasium.Env):
    """Keywords become attributes. `info` is returned by every call."""

    def __init__(self, does=None, sees=None, shows=0, info=None, **attributes):
        self.action_space, self.observation_space = does or spaces.Discrete(3), sees or spaces.Discrete(1)
        self.shows, self.info, self.time = shows, info or {}, 0
        vars(self).update(attributes)

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.shows, self.info

    def step(self, action):
        self.time += 1
        return self.shows, 0.0, self.time == 3, False, self.info


class Maskable(Lone):
    def action_masks(self):
        return np.arange(3) == self.time  # After the last step it allows nothing.


def masks_of(build, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return make_env(build, **settings).reset([0])["action_mask"][0].astype(int).tolist()


def test_action_masks_is_asked_at_every_step_through_wrappers():
    env = make_env(lambda: gymnasium.wrappers.TimeLimit(gymnasium.Wrapper(Maskable()), 9))
    frames = [env.reset([0]), *(env.step([[action]]).frame for action in range(2))]
    assert [frame["action_mask"][0, 0].tolist() for frame in frames] == np.eye(3, dtype=bool).tolist()
    assert env.step([[2]]).terminated[0]
    assert TeamLayout.from_dict(env.layout.to_dict()).mask_name == "action_masks"


@pytest.mark.parametrize("key", ["action_masks", "avail_actions", "available_actions"])
def test_other_names_in_the_info_or_the_observation_are_masks(key):
    assert masks_of(lambda: Lone(info={key: [0, 1, 1]})) == [[0, 1, 1]]
    sees = spaces.Dict({key: spaces.MultiBinary(3)})
    assert masks_of(lambda: Lone(sees=sees, shows={key: np.array([0, 1, 1])})) == [[0, 1, 1]]


def test_a_pymarl_team_gives_padded_masks_and_its_state():
    def team():
        return Lone(
            spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
            spaces.Tuple([spaces.Discrete(1)] * 2),
            (0, 0),
            get_avail_actions=lambda: [[0, 1, 0], [1, 0, 1]],
            get_state=lambda: np.array([4.0, 5.0]),
        )

    assert masks_of(team) == [[0, 1, 0], [1, 0, 1]]
    assert make_env(team).reset([0])["state"].tolist() == [[4, 5]]


@pytest.mark.parametrize(
    "source",
    [
        {"action_masks": lambda: {"a": [1, 0, 0], "b": [0, 0, 1]}},
        {"action_mask": lambda agent: [agent == "a", 0, agent == "b"]},
        {"get_avail_agent_actions": lambda slot: [slot == 0, 0, slot == 1]},
    ],
)
def test_a_pettingzoo_team_may_be_asked_at_once_or_by_agent(zoo, source):
    assert zoo(**source).reset([0])["action_mask"][0].astype(int).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("mask", [[1, 0, 0, 0, 1, 0], np.eye(3)[:2], ([1, 0, 0], [0, 1, 0])])
def test_per_entry_masks_may_be_joined_or_rows(mask):
    legal = masks_of(lambda: Lone(spaces.MultiDiscrete([3, 3]), info={"action_mask": mask}))
    assert np.flatnonzero(legal).tolist() == [1]


def test_an_ambiguous_mask_keeps_its_released_reading_with_a_warning():
    with pytest.warns(UserWarning, match="4 values is ambiguous.*tuple"):
        env = make_env(lambda: Lone(spaces.MultiDiscrete([2, 2]), info={"action_mask": [1, 0, 0, 1]}))
        assert env.reset([0])["action_mask"][0, 0].tolist() == [True, False, False, True]
    # MaskablePPO's method always joins the entries.
    assert masks_of(lambda: Lone(spaces.MultiDiscrete([2, 2]), action_masks=lambda: [1, 0, 0, 1])) == [
        [0, 1, 0, 0]
    ]


def test_a_wrong_length_names_every_form_that_works():
    with pytest.raises(EnvError, match=r"each of 9 actions.*tuple.*joined into 6"):
        make_env(lambda: Lone(spaces.MultiDiscrete([3, 3]), info={"action_mask": [1] * 5}))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"info": {"legal_actions": [0, 2]}}, "'legal_actions'"),
        ({"info": {"mask": [1, 0, 1]}}, "'mask'"),
        ({"info": {"game": {"action_mask": [1, 0, 1]}}}, "'action_mask'"),
        ({"info": {"avail_actions": [0, 2]}}, "'avail_actions'.*each of 3 actions"),
        ({"valid_action_mask": lambda: [1, 0, 1]}, "valid_action_mask"),
        ({"action_masks": lambda: 1 / 0}, "action_masks.*ZeroDivisionError"),
    ],
)
def test_what_looks_like_a_mask_and_is_not_used_is_named(arguments, named):
    with pytest.warns(UserWarning, match=f"{named}.*info\\['action_mask'\\]"):
        assert make_env(lambda: Lone(**arguments)).reset([0])["action_mask"].all()


def test_a_mask_of_something_else_gets_no_warning():
    assert masks_of(lambda: Lone(info={"mask": np.ones((8, 8)), "illegal_moves": 0})) == [[1, 1, 1]]
