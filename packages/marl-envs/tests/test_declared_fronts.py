"""Fronts that adapted environments declare, and MO-Gymnasium's tasks."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from marl_envs import KnownFront, check_env, make_env

PAYS_TWO = {"reward": [0, 0]}
WITH_FRONT = {
    "deep-sea-treasure-v0": 0.3,
    "deep-sea-treasure-concave-v0": 0.3,
    "deep-sea-treasure-mirrored-v0": 0.3,
    "fruit-tree-v0": 0.5,
    "minecart-v0": None,
    "minecart-rgb-v0": None,
    "minecart-deterministic-v0": 1e-3,
    "resource-gathering-v0": None,
}
WITHOUT_FRONT = [
    "breakable-bottles-v0",
    "fishwood-v0",
    "four-room-v0",
    *(f"mo-mountaincar{variant}-v0" for variant in ("", "-3d", "-timemove", "-timespeed")),
]

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def make(name, copies=1, **settings):
    pytest.importorskip("mo_gymnasium")
    return make_env(f"mo:{name}", copies, **settings)


def test_a_front_is_found_under_wrappers_and_loses_its_dominated_and_repeated_points(gym):
    def pareto_front(gamma):
        return [[8 * gamma, -3], [1, 2], [1, 2], [1, -9]]

    front = gym(PAYS_TWO, pareto_front=pareto_front, wrap=gymnasium.Wrapper).known_front(0.5)
    assert (front.returns.tolist(), front.returns.dtype) == ([[1, 2], [4, -3]], np.float64)
    assert (front.reference.tolist(), front.tolerance) == ([0, -4], 1e-3)


def test_a_front_is_asked_for_once_per_discount_and_callers_cannot_change_it(zoo):
    asked = []
    env = zoo({"rewards": {"a": [0, 0]}}, pareto_front=lambda gamma: asked.append(gamma) or [[gamma, 1]])
    env.known_front(0.5).returns[:] = 9
    assert [env.known_front(gamma).returns.tolist() for gamma in (0.5, 1)] == [[[0.5, 1]], [[1, 1]]]
    assert asked == [0.5, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("attributes", [{}, {"pareto_front": lambda gamma: None}])
def test_an_environment_need_not_know_its_front(gym, attributes):
    assert gym(PAYS_TWO, **attributes).known_front(1) is None


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda gamma: [[1, 2, 3]], r"shape \(1, 3\)"),
        (lambda gamma: [1, 2], r"shape \(2,\)"),
        (lambda gamma: [], r"shape \(0,\)"),
        (lambda gamma: [[1, 2], [3]], "not a table of numbers"),
        (lambda gamma: [[1, np.nan]], "the value nan"),
        (lambda: [[1, 2]], "takes 0 positional arguments"),
        (lambda gamma: 1 / 0, "ZeroDivisionError"),
        (lambda gamma: __import__("an_absent_solver"), "'an_absent_solver' is not installed"),
    ],
)
def test_a_faulty_front_costs_only_a_warning(gym, function, cause):
    with pytest.warns(UserWarning, match=rf"(?s)front is ignored.*\[points, 2\].*{cause}"):
        assert gym(PAYS_TWO, pareto_front=function).known_front(1) is None


def test_a_discount_or_a_reference_that_makes_no_sense_is_refused(gym):
    with pytest.raises(ValueError, match=r"gamma=99 is outside \[0, 1\]"):
        gym(PAYS_TWO).known_front(99)
    with pytest.raises(ValueError, match=r"returns is \(3, 2\) and reference \(3,\)"):
        KnownFront(np.zeros((3, 2)), np.zeros(3), None)


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("name", [*WITH_FRONT, *WITHOUT_FRONT])
def test_mo_gymnasium_s_discrete_tasks_pass_the_check(name, one_hot):
    with make(name, one_hot=one_hot, max_steps=3 if "rgb" in name else 40) as env:
        report, front = check_env(env, episodes=1), env.known_front(0.98)
    assert report.spec.n_objectives > 1
    assert (
        report.repeats_from_seed or "rgb" in name
    )  # Its first picture is drawn before the cart is put back.
    assert front is None if name in WITHOUT_FRONT else front.tolerance == WITH_FRONT[name]


def test_minecart_is_not_asked_for_a_front_that_it_would_take_too_long_to_list(monkeypatch):
    env, asked = make("minecart-v0", args={"frame_skip": 1}), []
    monkeypatch.setattr("mo_gymnasium.envs.minecart.minecart.Minecart.pareto_front", asked.append)
    assert env.known_front(0.98) is None and not asked


@pytest.mark.parametrize(
    ("name", "args", "parts", "points", "volume", "sparsity", "optimal", "fixed"),
    [
        ("deep-sea-treasure-v0", {}, 100, 10, 360.4009, 12.619366, 5.562961, 3.193628),
        ("fruit-tree-v0", {"depth": 5}, 10, 32, 6920.582, 0.939520, 5.199376, 3.865957),
        ("fruit-tree-v0", {"depth": 6}, 10, 64, 9302.378, 0.268636, 5.254049, 3.760609),
        ("fruit-tree-v0", {"depth": 7}, 10, 128, 12302.338, 0.074033, 5.295482, 3.765057),
    ],
)
def test_the_standard_fronts_have_their_known_scores(
    name, args, parts, points, volume, sparsity, optimal, fixed, mean_utilities, hypervolume
):
    front = make(name, args=args).known_front(0.99)
    gaps = np.diff(np.sort(front.returns, 0), axis=0)
    assert len(front.returns) == points
    assert (gaps**2).sum() / (points - 1) == pytest.approx(sparsity, abs=1e-5)
    assert mean_utilities(front.returns, parts) == pytest.approx((optimal, fixed), abs=1e-5)
    assert hypervolume(front.returns, front.reference) == pytest.approx(volume, abs=1e-3)


def test_deep_sea_treasure_s_front_is_what_the_shortest_dives_earn():
    front = make("deep-sea-treasure-v0").known_front(0.99)
    assert_allclose(front.returns[[0, -1]], [[0.7, -1], [19.777976, -17.383138]], atol=1e-5)
    env = make("deep-sea-treasure-v0", one_hot=True)
    for column, expected in enumerate(front.returns):
        env.reset([0])
        outcomes = [env.step(np.array([[3]])) for _ in range(column)]  # Right, then down to the sea bed.
        while not outcomes or not outcomes[-1].done.item():
            outcomes.append(env.step(np.array([[1]])))
        earned = sum(0.99**step * outcome.reward[0] for step, outcome in enumerate(outcomes))
        assert_allclose(earned, expected, atol=1e-4)
        assert outcomes[-1].frame["obs"][0, 0, 12:].argmax() == column


def test_fruit_tree_s_front_is_what_its_leaves_pay():
    env = make("fruit-tree-v0", 32, args={"depth": 5}, one_hot=True)
    env.reset(range(32))
    outcomes = [env.step(np.arange(32)[:, None] >> level & 1) for level in range(5)]
    earned = sum(0.9**step * outcome.reward for step, outcome in enumerate(outcomes))
    assert_allclose(np.unique(earned, axis=0), env.known_front(0.9).returns, atol=1e-5)
