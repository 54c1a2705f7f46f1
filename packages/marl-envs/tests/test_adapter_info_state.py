"""A Gymnasium environment without state() may put its state in the info."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from marl_envs import EnvError

ASKED = {"extras": ["state"]}


def showing(*states):
    return [{"info": {"state": state}} for state in states]


@pytest.mark.parametrize("size", [{"state_space": spaces.Discrete(3)}, {"n_states": 3}])
def test_an_index_becomes_one_hot(gym, play, size):
    env = gym(*showing(2, 0), settings=ASKED, **size)
    assert (env.spec.has_state, env.spec.state_size) == (True, 3)
    assert_equal([frame["state"][0] for frame in play(env, 1)[0]], [[0, 0, 1], [1, 0, 0]])


def test_a_vector_is_passed_on_and_may_be_missing_after_a_termination(gym, play):
    env = gym(*showing([1, 2, 3], np.array([4, 5, 6.5])), {"terminated": True}, settings=ASKED)
    assert_equal([frame["state"][0] for frame in play(env, 2)[0]], [[1, 2, 3], [4, 5, 6.5], [0, 0, 0]])


def test_the_state_method_wins(gym):
    env = gym(*showing([1, 2, 3]), settings=ASKED, state=lambda: np.array([7.0]))
    assert_equal(env.reset([0])["state"], [[7]])


@pytest.mark.parametrize(
    ("state", "settings"), [([1, 2, 3], {}), ([1, 2, 3], ASKED | {"own_state": False}), ("playing", ASKED)]
)
def test_a_state_that_is_unwanted_or_not_numbers_is_left_alone(gym, state, settings):
    spec = gym(*showing(state), settings=settings).spec
    assert (spec.has_state, spec.state_size) == (False, 2)


def test_an_index_of_unknown_range_is_left_out_with_a_warning(gym):
    with pytest.warns(UserWarning, match="n_states"):
        assert not gym(*showing(1), settings=ASKED).spec.has_state


@pytest.mark.parametrize(("later", "message"), [(3, r"info\['state'\] does not match"), (None, "no 'state'")])
def test_a_state_that_strays_or_vanishes_is_an_error(gym, later, message):
    with pytest.raises(EnvError, match=message):
        gym(*showing(0, later), settings=ASKED, n_states=3)
