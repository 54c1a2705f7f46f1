import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from marl_morl import convex_coverage_set, corner_weights, max_utility_loss
from marl_morl.support import LinearSupport, optimistic_gains, optimistic_linear_support


def true_front(name, **options):
    return np.array(pytest.importorskip("mo_gymnasium").make(name, **options).unwrapped.pareto_front(0.99))


def sphere(count, n_objectives):
    points = np.abs(np.random.default_rng(0).normal(size=(count, n_objectives)))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def exact_solver(front):
    return lambda weight: front[(front @ weight).argmax()]


def advance(support, solve, steps):
    for _ in range(steps):
        weight, _ = support.next_weight()
        support.add(weight, solve(weight))
    return support


def units(n_objectives, **options):
    """A support that has solved the unit vectors and found the unit returns."""
    return advance(LinearSupport(n_objectives, **options), lambda weight: weight, n_objectives)


def test_unit_vectors_come_first():
    support = LinearSupport(3)
    assert_array_equal(support.corners(), np.eye(3))
    support.add([0, 2, 0], [1, 1, 1])
    for expected in ([1, 0, 0], [0, 0, 1]):
        weight, priority = support.next_weight()
        assert (weight.tolist(), priority) == (expected, np.inf)
        assert support.add(weight, [1, 1, 1]) is None
    assert support.next_weight() is None


def test_priority_by_hand():
    # The visited weights allow v = (1, 1), worth 1 at the centre, where the members are worth 1/2.
    weight, priority = units(2).next_weight()
    assert_allclose(weight, [0.5, 0.5])
    assert priority == pytest.approx(0.5)


def test_a_value_that_wins_only_away_from_the_visited_weights_is_kept():
    support = units(2)
    assert support.add([1, 0], [0.9, 0.9]) == [0, 1]
    assert_array_equal(support.returns, [[1, 0], [0, 1], [0.9, 0.9]])


@pytest.mark.parametrize("value", [[0.5, 0.5], [1, 0], [1 + 1e-8, 0], [0.2, 0.3]])
def test_a_tie_or_a_loser_is_rejected_but_its_weight_is_visited(value):
    support = units(2)
    assert support.add([0.5, 0.5], value) is None
    assert_array_equal(support.returns, np.eye(2))
    assert support.next_weight() is None


def test_kept_indices_maintain_a_parallel_list():
    support = units(2)
    assert support.add([1, 1], [0.6, 0.6]) == [0, 1]
    # (0.6, 0.6) is still undominated, but lies under the line from (0, 1) to (0.95, 0.55).
    assert support.add([3, 1], [0.95, 0.55]) == [0, 1]
    assert support.add([1, 3], [1, 0.1]) == [1, 2]
    assert_array_equal(support.returns, [[0, 1], [0.95, 0.55], [1, 0.1]])
    assert_array_equal(support.weights, [[0, 1], [0.75, 0.25], [0.25, 0.75]])
    assert support.add([1, 1], [2, 2]) == []


def test_small_differences_are_not_rounded_away():
    support = units(2)
    assert support.add([1, 1], [0.50001, 0.50001]) == [0, 1]
    assert_allclose(support.corners()[:, 0], [0, 0.49999, 0.50001, 1], atol=1e-12)


def test_deep_sea_treasure_takes_nineteen_solves():
    front = true_front("deep-sea-treasure-v0")
    weight, priority = advance(LinearSupport(2), exact_solver(front), 2).next_weight()
    assert_allclose([*weight, priority], [0.462003, 0.537997, 8.814080], atol=1e-5)

    support = optimistic_linear_support(exact_solver(front), 2)
    assert (len(support.returns), len(support.visited), support.next_weight()) == (10, 19, None)
    interior = [0.211681, 0.390796, 0.470023, 0.510572, 0.541279, 0.588503, 0.665770, 0.672076, 0.703992]
    assert_allclose(support.corners()[1:-1, 0], interior, atol=1e-5)


@pytest.mark.parametrize("scale", [1.0, 1e12, [1e9, 1.0, 0.1]])
def test_an_exact_solver_finds_the_whole_set_at_any_scale(scale):
    front = sphere(10, 3) * scale
    support = optimistic_linear_support(exact_solver(front), 3)
    assert support.next_weight() is None
    assert_array_equal(np.unique(support.returns, axis=0), np.unique(front, axis=0))


def test_one_objective_takes_one_solve():
    support = optimistic_linear_support(lambda weight: [3.0], 1)
    assert (support.returns.tolist(), support.visited.tolist()) == ([[3.0]], [[1.0]])


def test_the_priority_bounds_the_remaining_loss():
    front = sphere(12, 3)
    support = advance(LinearSupport(3), exact_solver(front), 3)
    while proposal := support.next_weight():
        assert max_utility_loss(support.returns, front) <= proposal[1] + 1e-9
        support.add(proposal[0], exact_solver(front)(proposal[0]))


