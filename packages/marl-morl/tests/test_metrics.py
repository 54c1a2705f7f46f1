import numpy as np
import pytest

from marl_morl.metrics import (
    adaptation_error,
    coverage,
    expected_utility,
    hypervolume,
    max_utility_loss,
    mean_regret,
    mean_utility,
    sparsity,
)
from marl_morl.preferences import preference_grid

G101 = preference_grid(2, 100)


def true_front(name, **options):
    return np.array(pytest.importorskip("mo_gymnasium").make(name, **options).unwrapped.pareto_front(0.99))


def play_best(front, preferences):
    front = np.asarray(front)
    return front[(preferences @ front.T).argmax(1)]


def best_fixed_utility(front, preferences):
    return max(mean_utility(np.tile(value, (len(preferences), 1)), preferences) for value in front)


def close(expected):
    return pytest.approx(expected, abs=1e-5, rel=2e-7)


def test_utilities_and_regrets_by_hand():
    optimal = [[4, 0], [0, 0.5], [3, 0.25]]
    preferences = [[2, 0], [0, 5], [1, 1]]  # (1, 0), (0, 1), (1/2, 1/2), with optima 4, 0.5, 2
    returns = [[3, 0.25], [4, 0], [0, 0.5]]  # utilities 3, 0, 0.25, so regrets 1, 0.5, 1.75
    scores = [
        (mean_utility(returns, preferences), 3.25 / 3),
        (expected_utility(returns, preferences), 6.5 / 3),
        (mean_regret(returns, preferences, optimal), 3.25 / 3),
        (adaptation_error(returns, preferences, optimal), (1 / 4 + 0.5 / 1 + 1.75 / 2) / 3),
        (max_utility_loss(returns, optimal), 0.0),
        (coverage(returns, optimal), 1.0),
        # Sorted gaps are (3, 1) and (0.25, 0.25).
        (sparsity(returns), (9 + 1 + 0.0625 + 0.0625) / 2),
        (hypervolume(returns, [0, 0]), 0.75),
    ]
    for score, expected in scores:
        assert type(score) is float
        assert score == close(expected)


def test_adaptation_error_stays_small_where_the_optimum_is_near_zero():
    # Without the floor of 1 this would be 0.1 / 0.002 = 50.
    assert adaptation_error([[-0.098, 0]], [[1, 0]], [[0.002, 0]]) == close(0.1)


def test_regret_keeps_its_sign_and_adaptation_error_does_not():
    assert mean_regret([[-3, 0]], [[1, 0]], [[-4, 0]]) == close(-1)
    assert adaptation_error([[-3, 0]], [[1, 0]], [[-4, 0]]) == close(1 / 4)


def test_coverage_counts_repeats_and_ignores_points_outside_the_coverage_set():
    optimal = [[4, 0], [0, 4], [3, 3], [3.5, 1]]  # The last is undominated but never the best.
    returns = [[4, 0], [4, 0], [0, 4], [3.5, 1]]
    # P = 3/4 and R = 2/3.
    assert coverage(returns, optimal) == close(12 / 17)


def test_coverage_matches_by_l1_distance_below_the_tolerance():
    assert coverage([[1.25, 1.25]], [[1, 1]], tolerance=0.5) == 0.0
    assert coverage([[1.25, 1.25]], [[1, 1]], tolerance=0.51) == 1.0


@pytest.mark.filterwarnings("error")
def test_coverage_is_zero_when_nothing_matches():
    assert coverage([[0, 0]], [[1, 2]]) == coverage([], [[1, 2]]) == 0.0


def test_coverage_notices_a_front_changed_in_place():
    optimal = np.array([[1.0, 0.0], [0.0, 1.0]])
    assert coverage([[1, 0]], optimal) == close(2 / 3)
    optimal[1] = 0
    assert coverage([[1, 0]], optimal) == 1.0


def test_hypervolume_ignores_repeated_dominated_and_low_points():
    # Two 1 x 2 rectangles that share a unit square.
    assert hypervolume([[1, 2], [2, 1], [1, 2], [1, 1], [-1, 9], [9, 0], [-3, -3]], [0, 0]) == 3.0


@pytest.mark.parametrize("returns", [[], np.empty((0, 2)), [[-1, 5]]])
def test_hypervolume_of_nothing_is_zero(returns):
    assert hypervolume(returns, [0, 0]) == 0.0


def test_hypervolume_of_one_objective_is_a_length():
    assert hypervolume([[2], [5]], [1]) == 4.0


def test_sparsity_counts_only_distinct_undominated_points():
    assert sparsity([[0, 3], [0, 3], [2, 0], [2, 0], [0, 0]]) == 2**2 + 3**2
    assert sparsity([[1, 2], [1, 2]]) == sparsity([]) == 0.0


@pytest.mark.parametrize("n_objectives", [2, 3, 20])
def test_the_largest_loss_lies_between_the_unit_preferences(n_objectives):
    # At the centre the units are worth 1 / K. With K = 20 they have a million corners.
    units = np.eye(n_objectives)
    optimal = np.vstack([units, np.full(n_objectives, 0.9)])
    assert max_utility_loss(units, optimal) == close(0.9 - 1 / n_objectives)
    assert max_utility_loss(units, optimal, preferences=units) == 0.0


