"""Observations and states of adapted environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from marl_envs import EnvCrash, EnvError

PAIR = spaces.Box(-9, 9, (2,))
PICTURE = np.arange(3 * 7 * 8, dtype=np.uint8).reshape(3, 7, 8)


def image_space(shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (spaces.Discrete(4), 2, [0, 0, 1, 0]),
        (spaces.Discrete(3, start=-1), -1, [1, 0, 0]),
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), [6, 0], [0, 1, 0, 1, 0]),
        (spaces.MultiBinary([2, 2]), [[1, 0], [1, 1]], [1, 0, 1, 1]),
        (spaces.Box(0, 9, ()), 2.5, [2.5]),
        (spaces.Box(0, 9, (2, 2)), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        (spaces.Box(0, 255, (2,), np.uint8), np.uint8([200, 3]), [200, 3]),
        (spaces.Box(0, 10**5, (1,), np.int64), [70_000], [70_000]),
        (spaces.Tuple([spaces.Discrete(2), PAIR]), (1, [0.5, -3]), [0, 1, 0.5, -3]),
        (
            spaces.Dict([("z", PAIR), ("a", spaces.Tuple([spaces.Dict(k=spaces.Discrete(2))]))]),
            {"z": [7, 8], "a": ({"k": 0},)},
            [1, 0, 7, 8],
        ),
    ],
)
def test_a_structured_observation_becomes_one_vector_in_a_fixed_order(gym, play, space, value, expected):
    frames, _ = play(gym({"obs": value}, sees=space), 1)
    assert [frame["obs"].tolist() for frame in frames] == [[[expected]]] * 2


def test_the_outermost_wrapper_s_space_is_the_one_encoded(gym):
    def wrap(env):
        return gymnasium.wrappers.TransformObservation(env, lambda obs: 2, spaces.Discrete(3))

    assert gym(wrap=wrap).reset([0])["obs"].tolist() == [[[0, 0, 1]]]


def test_observations_that_fit_a_byte_stay_bytes(gym):
    assert gym({"obs": 1}, sees=spaces.Discrete(3)).reset([0])["obs"].dtype == np.int8
    assert gym().reset([0])["obs"].dtype == np.float32


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "holds a Text"),
        (spaces.Dict(seen=spaces.Sequence(PAIR)), "holds a Sequence"),
        (spaces.Graph(PAIR, None), "holds a Graph"),
        (spaces.Discrete(10**7), "encodes to 10,000,000 numbers"),
    ],
)
def test_a_variable_or_huge_space_is_refused_by_name(zoo, space, message):
    with pytest.raises(EnvError, match=f"observation space of agent 'b' {message}"):
        zoo(sees={"a": PAIR, "b": space})


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (PAIR, [1], r"expected shape \(2,\), found shape \(1,\)"),
        (PAIR, 1.0, r"expected shape \(2,\), found shape \(\)"),
        (PAIR, [[1, 2]], r"found shape \(1, 2\)"),
        (PAIR, [[1], [1, 2]], "rows of unequal length"),
        (PAIR, None, "expected numbers, found NoneType"),
        (spaces.Discrete(3, start=-1), 2, r"from \[-1\] to \[1\], found 2"),
        (spaces.Discrete(3), -1, "found -1"),
        (spaces.Discrete(3), 0.5, "found 0.5"),
        (spaces.Box(0, 1, (1,), np.int8), [300], "fit a byte, found 300"),
        (image_space((3, 7, 8)), np.full((3, 7, 8), 0.5), "fit a byte, found 0.5"),
        (spaces.Dict(x=PAIR), {"y": [1, 2]}, r"at \['x'\]: expected a value"),
    ],
)
def test_an_observation_that_does_not_match_its_space_is_never_coerced(zoo, space, value, message):
    with pytest.raises(EnvError, match=rf"In reset\(\).*observation of agent 'a' does not match.*{message}"):
        zoo({"obs": {"a": value}}, agents="a", sees=space)


@pytest.mark.parametrize(
    ("value", "layout", "expected"),
    [
        (PICTURE, "auto", PICTURE),
        (PICTURE.transpose(1, 2, 0), "auto", PICTURE),
        (PICTURE.transpose(2, 0, 1), "first", PICTURE.transpose(2, 0, 1)),
        (PICTURE, "last", PICTURE.transpose(2, 0, 1)),
        (np.eye(16, 20, dtype=np.uint8), "auto", np.eye(16, 20)[None]),
    ],
)
def test_images_come_channels_first_as_unscaled_bytes(gym, value, layout, expected):
    env = gym({"obs": value}, sees=image_space(value.shape), settings={"image_layout": layout})
    image = env.reset([0])["obs.image"]
    assert env.spec.obs_shapes["obs.image"] == expected.shape
    assert image.dtype == np.uint8
    assert_array_equal(image[0, 0], expected)


def test_named_images_are_split_from_the_vector_and_padded_between_agents(zoo):
    small = PICTURE[:2, :5, :6]
    frame = zoo(
        {"obs": {"a": {"camera": PICTURE, "speed": [1, 2]}, "b": {"camera": small}}},
        sees={
            "a": spaces.Dict(camera=image_space(PICTURE.shape), speed=PAIR),
            "b": spaces.Dict(camera=image_space(small.shape)),
        },
    ).reset([0])
    assert frame["obs"].tolist() == [[[1, 2], [0, 0]]]
    assert_array_equal(frame["obs.camera"][0], [PICTURE, np.pad(small, [(0, 1), (0, 2), (0, 2)])])


def test_a_joined_state_holds_images_thinned_and_scaled_once(gym):
    env = gym({"obs": np.full((64, 64, 3), 51, np.uint8)}, sees=image_space((64, 64, 3)))
    assert_allclose(env.reset([0])["state"][0], [0] + [51 / 255] * (3 * 16 * 16), rtol=1e-6)


@pytest.mark.parametrize("attributes", [{}, {"state": np.zeros(5)}], ids=["no method", "not a method"])
def test_without_a_state_method_the_observations_are_joined(zoo, attributes):
    env = zoo({"obs": {"b": [3, 4], "a": [1, 2]}}, **attributes)
    assert (env.spec.has_state, env.spec.state_size) == (False, 4)
    assert env.reset([0])["state"].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("value", "space", "expected"),
    [
        (np.array([[1, 2], [3, 4]]), None, [1, 2, 3, 4]),
        ([1, 2.5], None, [1, 2.5]),
        ({"z": 1.0, "a": (np.array([2, 3]), [4])}, None, [2, 3, 4, 1]),
        ({"z": [5, 6], "a": 1}, spaces.Dict(z=PAIR, a=spaces.Discrete(2)), [0, 1, 5, 6]),
    ],
)
def test_an_own_state_is_flattened_with_or_without_a_space(zoo, value, space, expected):
    env = zoo(state=lambda: value, state_space=space)
    assert (env.spec.has_state, env.spec.state_size) == (True, len(expected))
    assert env.reset([0])["state"].tolist() == [expected]


def test_an_error_in_state_is_not_hidden_unless_state_is_switched_off(zoo):
    with pytest.raises(EnvCrash, match=r"(?s)state\(\) raised.*AttributeError.*nowhere"):
        zoo(state=lambda: np.nowhere)
    assert not zoo(state=lambda: np.nowhere, settings={"own_state": False}).spec.has_state


def test_a_state_that_does_not_match_its_space_is_refused(zoo):
    with pytest.raises(EnvError, match=r"state\(\) does not match.*found shape \(3,\)"):
        zoo(state=lambda: np.zeros(3), state_space=PAIR)


@pytest.mark.parametrize("number", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize(
    "source", ["observation of agent 'b'", "reward of agent 'b'", r"result of state\(\)"]
)
def test_a_non_finite_number_stops_play_and_names_its_source(zoo, play, source, number):
    state = np.zeros(2)

    def poison(env):
        if "state" in source:
            state[1] = number
            return {}
        if "reward" in source:
            return {"rewards": {"a": 0, "b": number}}
        return {"obs": {"a": [0, 0], "b": [0, number]}}

    env = zoo({}, {}, poison, state=lambda: state, settings={"first_copy": 6})
    with pytest.raises(EnvError, match=rf"step\(\) number 2 of environment copy 6.*{source} holds .* finite"):
        play(env, 2)


def test_arrays_that_the_environment_reuses_are_copied_on_receipt(zoo, play):
    vector, image, mask, reward = np.zeros(2, np.float32), PICTURE.copy(), np.ones(3, bool), np.zeros(2)

    def overwrite(env):
        vector[:], image[:], reward[:], mask[:] = env.time, env.time, env.time, np.arange(3) == env.time
        return {"obs": {"a": {"v": vector, "i": image, "action_mask": mask}}, "rewards": {"a": reward}}

    sees = spaces.Dict(v=PAIR, i=image_space(image.shape), action_mask=spaces.MultiBinary(3))
    frames, outcomes = play(zoo(overwrite, agents="a", sees=sees, state=lambda: vector), 2)
    for key in ("obs", "obs.i", "state"):
        assert [frame[key].max() for frame in frames] == [0, 1, 2]
    assert [frame["action_mask"].argmax() for frame in frames] == [0, 1, 2]
    assert [outcome.reward.max() for outcome in outcomes] == [1, 2]
    assert [outcome.extras["agent_reward"].max() for outcome in outcomes] == [1, 2]
