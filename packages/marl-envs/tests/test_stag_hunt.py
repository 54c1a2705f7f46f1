"""The rules of the stag hunt. An observation ends with the stag (2), the stags left, and the hare (2)."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_equal

from marl_envs import EnvError, make_env

PAIRS = list(itertools.combinations(range(4), 2))


def hares(obs):
    return obs[..., -2:].argmax(-1)


def stags(obs):
    return np.where(obs[..., -5:-3].any(-1), 2 + obs[..., -5:-3].argmax(-1), hares(obs))


def returns(choose, episodes=50, **args):
    env = make_env("stag-hunt", episodes, args=args)
    frame, total = env.reset(range(episodes)), 0
    for step in range(1, env.spec.max_steps + 1):
        outcome = env.step(choose(frame["obs"]))
        frame, total = outcome.frame, total + outcome.reward[:, 0]
        assert (outcome.terminated == (step == env.spec.max_steps)).all() and not outcome.truncated.any()
    return total


@pytest.mark.parametrize(
    ("args", "best"), [({}, 48), ({"pairs": 1, "stags": 1}, 16), ({"pairs": 3, "max_steps": 2}, 36)]
)
def test_attacking_every_stag_earns_the_best_return(args, best):
    assert make_env("stag-hunt", args=args).spec.best_return == best
    assert set(returns(stags, **args)) == {best}


def test_no_sequence_of_joint_actions_earns_more():
    plans = np.array(list(itertools.product(range(4), repeat=6))).reshape(-1, 3, 2)
    env = make_env("stag-hunt", len(plans), args={"pairs": 1, "stags": 2, "max_steps": 3, "punishment": 0})
    env.reset([7] * len(plans))
    assert sum(env.step(plans[:, step]).reward for step in range(3)).max() == env.spec.best_return == 14


def test_hares_alone_earn_half_and_wrong_places_nothing():
    assert set(returns(hares)) == {24}
    assert set(returns(lambda obs: 1 - hares(obs))) == {0}
    assert set(returns(lambda obs: 5 - stags(obs))) == {0}


@pytest.mark.parametrize(("punishment", "total"), [(-2, 3), (0, 9)])
def test_a_lone_attack_is_punished_and_loses_the_stag(punishment, total):
    # One hunter attacks three times and then takes three hares, while the other takes six.
    def choose(obs):
        return np.where([True, False], stags(obs), hares(obs))

    assert set(returns(choose, pairs=1, punishment=punishment)) == {total}


def test_each_member_can_tell_the_common_knowledge_from_its_own_observation(play):
    for frame in play(make_env("stag-hunt", 40), 5)[0]:
        obs, together = frame["obs"], frame["common.known"][..., 0]
        assert_equal(obs[..., :7], frame["common.team"][:, None].repeat(4, 1))
        assert_equal(together, frame["common.team"][:, :6] == 1)
        for pair, members in enumerate(PAIRS):
            for member in members:
                assert_equal(frame["common.pair"][:, pair, 0], obs[:, member, 7:10] * together[:, pair, None])


def test_pairings_and_places_are_uniform_and_independent():
    env = make_env("stag-hunt", 30_000)
    first = env.reset(range(30_000))
    second = env.step(hares(first["obs"])).frame
    pairings, counts = np.unique(first["common.known"][..., 0], axis=0, return_counts=True)
    assert [[PAIRS[pair] for pair in np.flatnonzero(row)] for row in pairings] == [
        [(0, 3), (1, 2)],
        [(0, 2), (1, 3)],
        [(0, 1), (2, 3)],
    ]
    assert counts.tolist() == pytest.approx([10_000] * 3, abs=300)
    assert_equal(first["common.known"], second["common.known"])
    places = [
        np.c_[hares(frame["obs"]), frame["common.pair"][frame["common.known"]][:, 1].reshape(-1, 2)]
        for frame in (first, second)
    ]
    assert np.hstack(places).mean(0) == pytest.approx([0.5] * 12, abs=0.015)
    assert np.corrcoef(np.hstack(places).T) == pytest.approx(np.eye(12), abs=0.025)


@pytest.mark.parametrize(
    "args",
    [{"pairs": 0}, {"pairs": 11}, {"stags": 0}, {"max_steps": 0}, {"punishment": 1}, {"punishment": np.nan}],
)
def test_bad_arguments_are_named(args):
    with pytest.raises(EnvError, match=f"{next(iter(args))}=.* must be"):
        make_env("stag-hunt", args=args)
