"""Keeping, dropping, resizing and stacking what the agents see."""

import json

import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError, TeamLayout, View, make_env

NESTED = spaces.Dict(
    a=spaces.Box(0, 9, (1,)), b=spaces.Dict(c=spaces.Box(0, 9, (1,)), d=spaces.Box(0, 9, (1,)))
)
VALUES = {"a": [1], "b": {"c": [2], "d": [3]}}


@pytest.fixture
def shown(zoo):
    def first_frame(space, value, **view):
        env = zoo({"obs": {"a": value}}, agents="a", sees=space, settings={"view": View(**view)})
        assert TeamLayout.from_dict(json.loads(json.dumps(env.layout.to_dict()))) == env.layout
        frame = env.reset([0])
        assert {name: frame[name].shape[2:] for name in env.spec.obs_shapes} == env.spec.obs_shapes
        return {name: array[0, 0] for name, array in frame.items()}

    return first_frame


def picture(shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("view", "expected"),
    [({"keep": ["b"]}, [2, 3]), ({"drop": ["b.c"]}, [1, 3]), ({"keep": ["b"], "drop": ["b.d"]}, [2])],
)
def test_keys_are_kept_and_dropped(shown, view, expected):
    assert shown(NESTED, VALUES, **view)["obs"].tolist() == expected


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"keep": ["b.cc"]}, "keep names 'b.cc'.*Did you mean 'b.c'"),
        ({"drop": ["a", "b"]}, "leave nothing"),
        ({"keep": "a"}, "must be a list"),
        ({"grey": True}, "grey is for byte images"),
        ({"resize": [8]}, "a height and a width"),
        ({"stack": 65}, "from 1 to 64"),
    ],
)
def test_a_view_that_does_not_fit_is_refused(shown, view, message):
    with pytest.raises(EnvError, match=message):
        shown(NESTED, VALUES, **view)


def test_a_built_in_task_refuses_a_view_that_it_would_ignore():
    with pytest.raises(EnvError, match="not for two-step"):
        make_env("two-step", view=View(stack=2))


def test_a_key_that_cannot_be_encoded_is_left_out_with_a_note(shown):
    space, value = (
        spaces.Dict(place=spaces.Discrete(2), mission=spaces.Text(9)),
        {"place": 1, "mission": "go"},
    )
    with pytest.warns(UserWarning, match="'mission' is left out"):
        assert shown(space, value)["obs"].tolist() == [0, 1]
    with pytest.raises(EnvError, match="holds a Text"):
        shown(space, value, keep=["place", "mission"])


def test_codes_are_read_as_numbers(shown):
    grid = np.arange(12, dtype=np.uint8).reshape(2, 2, 3) * 20
    frame = shown(picture(grid.shape), grid, codes=["image"])
    assert "obs.image" not in frame and frame["obs"].tolist() == grid.ravel().tolist()


@pytest.mark.parametrize("is_first", [False, True])
def test_stacked_colour_frames_become_one_image(shown, is_first):
    frames = np.random.default_rng(0).integers(256, size=(2, 3, 6, 5), dtype=np.uint8)
    value = frames if is_first else frames.transpose(0, 2, 3, 1)
    assert (
        shown(picture(value.shape), value, stacked_images=True)["obs.image"] == frames.reshape(6, 6, 5)
    ).all()
    assert shown(picture(value.shape), value)["obs"].shape == (180,)


def test_resizing_averages_areas_and_grey_weighs_the_colours(shown):
    image = np.zeros((4, 8, 3), np.uint8)
    image[:, 0, 0], image[:, 4:, 1] = 200, 100
    small = shown(picture(image.shape), image, resize=[1, 2])["obs.image"]
    assert small.tolist() == [[[50, 0]], [[0, 100]], [[0, 0]]]
    assert shown(picture(image.shape), image, resize=[1, 2], grey=True)["obs.image"].tolist() == [[[15, 59]]]


def test_a_stack_starts_anew_for_each_episode_and_each_agent_that_joins(zoo):
    env = zoo({"agents": "a"}, {"agents": "a"}, {"agents": "ab"}, settings={"view": View(stack=3)})
    for _ in range(2):
        frames = [env.reset([0]), *(env.step([[0, 0]]).frame for _ in range(3))]
        assert [frame["obs"][0, :, ::2].tolist() for frame in frames] == [
            [[0, 0, 0], [0, 0, 0]],
            [[0, 0, 1], [0, 0, 0]],
            [[0, 1, 2], [2, 2, 2]],
            [[1, 2, 3], [2, 2, 3]],
        ]
