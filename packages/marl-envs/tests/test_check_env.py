"""What check_env reports and warns of."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces

from marl_envs import EnvError, check_env, make_env

PAID = {"rewards": {"a": 1, "b": 1}}
SHORT = {"max_steps": 20}


def test_the_report_matches_a_scripted_episode(zoo):
    env = zoo(
        {"infos": {"a": {"action_mask": [1, 0]}}, "obs": {"a": [-3, 0], "b": [0, 5]}},
        {"agents": "b", "rewards": {"a": [2, 0], "b": [4, -2]}},
        {"agents": "", "rewards": {"b": [0.5, -1]}},
        does={"a": spaces.Discrete(2), "b": spaces.Discrete(4)},
    )
    report = check_env(env, episodes=3)
    assert (report.episodes, report.terminated, report.length_mean) == (3, 3, 2)
    assert report.actions_per_agent == [2, 4]
    assert (report.return_mean, report.reward_range) == ([3 + 0.5, -1 - 1], (-1, 3))
    assert report.obs_range == (-3, 5)
    # Three of the four turns are taken: one with half its actions legal, and two with all.
    assert (report.present_share, report.legal_share) == pytest.approx((3 / 4, 2.5 / 3))
    assert report.repeats_from_seed and report.warnings == []


@pytest.mark.parametrize("name", ["predator-prey", "ghost", "two-step", "penalty", "cue"])
def test_the_built_in_tasks_draw_no_warning(name):
    assert check_env(make_env(name), episodes=4).warnings == []


@pytest.mark.parametrize(
    ("rewards", "competitive"),
    [
        (lambda x, y: (x, -x), True),
        (lambda x, y: (10 + x, 10 - x), True),
        (lambda x, y: (1, -1) if x > 1.5 else (0, 0), True),
        (lambda x, y: (x, x), False),
        (lambda x, y: (x, y), False),
        (lambda x, y: (x + 10, x - 10), False),
        (lambda x, y: (1, 0) if x > 0 else (0, 1) if y > 0 else (0, 0), False),
    ],
    ids=["zero sum", "constant sum", "rare wins", "shared", "independent", "shifted", "paid in turn"],
)
def test_only_opposed_rewards_look_competitive(zoo, rewards, competitive):
    def entry(env):
        x, y = np.random.default_rng([env.seed, env.time]).normal(size=2)
        return {"rewards": dict(zip("ab", rewards(x, y), strict=True))}

    report = check_env(zoo(entry, settings=SHORT), episodes=4)
    assert any("competitive" in warning for warning in report.warnings) == competitive


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ({}, "never earned a reward"),
        ({**PAID, "obs": {"a": [0, 0], "b": [0, -500]}}, "algo.normalise_obs=true"),
        ({"rewards": {"a": -500}}, "algo.normalise_reward=true"),
    ],
)
def test_awkward_scales_draw_one_warning_each(zoo, entry, advice):
    [warning] = check_env(zoo(entry, settings=SHORT), episodes=1).warnings
    assert advice in warning


def test_rewards_that_the_seed_does_not_determine_are_reported(zoo):
    ticks = itertools.count()
    report = check_env(zoo(lambda env: {"rewards": {"a": 1 / (1 + next(ticks))}}, settings=SHORT), episodes=1)
    assert not report.repeats_from_seed
    assert "same seed" in report.warnings[0]


def test_a_start_that_avoids_the_last_position_is_reported(zoo):
    def entry(env):
        wanted = env.seed % 50 if env.time == 0 else 60
        env.cell = wanted + (env.cell == wanted and env.time == 0)
        return {**PAID, "obs": dict.fromkeys("ab", (env.cell, 0))}

    assert not check_env(zoo(entry, cell=None, settings=SHORT), episodes=2).repeats_from_seed


def test_a_fault_late_in_an_episode_is_raised(zoo):
    env = zoo(*[{}] * 15, {"rewards": {"a": np.nan}}, settings=SHORT)
    with pytest.raises(EnvError, match="number 15"):
        check_env(env)


def test_no_episodes_is_refused():
    with pytest.raises(ValueError, match="episodes=0"):
        check_env(make_env("cue"), episodes=0)
