from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from marl_morl import TooManyCorners, convex_coverage_set, corner_weights, pareto_front


def true_front(name, gamma=0.99, **options):
    return np.array(pytest.importorskip("mo_gymnasium").make(name, **options).unwrapped.pareto_front(gamma))


def sphere(count, n_objectives, seed=0):
    """Each point is the only best for the preference that points at it."""
    points = np.abs(np.random.default_rng(seed).normal(size=(count, n_objectives)))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def corners_by_brute_force(points):
    """Solve for every choice of K tight constraints on (w, u), and keep the feasible solutions."""
    count, k = points.shape
    rows = np.vstack([np.eye(k, k + 1), np.column_stack([-points, np.ones(count)])])
    found = []
    for tight in combinations(rows, k):
        system = np.vstack([*tight, [1] * k + [0]])
        if abs(np.linalg.det(system)) > 1e-9:
            vertex = np.linalg.solve(system, np.eye(k + 1)[-1])
            if (rows @ vertex).min() > -1e-9:
                found.append(vertex[:-1])
    return np.array(found)


# Paint-shop resequencing: (colour changes, displacement) in reward units.
PAINT_SHOP = np.array([(3, 24), (4, 10), (5, 6), (6, 4), (8, 2), (10, 0)]) * [-1, -0.25]


def test_the_pareto_front_drops_repeats_and_dominated_rows():
    returns = [[2, 1], [1, 2], [2, 1], [1, 1], [2, 0], [1.2, 1.2]]
    assert_array_equal(pareto_front(returns), [[1, 2], [1.2, 1.2], [2, 1]])
    # (1.2, 1.2) is worth 1.2 everywhere, and the better of the other two at least 1.5.
    assert_array_equal(convex_coverage_set(returns), [[1, 2], [2, 1]])


@pytest.mark.parametrize("reduce", [pareto_front, convex_coverage_set])
def test_empty_single_and_one_objective_sets(reduce):
    assert reduce(np.empty((0, 3))).shape == (0, 3)
    assert len(reduce([])) == 0
    assert_array_equal(reduce([[1, 2]]), [[1, 2]])
    assert_array_equal(reduce([[1], [3], [2]]), [[3]])


@pytest.mark.parametrize("scale", [1.0, 1e12 / 3, [1e9, 1e-2]])
def test_a_point_on_an_edge_is_not_in_the_coverage_set(scale):
    # (8, 2) is the midpoint of (6, 4) and (10, 0).
    assert len(pareto_front(PAINT_SHOP * scale)) == 6
    assert_array_equal(convex_coverage_set(PAINT_SHOP * scale), PAINT_SHOP[[5, 3, 2, 1, 0]] * scale)


@pytest.mark.parametrize(("lead", "size"), [(2e-7, 3), (0.5e-7, 2)])
def test_the_margin_decides_membership(lead, size):
    assert len(convex_coverage_set([[1, 0], [0, 1], [0.5 + lead, 0.5 + lead]])) == size


def test_one_of_several_nearly_equal_points_stays():
    returns = [[3, 0], [0, 3], [2, 2], [2 + 1e-9, 2 - 1e-9], [2 - 1e-9, 2 + 1e-9]]
    assert_allclose(convex_coverage_set(returns), [[0, 3], [2, 2], [3, 0]])


def test_repeats_and_mixtures_of_a_front_add_nothing():
    rng = np.random.default_rng(0)
    front = sphere(128, 6)
    mixtures = (front[:64] + front[64:]) / 2
    returns = np.vstack([front, front[rng.integers(128, size=3000)], mixtures])
    assert_array_equal(convex_coverage_set(returns), np.unique(front, axis=0))


def test_coverage_sets_of_deep_sea_treasure():
    assert len(convex_coverage_set(true_front("deep-sea-treasure-v0"))) == 10
    assert len(convex_coverage_set(true_front("deep-sea-treasure-concave-v0"))) == 2
    # Undiscounted, (20.3, -14) lies on the line from (19.6, -13) to (22.4, -17): 0.7 a step.
    undiscounted = convex_coverage_set(true_front("deep-sea-treasure-v0", 1.0))
    assert_array_equal(-undiscounted[:, 1], [1, 3, 5, 7, 8, 9, 13, 17, 19])


