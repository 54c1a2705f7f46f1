import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marl_morl.preferences import (
    check_preference,
    largest_grid,
    preference_grid,
    project_to_simplex,
    sample_preferences,
)


def test_a_preference_is_divided_by_its_sum_and_the_input_is_left_alone():
    given = np.array([1.0, 0.0, 3.0])
    assert_array_equal(check_preference(given, 3), [0.25, 0.0, 0.75])
    assert_array_equal(given, [1.0, 0.0, 3.0])


def test_rows_are_normalised_one_by_one():
    assert_array_equal(check_preference([[1, 3], [2, 0], [5, 5]], 2), [[0.25, 0.75], [1, 0], [0.5, 0.5]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1.7e308, 5e-324, 10**30])
def test_extreme_weights_neither_overflow_nor_vanish(size):
    assert_array_equal(check_preference([size, size], 2), [0.5, 0.5])


@pytest.mark.parametrize(
    ("preference", "message"),
    [
        ([0.2, 0.3, 0.5], "3 preference weights for 2 objectives"),
        ([], "0 preference weights for 2 objectives"),
        (1.0, "shape"),
        ([[[0.5, 0.5]]], "shape"),
        ([1.5, -0.5], "negative"),
        ([[1, 0], [-1, 2]], r"\[-1.0, 2.0\] has a negative"),
        ([np.nan, 1], "finite.*nan"),
        ([1, np.inf], "finite.*inf"),
        ([0, 0], "sum to zero"),
        ([[1, 0], [0, 0]], "sum to zero"),
        ("0.5,0.5", "must be numbers"),
        (["a", "b"], "must be numbers"),
        ([None, 1], "must be numbers"),
        (None, "must be numbers"),
        ([1j, 1], "must be numbers"),
        ([[1, 0], [1]], "rows of equal length"),
    ],
)
def test_each_invalid_preference_has_its_own_message(preference, message):
    with pytest.raises(ValueError, match=message):
        check_preference(preference, 2)


def test_the_first_weight_ascends_on_a_grid_of_two_objectives():
    assert_array_equal(preference_grid(2, 100), [[i / 100, (100 - i) / 100] for i in range(101)])


def test_a_grid_of_three_objectives_by_hand():
    halves = [[0, 0, 2], [0, 1, 1], [0, 2, 0], [1, 0, 1], [1, 1, 0], [2, 0, 0]]
    assert_array_equal(preference_grid(3, 2) * 2, halves)


def test_a_grid_holds_each_point_once():
    grid = preference_grid(6, 10)
    assert grid.shape == np.unique(grid, axis=0).shape == (3003, 6)  # C(15, 5)
    assert_allclose(grid.sum(1), 1.0)


@pytest.mark.parametrize(("n_objectives", "divisions"), [(2, 1_000_000), (20, 100), (3, 10**30)])
def test_a_huge_grid_is_refused(n_objectives, divisions):
    with pytest.raises(ValueError, match="more than 1,000,000 points"):
        preference_grid(n_objectives, divisions)


@pytest.mark.parametrize(("n_objectives", "divisions"), [(0, 3), (2, 0), (2, 2.5), (2, True)])
def test_grid_sizes_must_be_positive_integers(n_objectives, divisions):
    with pytest.raises(ValueError, match="integer of at least 1"):
        preference_grid(n_objectives, divisions)


@pytest.mark.parametrize(
    ("n_objectives", "max_points", "size"),
    # In 6-D, 10 divisions give C(15, 5) = 3003 points and 9 give C(14, 5) = 2002.
    [(2, 101, 101), (6, 3003, 3003), (6, 3002, 2002), (6, 2, 6), (1, 10**12, 1)],
)
def test_the_largest_grid_that_fits(n_objectives, max_points, size):
    assert largest_grid(n_objectives, max_points).shape == (size, n_objectives)


@pytest.mark.parametrize(("kind", "share"), [("half_normal", 0.070447), ("dirichlet", 0.1)])
def test_samples_follow_their_distribution(kind, share):
    # Half-normal: w1 < 0.1 means |z1| / |z2| < 1/9, which has probability (2 / pi) atan(1/9).
    # The standard error of either share is below 0.0007.
    weights = sample_preferences(200_000, 2, np.random.default_rng(0), kind)
    assert (weights[:, 0] < 0.1).mean() == pytest.approx(share, abs=0.0025)
    assert weights.min() >= 0
    assert_allclose(weights.sum(1), 1.0)


@pytest.mark.parametrize("kind", ["half_normal", "dirichlet"])
def test_one_sample_keeps_its_leading_axis_and_follows_the_seed(kind):
    first, second = (sample_preferences(1, 3, np.random.default_rng(4), kind) for _ in range(2))
    assert first.shape == (1, 3)
    assert_array_equal(first, second)


def test_an_unknown_distribution_is_refused():
    with pytest.raises(ValueError, match="'half_normal' or 'dirichlet'"):
        sample_preferences(1, 2, np.random.default_rng(0), "uniform")


def test_projection_by_hand():
    # With the two largest entries kept, the threshold is (0.5 + 0.8 - 1) / 2 = 0.15.
    assert_allclose(project_to_simplex([0.5, 0.8, -0.1]), [0.35, 0.65, 0.0])
    assert_allclose(project_to_simplex([[0.2, 0.8], [-3, -3]]), [[0.2, 0.8], [0.5, 0.5]])
    assert_array_equal(project_to_simplex([1.7e308, -1.7e308, 0]), [1, 0, 0])


def test_no_grid_point_is_nearer_than_the_projection():
    points = np.random.default_rng(0).normal(size=(50, 3))
    projected = project_to_simplex(points)
    nearest = np.linalg.norm(points[:, None] - preference_grid(3, 40), axis=-1).min(1)
    assert_allclose(projected.sum(1), 1.0)
    assert (np.linalg.norm(points - projected, axis=1) <= nearest + 1e-12).all()


@pytest.mark.parametrize("points", [1.0, [], [np.nan, 0.0]])
def test_projection_refuses_what_is_not_a_point(points):
    with pytest.raises(ValueError, match=r"shape|finite"):
        project_to_simplex(points)