@pytest.mark.parametrize(
    ("depth", "volume", "spread", "utility", "fixed"),
    [
        (None, 360.4009, 12.619366, 5.562961, 3.193628),
        (5, 6920.582, 0.939520, 5.199376, 3.865957),
        (6, 9302.378, 0.268636, 5.254049, 3.760609),
        (7, 12302.338, 0.074033, 5.295482, 3.765057),
    ],
    ids=["deep-sea-treasure", "fruit-tree-5", "fruit-tree-6", "fruit-tree-7"],
)
def test_scores_of_an_optimal_policy(depth, volume, spread, utility, fixed):
    if depth is None:
        front, reference, grid = true_front("deep-sea-treasure-v0"), [0, -25], G101
    else:
        front, reference, grid = true_front("fruit-tree-v0", depth=depth), [0] * 6, preference_grid(6, 10)
    returns = play_best(front, grid)
    assert hypervolume(returns, reference) == close(volume)
    assert sparsity(returns) == close(spread)
    assert mean_utility(returns, grid) == close(utility)
    assert expected_utility(returns, grid) == close(utility)
    assert best_fixed_utility(front, grid) == close(fixed)
    assert coverage(returns, front) == 1.0
    assert adaptation_error(returns, grid, front) == close(0)
    assert mean_regret(returns, grid, front) == close(0)
    assert max_utility_loss(returns, front) == close(0)


@pytest.mark.parametrize(("depth", "reached"), [(5, 30), (6, 56), (7, 98)])
def test_a_coarse_grid_misses_some_fruit(depth, reached):
    front = true_front("fruit-tree-v0", depth=depth)
    # P = 1 and R = reached / leaves.
    assert coverage(play_best(front, preference_grid(6, 5)), front) == close(2 / (1 + 2**depth / reached))


@pytest.mark.parametrize("depth", [5, 7])
def test_a_front_discounted_for_another_depth_matches_nothing(depth):
    front = true_front("fruit-tree-v0", depth=depth)
    assert coverage(front, front * 0.99 ** (6 - depth)) == 0.0


def test_scores_of_the_two_ends_of_deep_sea_treasure():
    front = true_front("deep-sea-treasure-v0")
    returns = play_best([[0.7, -1], [19.777976, -17.383138]], G101)
    assert hypervolume(returns, [0, -25]) == close(162.114319)
    assert expected_utility(returns, G101) == close(5.025863)
    assert mean_regret(returns, G101, front) == close(0.537098)
    assert adaptation_error(returns, G101, front) == close(0.289103)
    assert coverage(returns, front, tolerance=0.3) == close(1 / 3)  # P = 1, R = 1/5
    assert max_utility_loss(returns, front, preferences=G101) == close(2.653016)
    assert max_utility_loss(returns, front) == close(2.681553)


def test_scores_of_the_paint_shop_front():
    front = np.array([(3, 24), (4, 10), (5, 6), (6, 4), (8, 2), (10, 0)]) * [-1, -0.25]
    # Strips from the left have widths 1, 2, 2, 1, 1, 1 and heights 7, 6.5, 6, 5.5, 4.5, 1.
    assert hypervolume(front, [-11, -7]) == close(43)
    assert expected_utility(front, G101) == close(-2.693564)
    assert best_fixed_utility(front, G101) == close(-3.25)


def test_scores_of_the_item_gathering_front():
    front, grid = [(1, 3, 1), (2, 2, 2), (3, 1, 2), (3, 2, 1)], preference_grid(3, 10)
    # The 2 x 2 x 2 cube, two more unit cubes under (3, 1, 2), one under (3, 2, 1) and one under (1, 3, 1).
    assert hypervolume(front, [0, 0, 0]) == close(12)
    assert coverage(front[:3], front) == close(6 / 7)  # All four count: P = 1, R = 3/4.
    assert expected_utility(front, grid) == close(2.340909)
    assert best_fixed_utility(front, grid) == close(2)


def test_scores_of_the_dialogue_front():
    success = [0, 6.86, 14.716958, 15.216244, 15.282421, 15.456913, 15.679524, 15.829377]
    turns = [1, 4, 9.047861, 9.390601, 9.448482, 9.807326, 10.330833, 10.721554]
    front = np.column_stack([success, np.negative(turns)])
    assert hypervolume(front, [0, -13]) == close(96.321656)
    assert expected_utility(front, G101) == close(4.555211)
    assert best_fixed_utility(front, G101) == close(2.916970)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mean_utility([[1, 2]], [[1, 0], [0, 1]]), "1 returns for 2 preferences"),
        (lambda: mean_utility([], []), "returns is empty"),
        (lambda: mean_utility([[1, 2]], [[1, -1]]), "negative"),
        (lambda: expected_utility([[1, 2]], [[1, 0, 0]]), "3 preference weights for 2"),
        (lambda: expected_utility([[1, 2]], np.empty((0, 2))), "preferences is empty"),
        (lambda: mean_regret([[1, 2]], [[1, 0]], [[1, 2, 3]]), "2 objectives and optimal has 3"),
        (lambda: adaptation_error([[1, 2]], [[1, 0]], [[1, np.inf]]), "optimal must be finite"),
        (lambda: max_utility_loss([[1, 2]], []), "optimal is empty"),
        (lambda: coverage([[1, 2]], [[1, 2]], tolerance=0), "positive"),
        (lambda: coverage([[np.nan, 2]], [[1, 2]]), "returns must be finite"),
        (lambda: hypervolume([[1, 2]], [0, 0, 0]), "one lower bound per objective"),
        (lambda: hypervolume([[1, 2]], [0, -np.inf]), "reference must be finite"),
        (lambda: sparsity([1, 2]), r"\[N, K\]"),
    ],
)
def test_invalid_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
