"""`spread` against working by hand, and against mpe2's simple_spread_v4 through the adapter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marl_envs import EnvError, make_env
from marl_envs.tasks.board import BLUE, GREEN, ORANGE, RED


def placed(agents, landmarks, name="spread", **args):
    env = make_env(name, args={"agents": len(agents), **args})
    world = np.array([[agents, np.zeros_like(agents), landmarks]], float)
    env.load_state_dict({"world": world, "time": np.zeros(1, int)})
    return env


@pytest.fixture
def mpe2():
    return pytest.importorskip("mpe2.simple_spread_v4")


@pytest.mark.parametrize("name", ["spread", "spread-continuous"])
@pytest.mark.parametrize(
    ("n_agents", "args", "episodes"), [(3, {}, 4), (1, {}, 1), (7, {"local_ratio": 0.2, "max_steps": 12}, 1)]
)
def test_whole_episodes_match_mpe2_s_from_the_same_start(mpe2, name, n_agents, args, episodes):
    settings = {"max_cycles" if key == "max_steps" else key: value for key, value in args.items()}
    raw = mpe2.parallel_env(N=n_agents, continuous_actions=name != "spread", **settings)
    real, rng, collisions = make_env(lambda: raw), np.random.default_rng(0), 0
    for seed in range(episodes):
        frame, world = real.reset([seed]), raw.unwrapped.world
        starts = [[thing.state.p_pos for thing in things] for things in (world.agents, world.landmarks)]
        ours = placed(*starts, name, **args)
        for step in range(1, ours.spec.max_steps + 1):
            x, y = frame["obs"][0, :, 2:4].T
            inwards = np.where(abs(x) > abs(y), 1 + (x < 0), 3 + (y < 0))  # So that they collide.
            actions = np.where(rng.random(n_agents) < 0.6, inwards, rng.integers(5, size=n_agents))[None]
            if name != "spread":
                # Steps of 1/64 are exact in mpe2's float32, whose rounding a collision would magnify.
                actions = (rng.integers(-64, 1, (1, n_agents, 5)) + 64 * np.eye(5)[actions]) / 64
            expected, found = real.step(actions), ours.step(actions)
            frame = expected.frame
            assert found.frame.keys() == frame.keys()
            for key, array in frame.items():
                assert (found.frame[key].dtype, found.frame[key].shape) == (array.dtype, array.shape)
                assert_allclose(found.frame[key], array, atol=1e-6, err_msg=key)
            assert_allclose(found.reward, expected.reward, atol=1e-6)
            assert found.truncated.item() == expected.truncated.item() == (step == ours.spec.max_steps)
            assert not found.terminated.item() and not expected.terminated.item()
            collisions += np.ptp(expected.extras["agent_reward"]) > 0
    assert (ours.spec.agents, ours.spec.has_state) == (real.spec.agents, real.spec.has_state)
    assert collisions >= 4 or n_agents == 1


def test_random_play_scores_as_in_mpe2(mpe2):
    def returns(env):
        rng = np.random.default_rng(0)
        env.reset(range(env.num_envs))
        return sum(env.step(rng.integers(5, size=(env.num_envs, 3))).reward for _ in range(25))

    ours, theirs = returns(make_env("spread", 2000)), returns(make_env(mpe2.parallel_env, 32))
    assert abs(ours.mean() - theirs.mean()) < 3 * ours.std() / 32**0.5


def test_agents_start_at_rest_and_everything_is_spread_evenly_and_independently():
    obs = make_env("spread", 4000).reset(range(4000))["obs"]
    agents, landmarks = obs[:, :, 2:4].reshape(-1, 6), obs[:, 0, 4:10] + np.tile(obs[:, 0, 2:4], 3)
    places = np.concatenate([agents, landmarks], 1)
    assert not obs[:, :, :2].any()
    assert abs(np.sort(places, 0) - np.linspace(-1, 1, 4000)[:, None]).max() < 0.07
    assert_allclose(np.corrcoef(places.T), np.eye(12), atol=0.07)


def test_a_collision_pushes_both_agents_and_costs_each_of_them():
    env = placed([[0, 0], [0.2, 0], [0, 3]], [[0, 0.5], [0.2, 0], [0, 2]], local_ratio=0.25)
    outcome = env.step(np.array([[0, 4, 1]]))
    # An overlap of 0.1 pushes with 10, a thrust with 5, both for 0.1 s. Nobody has moved yet.
    assert_allclose(outcome.frame["obs"][0, :, :2], [[-1, 0], [1, 0.5], [-0.5, 0]], atol=1e-6)
    # The landmarks are 0.5, 0 and 1 from the nearest agent, and two agents of three collide.
    assert_allclose(outcome.reward, [[-0.75 * 1.5 - 0.25 * 2 / 3]], atol=1e-6)


def test_a_hundred_agents_on_one_spot_stay_finite_and_each_pays_for_the_other_99():
    outcome = placed(np.zeros((100, 2)), np.zeros((100, 2))).step(np.zeros((1, 100), int))
    assert_array_equal(outcome.frame["obs"], np.zeros((1, 100, 600)))
    assert outcome.reward.item() == -0.5 * 99


@pytest.mark.parametrize(
    "args", [{"agents": 0}, {"agents": 101}, {"max_steps": 0}, {"local_ratio": 1.5}, {"local_ratio": "half"}]
)
def test_a_bad_argument_is_named(args):
    [(name, value)] = args.items()
    with pytest.raises(EnvError, match=f"{name}={value!r}"):
        make_env("spread", args=args)


def test_the_picture_marks_collisions_and_covered_landmarks_and_holds_a_stray_agent():
    def middle(colour):
        """Return the (x, y) of a colour, with the picture's edges at -1 and 1."""
        row, column = 2 * np.argwhere((image == colour).all(-1)).mean(0) / len(image) - 1
        return column, -row

    image = placed([[1, 0.9], [1, 1.1], [-1, 0]], [[-1, 0], [0, -1], [1, -1]]).render()
    found = [middle(colour) for colour in (RED, BLUE, GREEN, ORANGE)]
    assert_allclose(found, [(0.5, 0.5), (-0.5, 0), (-0.5, 0), (0.25, -0.5)], atol=0.03)
    image = placed([[0, -5]], [[1, 0]]).render()
    assert_allclose([middle(BLUE), middle(ORANGE)], [(0, -0.95), (0.2, 0)], atol=0.03)
