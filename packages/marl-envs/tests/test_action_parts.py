"""Boxes, mixes and large compound actions: what the environment receives, and what its masks become."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_equal

from marl_envs import ActionParts, EnvError, EnvSpec, TeamLayout, View, make_env
from marl_envs.action_parts import random_actions

HYBRID = spaces.Dict(
    move=spaces.Discrete(3, start=-1), aim=spaces.Box(0, 10, (2,)), say=spaces.MultiBinary(2)
)
SPACES = [
    spaces.Box(-2, 5, ()),
    spaces.Box(np.float32([[0, -1e-3], [7, 1e6]]), np.float32([[0.1, 1e-3], [7, 3e7]])),
    spaces.Box(-0.1, 0.3, (3,), np.float16),
    spaces.Box(-0.1, 0.3, (3,), np.float64),
    spaces.Box(0, 255, (2, 1, 2), np.uint8),
    spaces.Box(-(2**31), 2**31 - 1, (2,), np.int32),
    spaces.Box(0, 1, (2,), np.bool_),
    spaces.MultiDiscrete([10] * 6, start=[-3] * 6),
    spaces.MultiBinary((7, 10)),
    HYBRID,
    spaces.Tuple([HYBRID, spaces.Tuple([spaces.Box(-1, 0, (1,)), spaces.Discrete(4)])]),
    spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(3, start=5))]),
]


def received(env, actions):
    """Return what the first copy's environment gets for each joint action."""
    env.reset([0])
    for joint in actions:
        env.step(np.array([joint]))
    return env.raw[0].received


@pytest.mark.parametrize("bins", [None, 3])
@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_each_of_unequal_agents_receives_an_action_of_its_own_space(zoo, space, bins):
    does = {"a": space, "b": spaces.Discrete(2), "c": spaces.Box(3, 4, (5,))}
    env = zoo(agents="abc", does=does, settings={"view": View(bins=bins)})
    parts, mask = env.spec.action_parts, env.reset([0])["action_mask"]
    actions = random_actions(mask.repeat(30, 0), parts, np.random.default_rng(0))
    if parts is not None:  # Both bounds, and far beyond them.
        actions[:4, :, len(parts.widths) :] = np.array([-1, 1, -1e30, 7])[:, None, None]
    saved = TeamLayout.from_dict(json.loads(json.dumps(env.layout.to_dict())))
    for joint, got in zip(actions, received(env, actions), strict=True):
        assert all(does[agent].contains(action) for agent, action in got.items())
        assert_equal(saved.decode(joint.tolist(), "abc"), got)
    assert saved == env.layout


def test_real_numbers_run_from_the_low_bound_to_the_high_one(gym):
    env = gym(does=spaces.Box(np.float32([0, -4]), np.float32([10, -2])))
    assert_equal(received(env, [[[-1, 1]], [[0.5, 0]]]), [[0, -2], [7.5, -3]])
    assert (env.spec.action_kind, env.spec.n_actions) == ("continuous", 1)


def test_each_whole_number_of_a_box_gets_an_equal_share(gym):
    env = gym(does=spaces.Box(1, 4, (), np.int8))
    assert_equal(received(env, (np.arange(-7, 8, 2) / 8).reshape(-1, 1, 1)), [1, 1, 2, 2, 3, 3, 4, 4])


def test_choices_come_first_in_the_order_of_the_keys(gym):
    env = gym(does=HYBRID)
    assert env.spec.action_parts == ActionParts(reals=(2,), choices=((3, 2, 2),))
    assert_equal(received(env, [[[0, 1, 0, -1, 0]]]), [{"aim": [0, 5], "move": -1, "say": [1, 0]}])


@pytest.mark.parametrize(
    ("space", "kind", "n_actions"),
    [
        (spaces.MultiDiscrete([8] * 4), "discrete", 4096),
        (spaces.MultiDiscrete([8] * 5), "factored", 40),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), "discrete", 6),
        (HYBRID, "mixed", 7),
    ],
)
def test_few_combinations_are_numbered_and_many_are_factored(gym, space, kind, n_actions):
    spec = gym(does=space).spec
    assert (spec.action_kind, spec.n_actions) == (kind, n_actions)


def test_bins_are_evenly_spaced_and_include_the_bounds(gym):
    env = gym(does=spaces.Box(np.float32([0, 5]), np.float32([1, 5])), settings={"view": View(bins=3)})
    assert (env.spec.action_kind, env.spec.n_actions) == ("discrete", 3)
    assert_equal(received(env, [[0], [1], [2]]), [[0, 5], [0.5, 5], [1, 5]])


