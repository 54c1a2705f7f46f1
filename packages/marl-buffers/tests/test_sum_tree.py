"""The tree under prioritised replay, at every depth."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from marl_buffers.sum_tree import SumTree

every_depth = pytest.mark.parametrize("size", [70, 1025, 40_001], ids=["1 level", "2 levels", "3 levels"])


class Fixed:
    """A generator whose uniform numbers are all `value`."""

    def __init__(self, value):
        self.value, self.calls = value, 0

    def random(self, shape):
        self.calls += 1
        return np.full(shape, self.value)


@every_depth
def test_frequencies_follow_the_weights_within_and_between_branches(size):
    tree, index = SumTree(size), np.array([0, 31, 32, size - 1])
    tree.set(index, np.array([1.0, 2.0, 3.0, 4.0]))
    drawn, counts = np.unique(tree.draw(10_000, np.random.default_rng(0)), return_counts=True)
    assert_equal(drawn, index)
    assert counts == pytest.approx([1000, 2000, 3000, 4000], abs=200)  # four standard errors


@every_depth
def test_the_extreme_uniform_numbers_draw_the_first_and_last_positive_weights(size):
    tree, rng = SumTree(size), np.random.default_rng(0)
    for _ in range(20):
        tree.set(np.arange(5, size - 5), rng.uniform(0.1, 1, size - 10))
        assert tree.draw(1, Fixed(0.0)) == 5
        assert tree.draw(1, Fixed(np.nextafter(1, 0))) == size - 6


@every_depth
def test_huge_weights_that_came_and_went_leave_no_trace(size):
    used, fresh, rng = SumTree(size), SumTree(size), np.random.default_rng(0)
    index, weights = np.arange(size), rng.random(size) * 1e-5
    used.set(index, weights)
    for _ in range(20):
        some = rng.integers(size, size=9)
        used.set(some, 1e30)
        assert np.isin(used.draw(4, rng), some).all()
        used.set(some, weights[some])
    fresh.set(index, weights)
    assert_equal(used.draw(500, np.random.default_rng(1)), fresh.draw(500, np.random.default_rng(1)))


@every_depth
def test_distinct_draws_take_at_most_a_round_each_and_leave_the_weights_as_they_were(size):
    tree, index, rng = SumTree(size), np.arange(10) * (size // 10), Fixed(0.5)
    tree.set(index, 1e20 ** np.arange(10.0))
    before = tree.weights.copy()
    assert_equal(tree.draw_distinct(10, rng), index[::-1])
    assert rng.calls == 10
    assert_equal(tree.weights, before)
