"""A `state()` that fails once the episode is over, as that of MOMAland's beach does."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

from marl_envs import EnvCrash, EnvError, check_env, make_env

ENDS = {"agents": ""}
IS_CUT = {"agents": "", "terminated": {}, "truncated": {"a": True, "b": True}}
FAILURES = {
    "raises": (lambda: [][0], "IndexError"),
    "shrinks": (lambda: np.zeros(0), r"found shape \(0,\)"),
    "is NaN": (lambda: np.full(3, np.nan), "must be finite"),
}
each_failure = pytest.mark.parametrize(("fail", "message"), FAILURES.values(), ids=FAILURES)


def failing_at(time, fail):
    """Return a wrapper that gives the state [10 + t] * 3 at every other time t."""

    def wrap(raw):
        raw.state = lambda: fail() if raw.time == time else np.full(3, 10.0 + raw.time)
        return raw

    return wrap


@each_failure
@pytest.mark.parametrize("end", [ENDS, IS_CUT], ids=["terminated", "truncated"])
@pytest.mark.parametrize("length", [1, 3])
def test_the_state_before_the_last_step_stands_in(zoo, play, fail, message, end, length):
    with pytest.warns(UserWarning, match=f"after an episode's last step.*{message}"):
        env = zoo(*[{}] * length, end, wrap=failing_at(length, fail))
        frames, outcomes = play(env, length)
    assert env.spec.state_size == 3 and outcomes[-1].truncated.item() == (end is IS_CUT)
    assert_equal([frame["state"][0, 0] for frame in frames], 10 + np.r_[:length, length - 1])


@pytest.mark.filterwarnings("error")
def test_a_last_state_that_works_is_kept(zoo, play):
    frames, _ = play(zoo({}, {}, ENDS, wrap=failing_at(None, None)), 2)
    assert_equal(frames[-1]["state"], [[12, 12, 12]])


@each_failure
@pytest.mark.parametrize("max_steps", [2, 9], ids=["at our own limit", "in mid-episode"])
def test_a_failure_while_agents_play_is_an_error(zoo, play, fail, message, max_steps):
    env = zoo(wrap=failing_at(2, fail), settings={"max_steps": max_steps})
    with pytest.raises((EnvCrash, EnvError), match=message):
        play(env, 2)


def test_a_failure_at_the_next_start_is_an_error(zoo, play):
    divisor = [1]
    env = zoo({}, ENDS, wrap=failing_at(0, lambda: np.full(3, 1 / divisor[0])))
    play(env, 1)
    divisor[0] = 0
    with pytest.raises(EnvCrash, match=r"state\(\) of environment copy 0"):
        env.reset([0])


def test_an_exit_after_the_last_step_is_still_a_crash(zoo):
    with pytest.raises(EnvCrash, match="SystemExit"):
        zoo({}, ENDS, wrap=failing_at(1, sys.exit))


def test_momalands_beach_is_played_with_its_own_state():
    beach = pytest.importorskip("momaland.envs.beach.mobeach_v0")
    with pytest.warns(UserWarning, match="after an episode's last step"):
        report = check_env(make_env(beach.parallel_env, args={"num_agents": 4}), episodes=2)
    assert (report.spec.has_state, report.spec.state_size, report.length_mean) == (True, 4 * 5, 1)
