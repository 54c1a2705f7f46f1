"""The report's estimates, against values worked out by hand."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, trim_mean

from marl_runner.reporting import statistics
from marl_runner.reporting.statistics import bootstrap, interquartile_mean, probability_of_improvement


def strata(*tasks):
    return [np.array(runs, float) for runs in tasks]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([[7]], 7),
        ([[0, 1, 8]], 3),  # floor(3 / 4) = 0 are cut: the mean.
        ([[100, 1, 0, 8, 3]], 4),  # One is cut at each end: (1 + 3 + 8) / 3.
        ([[0, 1, 2, 3], [4, 10, 50, 90]], 4.75),  # Pooled, two at each end: (2 + 3 + 4 + 10) / 4.
        # A lone run weighs 1/2 and the others 1/6 each. Sorted, they cover 0: 0 to 1/6, 6: 1/6 to 1/3,
        # 12: 1/3 to 5/6, 30: the rest. From 1/4 to 3/4 that is (6 * 1/12 + 12 * 5/12) / (1/2) = 11.
        # Pooling without weights would give (6 + 12) / 2 = 9.
        ([[12], [30, 0, 6]], 11),
    ],
)
def test_interquartile_mean(tasks, expected):
    assert interquartile_mean(strata(*tasks)) == pytest.approx(expected)


def test_median_and_mean_are_of_the_tasks_means():
    tasks = strata([0, 0, 3], [2], [8, 10])  # Means 1, 2 and 9.
    assert (statistics.median(tasks), statistics.mean(tasks)) == (2, 4)


def test_profile_weighs_tasks_alike_and_is_strict():
    # Above 0: (3/4 + 1) / 2. Above 1/2: (1/4 + 1) / 2. Above 1: none.
    shares = statistics.share_above(strata([0, 0.5, 0.5, 1], [0.6]), np.array([0, 0.5, 1]))
    assert shares.tolist() == [7 / 8, 5 / 8, 0]


def test_probability_of_improvement_counts_ties_as_halves_and_averages_tasks():
    # First task: 1 beats 0; 2 beats 0 and ties; 3 beats both: 4.5 of 6. Second: 5 beats one of 4.
    tasks = strata([1, 2, 3], [0, 2], [5], [4, 6, 7, 8])
    assert probability_of_improvement(tasks) == pytest.approx((4.5 / 6 + 1 / 4) / 2)


def test_estimates_agree_with_scipy():
    scores = np.random.default_rng(0).integers(9, size=(3, 7)).astype(float)
    assert interquartile_mean(list(scores)) == pytest.approx(trim_mean(scores, 0.25, axis=None))
    wins = mannwhitneyu(scores[0], scores[1, :5]).statistic
    assert probability_of_improvement([scores[0], scores[1, :5]]) == pytest.approx(wins / 35)


def test_interval_is_the_percentiles_of_the_redrawn_runs():
    # Of 8 draws from four 0s and four 1s, at most 0, 1 or 2 are 1s with chances 1, 9 and 37 in 256:
    # 0.4%, 3.5% and 14%. So the 2.5% point of the mean is 1/8, where a 90% interval would start at 2/8.
    estimate = bootstrap(statistics.mean, strata([0, 1] * 4), resamples=10_000, seed=0)
    assert tuple(estimate) == (1 / 2, 1 / 8, 7 / 8)


def test_runs_are_redrawn_within_their_task():
    # No task has any spread, so neither has the mean. Redrawing across tasks would give 0 to 1.
    assert tuple(bootstrap(statistics.mean, strata([0, 0], [1, 1]), resamples=600, seed=0)) == (0.5, 0.5, 0.5)


def test_each_step_of_a_curve_gets_its_own_interval():
    # Two draws from two runs are both the lower one a quarter of the time, so the interval is the range.
    curve = bootstrap(interquartile_mean, strata([[0, 2], [5, 1], [7, 7]]), resamples=600, seed=0)
    assert np.array(curve).tolist() == [[1, 3, 7], [0, 1, 7], [2, 5, 7]]


def test_one_run_gives_no_interval():
    value, low, high = bootstrap(statistics.mean, strata([1], [2, 4]), resamples=10, seed=0)
    assert value == 2
    assert np.isnan([low, high]).all()


def test_the_seed_determines_the_interval():
    tasks = list(np.random.default_rng(0).normal(size=(2, 6)))
    first, again, other = (bootstrap(interquartile_mean, tasks, resamples=200, seed=s) for s in (1, 1, 2))
    assert first == again != other
