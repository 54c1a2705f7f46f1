"""Combat's scenarios, whole battles, arguments and picture."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from pettingzoo.test import parallel_api_test

from marl_envs import EnvError, list_tasks, make_env, parallel_env
from marl_envs.tasks.combat import picture as combat_picture

SIZES = {  # allies, observation, state, actions
    "3m": (3, 75, 72, 8),
    "8m": (8, 205, 192, 13),
    "25m": (25, 647, 600, 30),
    "5m_vs_6m": (5, 140, 132, 11),
    "10m_vs_11m": (10, 270, 252, 16),
    "27m_vs_30m": (27, 738, 684, 35),
    "2s3z": (5, 127, 120, 10),
    "3s5z": (8, 205, 192, 13),
    "3s5z_vs_3s6z": (8, 218, 204, 14),
    "3s_vs_5z": (3, 101, 96, 10),
    "6h_vs_8z": (6, 179, 168, 13),
    "smacv2_5_units": (5, 127, 120, 10),
    "smacv2_10_units": (10, 257, 240, 15),
    "smacv2_20_units": (20, 517, 480, 25),
}


@pytest.mark.parametrize("name", SIZES)
def test_every_map_is_a_task_with_the_sizes_of_smax(name):
    agents, obs, state, actions = SIZES[name]
    assert list_tasks()[f"combat:{name}"][1]["max_steps"] == 101
    env = make_env(f"combat:{name}", 2)
    assert (env.spec.obs_shapes, env.spec.state_size, env.spec.extras) == ({"obs": (obs,)}, state, ("won",))
    for frame in (env.reset([0, 1]), env.step(np.zeros((2, agents), int)).frame):
        assert {key: array.shape[1:] for key, array in frame.items()} == {
            "obs": (agents, obs),
            "state": (state,),
            "action_mask": (agents, actions),
            "alive": (agents,),
            "first": (agents,),
        }


def test_fixed_teams_start_in_two_squares_and_head_for_the_opposite_point():
    env = make_env("combat:2s3z", 1000)
    env.reset(range(1000))
    offset = env.arrays["position"] - np.repeat([[8, 16], [24, 16]], 5, 0)
    assert_allclose(offset.mean(0), 0, atol=0.15)
    assert 4 / 12**0.5 < offset.std() < 1.25 and np.abs(offset).max() < 3.2  # The push widens U[-2, 2).
    assert_equal(env.arrays["waypoint"], 32 - env.arrays["position"])
    assert_equal(env.arrays["health"][0], [160, 160, 150, 150, 150] * 2)


def test_random_teams_are_equal_and_start_mirrored_or_one_around_the_other():
    env = make_env("combat:smacv2_5_units", 2000)
    env.reset(range(2000))
    kind, (allies, enemies) = env.arrays["kind"], np.split(env.arrays["position"] - 16, 2, 1)
    assert_equal(kind[:, :5], kind[:, 5:])
    assert_allclose(np.bincount(kind.ravel()) / kind.size, [1 / 6] * 6, atol=0.015)
    mirrored = np.abs(allies * [-1, 1] - enemies).max((1, 2)) < 1e-3
    inside = [(np.abs(team).max((1, 2)) < 3.2) & ~mirrored for team in (allies, enemies)]
    assert_allclose(np.mean([mirrored, *inside], 1), [0.5, 0.25, 0.25], atol=0.04)
    assert_allclose(allies[mirrored].mean((0, 1)), [-8, 0], atol=0.4)
    assert 16 < np.abs(allies).max() < 19  # Some start off the map.


def scripted(env, seeds):
    """Yield the copies that are running and their outcome, until every battle is over."""
    env.reset(seeds)
    running = np.arange(len(seeds))
    while len(running):
        outcome = env.step(env.scripted_actions(running), running)
        yield running, outcome
        running = running[~outcome.done]


def test_a_win_returns_two_and_any_other_battle_at_most_one():
    env, returns, won = make_env("combat:2s3z", 100), np.zeros(100), np.zeros(100, bool)
    for running, outcome in scripted(env, range(100)):
        returns[running] += outcome.reward[:, 0]
        won[running] = outcome.extras["won"]
    assert 20 < won.sum() < 80 and returns[~won].max() <= 1 + 1e-5
    assert_allclose(returns[won], env.spec.best_return, atol=1e-5)
    assert env.spec.best_return == 2


@pytest.mark.parametrize("copies", [12, 100])  # A large batch runs on vector instructions.
def test_a_whole_battle_is_the_same_alone_and_in_a_batch(copies):
    alone = [o.frame["state"][0] for _, o in scripted(make_env("combat:smacv2_5_units"), [9])]
    batch = scripted(make_env("combat:smacv2_5_units", copies), range(copies))
    assert_equal([o.frame["state"][running == 9][0] for running, o in batch if 9 in running], alone)


def test_asking_the_script_changes_nothing():
    env = make_env("combat:3m", 4)
    env.reset(range(4))
    saved = env.state_dict()
    assert_equal(env.scripted_actions(), np.ones((4, 3)))  # East, to the waypoint.
    assert_equal(env.state_dict(), saved)


def test_the_entity_view_agrees_with_the_observations_and_masks():
    env, others = make_env("combat:smacv2_5_units", 20, args={"entities": True}), ~np.eye(5, 10, dtype=bool)
    for running, outcome in scripted(env, range(20)):
        frame = outcome.frame
        assert set(env.spec.extras) - set(frame) == {"won"}
        seen = frame["obs"][:, :, :117:13].reshape(len(running), -1)
        assert_equal(frame["entity.visible"][:, :5][:, others], seen > 0)
        assert_equal(
            (frame["entity.visible"] * frame["entity.features"][:, None, :, 0])[:, :5][:, others], seen
        )
        assert_equal(frame["entity.visible"].diagonal(0, 1, 2), frame["entity.alive"])
        assert_equal(frame["entity.in_range"][:, :5, 5:], frame["action_mask"][:, :, 5:])


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("combat:2s3x", {}, "Did you mean '2s3z'"),
        ("combat:3M", {}, "Did you mean '3m'"),
        ("combat", {}, "Choose from: 3m, 8m"),
        ("2s3z", {}, "Did you mean combat:2s3z"),
        ("comabt:3m", {}, "Did you mean 'combat'"),
        ("combat:3m", {"entites": True}, "Did you mean 'entities'"),
        ("combat:3m", {"entities": "no"}, "entities='no' must be true or false"),
        ("combat:3m", {"attack_mode": "close"}, "Did you mean 'closest'"),
        ("combat:3m", {"won_battle_bonus": float("nan")}, "won_battle_bonus=nan"),
        ("combat:3m", {"max_steps": 0}, "max_steps=0"),
    ],
)
def test_a_wrong_map_or_argument_is_explained(name, args, message):
    with pytest.raises(EnvError, match=message):
        make_env(name, args=args)


@pytest.mark.filterwarnings("error")
def test_the_two_sided_parallel_form_pays_each_team_its_own_reward():
    env = parallel_env("combat:5m_vs_6m", two_sided=True, entities=True)
    parallel_api_test(env, num_cycles=250)
    _, infos = env.reset(seed=0)
    assert infos["ally_0"]["entity.visible"].shape == (11, 11)
    totals = dict.fromkeys(env.agents, 0.0)
    while env.agents:  # The allies walk into the wall.
        for agent, reward in env.step({a: 3 if "ally" in a else 4 for a in env.agents})[1].items():
            totals[agent] += reward
    assert list(totals.values()) == pytest.approx([0] * 5 + [2] * 6)


def test_the_picture_shows_each_unit_in_its_team_s_colour_with_north_up():
    env = parallel_env("combat:3m", render_mode="rgb_array")
    env.reset(seed=0)
    for _ in range(3):
        env.step(dict.fromkeys(env.agents, 0))
    image, places = env.render(), env.state()[:60].reshape(2, 3, 10)[..., 1:3]
    assert (image.shape, image.dtype) == ((512, 512, 3), np.uint8)
    for colour, (x, y) in zip(combat_picture.TEAMS, places.mean(1), strict=True):
        assert_allclose(np.argwhere((image == colour).all(-1)).mean(0) / 16, [32 - y, x], atol=0.3)


@pytest.mark.parametrize(("name", "mode"), [("combat:3m", "human"), ("cue", "rgb_array")])
def test_a_render_mode_that_a_task_lacks_is_refused(name, mode):
    with pytest.raises(EnvError, match=f"no render_mode='{mode}'"):
        parallel_env(name, render_mode=mode)