def test_gains_match_a_linear_programme():
    support = advance(LinearSupport(5), exact_solver(sphere(30, 5) * [1, 2, 3, 4, 5] - 2), 30)
    returns, visited, corners = support.returns, support.visited, support.corners()[::5]
    bounds = (visited @ returns.T).max(1)
    optimistic = [-linprog(-c, A_ub=visited, b_ub=bounds, bounds=(None, None)).fun for c in corners]
    expected = optimistic - (corners @ returns.T).max(1)
    assert expected.max() > 0.01
    assert_allclose(optimistic_gains(corners, returns, visited), expected, atol=1e-7)


def test_the_budget_stops_the_search():
    support = optimistic_linear_support(exact_solver(true_front("fruit-tree-v0", depth=5)), 6, max_solves=20)
    assert len(support.visited) == 20
    assert support.next_weight()[1] > 0.1


def test_inconsistent_values_leave_a_coverage_set_and_no_weight_is_repeated():
    front, rng, offered = sphere(8, 3), np.random.default_rng(1), []

    def learner(weight):
        value = exact_solver(front)(weight) if rng.random() < 0.7 else rng.choice(front)
        offered.append(value + rng.normal(scale=0.02, size=3))
        return offered[-1]

    support = optimistic_linear_support(learner, 3, max_solves=40)
    assert len(np.unique(support.visited.round(9), axis=0)) == len(offered) > 10
    assert_array_equal(np.unique(support.returns, axis=0), convex_coverage_set(offered))


def test_a_weight_that_comes_back_as_float32_counts_as_visited():
    support = advance(LinearSupport(2), exact_solver(np.diag([7e5, 3e5])), 2)
    support.add(support.next_weight()[0].astype(np.float32), [0, 0])
    assert support.next_weight() is None


def test_sampled_corners_are_seeded_and_keep_the_unit_vectors():
    sample, same, other = (units(6, max_corners=20, seed=seed).corners() for seed in (0, 0, 1))
    assert np.unique(sample, axis=0).shape == (20, 6)
    assert_array_equal(sample[:6], np.eye(6))
    assert cdist(sample, corner_weights(np.eye(6))).min(1).max() < 1e-12
    assert_array_equal(sample, same)
    assert not np.array_equal(sample, other)


def test_a_small_sample_does_not_end_the_search_early():
    front = sphere(10, 3)
    support = advance(LinearSupport(3, max_corners=3), exact_solver(front), 3)
    while support.next_weight():
        advance(support, exact_solver(front), 1)
    assert len(support.returns) == 10
    assert cdist(corner_weights(front), support.visited).min(1).max() < 1e-9


def test_draws_stand_in_for_corners_that_are_too_many_to_list():
    support = units(20, max_corners=30)
    corners = support.corners()
    assert corners.shape == (30, 20)
    assert_array_equal(corners[:20], np.eye(20))
    assert_allclose(corners.sum(1), 1.0)
    # The visited weights allow v = (1, ..., 1), and the members are worth the largest weight.
    weight, priority = support.next_weight()
    assert priority == pytest.approx(1 - weight.max())


@pytest.mark.parametrize("steps", [0, 10])
def test_resuming_through_json_is_exact(steps):
    solve = exact_solver(sphere(30, 4))
    original = advance(LinearSupport(4, max_corners=6, seed=3), solve, steps)
    resumed = advance(LinearSupport(4, max_corners=6, seed=9), solve, 6)
    resumed.load_state_dict(json.loads(json.dumps(original.state_dict(), default=np.ndarray.tolist)))
    for support in (original, resumed):
        advance(support, solve, 10)
    assert_array_equal(resumed.corners(), original.corners())
    np.testing.assert_equal(resumed.state_dict(), original.state_dict())


def test_a_foreign_state_is_refused():
    with pytest.raises(ValueError, match="saved with 3 objectives"):
        LinearSupport(3).load_state_dict(units(2).state_dict())
    with pytest.raises(ValueError, match="lacks"):
        LinearSupport(3).load_state_dict({})


@pytest.mark.parametrize(
    ("weight", "value", "message"),
    [
        ([1, 0], [1, 2, 3], "each of length 2"),
        ([1, 0], 1.0, "each of length 2"),
        ([[1, 0]], [[1, 2]], "one weight"),
        ([1, 0], [np.nan, 0], "finite"),
        ([0, 0], [1, 2], "sum to zero"),
    ],
)
def test_an_invalid_offer_changes_nothing(weight, value, message):
    support = LinearSupport(2)
    with pytest.raises(ValueError, match=message):
        support.add(weight, value)
    assert len(support.visited) == len(support.returns) == 0


def test_max_corners_must_leave_room_for_the_unit_vectors():
    with pytest.raises(ValueError, match="at least 6"):
        LinearSupport(6, max_corners=5)