def test_bins_cut_a_built_in_task_too():
    binned, plain = make_env("shared-plant", view=View(bins=5)), make_env("shared-plant")
    assert binned.reset([1])["action_mask"].tolist() == [[[True] * 5] * 2]
    plain.reset([1])
    ours, theirs = binned.step(np.array([[1, 4]])), plain.step(np.array([[[-0.5], [1]]]))
    assert_equal((ours.reward, ours.frame["obs"]), (theirs.reward, theirs.frame["obs"]))


def test_a_limit_closes_the_open_sides_of_a_box(gym):
    space = spaces.Box(np.float32([-np.inf, 1]), np.float32([np.inf, np.inf]))
    env = gym(does=space, settings={"view": View(action_limit=3)})
    assert_equal(received(env, [[[-1, -1]], [[1, 1]]]), [[-3, 1], [3, 3]])
    with pytest.raises(EnvError, match=r"beyond env\.action_limit=0\.5"):
        gym(does=space, settings={"view": View(action_limit=0.5)})


@pytest.mark.parametrize(
    "mask",
    [
        [1, 0, 1, 1, 1, 1, 1],
        ([1, 0, 1], [1, 1], [1, 1]),
        {"move": np.int8([1, 0, 1]), "aim": None},
    ],
)
def test_a_mask_is_joined_given_in_rows_or_nested_as_the_space_is(zoo, mask):
    does = {"a": HYBRID, "b": spaces.Discrete(4), "c": spaces.Box(0, 1)}
    env = zoo({"infos": {"a": {"action_mask": mask}}}, agents="abc", does=does)
    rows = [[1, 0, 1, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0, 1, 0], [1, 0, 0, 0, 1, 0, 1, 0]]
    assert env.reset([0])["action_mask"].tolist() == [rows]


def test_every_choice_needs_a_legal_option(gym):
    with pytest.raises(EnvError, match="allows no action"):
        gym({"info": {"action_mask": [1, 1, 1, 0, 0, 1, 1]}}, does=HYBRID)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, 0, 0, np.nan, 0], "Entry 3 of the action of agent 0 is nan, but actions must be finite"),
        ([0, 0, 0, 0, np.inf], "is inf"),
        ([3, 0, 0, 0, 0], "whole numbers"),
        ([0.5, 0, 0, 0, 0], "whole numbers"),
        ([0, 0, 0, 0], r"must be numbers \(1, 1, 5\)"),
    ],
)
def test_a_bad_action_never_reaches_the_environment(gym, action, message):
    env = gym(does=HYBRID)
    with pytest.raises(ValueError, match=message):
        received(env, [[action]])
    assert not env.raw[0].received


def test_an_episode_is_restored_by_replaying_its_real_numbers(gym):
    env, other = gym(does=HYBRID), gym(does=HYBRID)
    played = received(env, [[[2, 1, 0, 0.123, -0.7]], [[0, 0, 1, 0.9, 0.3]]])
    other.load_state_dict(env.state_dict())
    assert_equal(other.raw[0].received, played)


def test_a_spec_must_agree_with_its_parts():
    sizes = {"agents": ("a",), "obs_shapes": {"obs": (1,)}, "state_size": 1, "max_steps": 1}
    with pytest.raises(EnvError, match="n_actions=1, but the spec has 1 and 2"):
        EnvSpec(**sizes, n_actions=2, action_parts=ActionParts(reals=(2,)))


def mean_return(name, rule, episodes=20_000):
    env, total = make_env(name, episodes), 0
    frame = env.reset(range(episodes))
    for _ in range(env.spec.max_steps):
        outcome = env.step(rule(frame["obs"]))
        frame, total = outcome.frame, total + outcome.reward[:, 0]
    assert outcome.done.all()
    return pytest.approx(float(total.mean()), abs=3 * float(total.std()) / episodes**0.5)


def test_the_shared_plant_has_its_stated_returns():
    assert make_env("shared-plant").spec.best_return == pytest.approx(-0.53934, abs=1e-5)
    assert mean_return("shared-plant", lambda x: x * [[-0.41202], [-0.20601]]) == -0.53934
    assert mean_return("shared-plant", lambda x: 0 * x) == -6.667


def test_private_targets_pay_more_only_to_agents_that_see_both():
    assert mean_return("private-targets", lambda x: x / 2) == -1 / 3
    assert mean_return("private-targets", lambda x: (x + x[:, ::-1]) / 3) == -2 / 9


def test_two_targets_have_their_stated_front(hypervolume):
    env, first = make_env("two-targets", 101), np.linspace(0, 1, 101)
    env.reset(range(101))
    returns, front = env.step((2 * first - 1).reshape(-1, 1, 1)).reward, env.known_front(0.9)
    assert_allclose(first * returns[:, 0] + (1 - first) * returns[:, 1], -4 * first * (1 - first), atol=1e-6)
    assert hypervolume(returns, front.reference) == pytest.approx(13.279, abs=1e-3)
    assert hypervolume(front.returns, front.reference) == pytest.approx(40 / 3, abs=0.01)