@pytest.mark.parametrize("depth", [5, 6, 7])
def test_every_fruit_is_in_the_coverage_set(depth):
    assert len(convex_coverage_set(true_front("fruit-tree-v0", depth=depth))) == 2**depth


def test_corners_of_two_objectives_by_hand():
    # Neighbours tie where w * (changes saved) = (1 - w) * (distortion added):
    # 4w = 1 - w, w = (1 - w) / 2, w = 1 - w and w = 3.5 (1 - w).
    first = np.array([0, 1 / 5, 1 / 3, 1 / 2, 7 / 9, 1])
    assert_allclose(corner_weights(PAINT_SHOP), np.column_stack([first, 1 - first]))


def test_three_unit_returns_have_vertices_midpoints_and_the_centre():
    sixths = [[0, 0, 6], [0, 3, 3], [0, 6, 0], [2, 2, 2], [3, 0, 3], [3, 3, 0], [6, 0, 0]]
    assert_allclose(corner_weights(np.eye(3)) * 6, sixths)


@pytest.mark.parametrize("returns", [[[1, 2, 3]], [[1, 2, 3], [1, 2, 3], [0, 2, 3]]])
def test_one_return_has_only_the_unit_corners(returns):
    assert_array_equal(corner_weights(returns), np.eye(3)[::-1])


def test_a_constant_objective_adds_only_its_unit_vector():
    assert_allclose(corner_weights([[1, 0, 7], [0, 1, 7]]), [[0, 0, 1], [0, 1, 0], [0.5, 0.5, 0], [1, 0, 0]])


@pytest.mark.parametrize("n_objectives", [2, 3, 4, 5])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ties", [False, True])
def test_corners_match_brute_force(n_objectives, seed, ties):
    points = sphere(7, n_objectives, seed)
    points = np.round(3 * points) if ties else points
    distances = cdist(corner_weights(points), corners_by_brute_force(points))
    assert distances.min(1).max() < 1e-8
    assert ((distances < 1e-8).sum(0) == 1).all()


@pytest.mark.parametrize("noise", [0.0, 1e-15, 1e-12, 1e-10])
def test_ties_and_nearly_equal_points_leave_the_corners_in_place(noise):
    # At the centre, all 20 ways to choose three objectives of six tie.
    points = np.array([np.eye(6)[list(chosen)].sum(0) for chosen in combinations(range(6), 3)])
    noisy = np.repeat(points, 3, axis=0) + noise * np.random.default_rng(0).normal(size=(60, 6))
    # The corners are uniform on 1, 4, 5 or 6 objectives: 6 + 15 + 6 + 1.
    exact = corner_weights(points)
    assert len(exact) == 28
    assert cdist(exact, corner_weights(noisy)).min(1).max() < 1e-8


def test_corners_follow_the_scale_of_each_objective_and_ignore_shifts():
    points = sphere(10, 3)
    assert_allclose(corner_weights(points * 1e12 - 5e12), corner_weights(points), atol=1e-12)
    # 1e12 w = 1 - w.
    assert_allclose(corner_weights([[1e12, 0], [0, 1]])[:, 0], [0, 1 / (1e12 + 1), 1])


def test_corners_of_fruit_tree_and_their_budget():
    front = true_front("fruit-tree-v0", depth=5)
    assert corner_weights(front, max_corners=1254).shape == (1254, 6)
    with pytest.raises(TooManyCorners, match="max_corners=1253"):
        corner_weights(front, max_corners=1253)


@pytest.mark.parametrize("n_objectives", [10, 20])
def test_an_exploding_count_is_refused(n_objectives):
    with pytest.raises(ValueError, match="Raise it, or use a grid") as error:
        corner_weights(sphere(100, n_objectives))
    assert error.type is TooManyCorners


@pytest.mark.parametrize("function", [pareto_front, convex_coverage_set, corner_weights])
@pytest.mark.parametrize(
    ("returns", "message"),
    [([1, 2], r"\[N, K\]"), ([[]], r"\[N, K\]"), ([[1, np.nan]], "finite"), ([[1, 2], [3]], "equal length")],
)
def test_invalid_returns_are_refused(function, returns, message):
    with pytest.raises(ValueError, match=message):
        function(returns)


def test_an_empty_set_has_no_corners_to_ask_for():
    with pytest.raises(ValueError, match="empty"):
        corner_weights([])
