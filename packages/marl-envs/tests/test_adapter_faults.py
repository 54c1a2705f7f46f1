"""Environments that break their interface or raise, and settings that make no sense."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec

from marl_envs import EnvCrash, EnvError, make_env

SEEN = {"a": [0, 0], "b": [0, 0]}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"result": SEEN}, r"Expected \(observation, info\), but found a dict"),
        ({"obs": [[0, 0], [0, 0]]}, "observations must be a dictionary by agent, not a list"),
        ({"obs": {"a": [0, 0]}}, "Agent 'b' must act, but has no observation"),
        ({"obs": {**SEEN, "x": [0, 0]}}, "'x' is not a declared agent"),
        ({"infos": []}, "info must be a dictionary"),
        ({"agents": ""}, "`agents` is empty"),
    ],
)
def test_a_broken_reset_is_named_at_the_start(zoo, entry, message):
    with pytest.raises(EnvError, match=rf"In reset\(\) of environment copy 0.*{message}"):
        zoo(entry)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"result": (SEEN, {}, {}, {})}, "found 4 values. Is this the old Gym interface"),
        ({"rewards": 1.0}, "rewards must be a dictionary by agent, not a float"),
        ({"rewards": {"a": None}}, "reward of agent 'a' is None"),
        ({"rewards": {"a": "1"}}, "reward of agent 'a' is '1'"),
        ({"rewards": {"a": np.ones((1, 1))}}, "must be a number or a vector"),
        ({"rewards": {"team": 1}}, "'team' is not a declared agent"),
        ({"terminated": {"__all__": False}}, "'__all__' is not a declared agent"),
        ({"terminated": False}, "terminated flags must be a dictionary"),
        ({"truncated": {"a": [True, False]}}, "must be True or False"),
        ({"agents": "abx"}, "'x' is not a declared agent"),
        ({"obs": {"a": [0, 0], "b": [0]}}, r"agent 'b' .*expected shape \(2,\), found shape \(1,\)"),
    ],
)
def test_a_broken_step_is_named_with_its_number(zoo, play, entry, message):
    env = zoo({}, {}, entry)
    with pytest.raises(EnvError, match=rf"In step\(\) number 2 of environment copy 0 \(seed 0\).*{message}"):
        play(env, 2)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ([{"result": np.zeros((2, 2))}], r"reset\(\).*old Gym interface"),
        ([{}, {"result": (np.zeros((2, 2)), 0, False, {})}], r"step\(\).*found 4 values"),
        ([{"obs": np.zeros((3, 2))}], "Expected 2 observations, one per agent, but found 3"),
        ([{"reward": [1]}], "Expected 2 rewards, one per agent, but found 1"),
        ([{"terminated": [False] * 3}], "Expected 2 terminated flags"),
    ],
)
def test_a_broken_gymnasium_team_is_named_at_the_start(gym, script, message):
    with pytest.raises(EnvError, match=message):
        gym(*script, team=2)


@pytest.mark.parametrize("agents", ["", "aa"])
def test_possible_agents_must_list_each_agent_once(zoo, agents):
    with pytest.raises(EnvError, match="possible_agents is"):
        zoo(agents=agents)


def test_an_exception_is_reported_with_its_copy_seed_and_traceback(zoo, play):
    def falls_over(env):
        return {"rewards": {"a": 1 / (1 - env.seed)}}

    env = zoo({}, {}, falls_over, copies=2, settings={"first_copy": 4})
    expected = r"(?s)Step 2 \(seed 1\) of environment copy 5 raised.*in falls_over.*ZeroDivisionError"
    with pytest.raises(EnvCrash, match=expected):
        play(env, 2)


def test_the_turn_based_form_of_a_simultaneous_game_is_converted(zoo, play):
    script = {"rewards": {"a": 1, "b": 3}, "infos": {"a": {}, "b": {}}}
    env = zoo(script, wrap=parallel_to_aec, render_mode=None)
    _, [outcome] = play(env, 1, [1, 2])
    assert env.raw[0].received == [{"a": 1, "b": 2}]
    assert outcome.reward.item() == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: None, "but got NoneType"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), "vector environment"),
        (gymnasium.Env(), "Pass a function"),
    ],
)
def test_a_source_that_builds_no_single_environment_is_refused(source, message):
    with pytest.raises(EnvError, match=message):
        make_env(source)


def test_copies_must_be_distinct_objects_with_equal_spaces(scripted_zoo):
    shared, sizes = scripted_zoo(), iter([2, 3])
    with pytest.raises(EnvError, match="same environment twice"):
        make_env(lambda: shared, 2)
    with pytest.raises(EnvError, match="different agents or spaces"):
        make_env(lambda: scripted_zoo(does=spaces.Discrete(next(sizes))), 2)


def test_every_copy_is_closed_after_use_and_after_a_refusal(zoo, scripted_zoo):
    with zoo(copies=2) as env:
        assert not any(raw.closed for raw in env.raw)
    broken = [scripted_zoo({"obs": {}}) for _ in range(2)]
    with pytest.raises(EnvError):
        make_env(iter(broken).__next__, 2)
    assert [raw.closed for raw in env.raw + broken] == [True] * 4


@pytest.mark.parametrize(
    ("key", "value"), [("team_reward", "max"), ("image_layout", "hwc"), ("max_steps", 0)]
)
def test_a_bad_setting_is_named(zoo, key, value):
    with pytest.raises(EnvError, match=f"{key}={value!r}"):
        zoo(settings={key: value})
