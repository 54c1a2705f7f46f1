import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marl_morl.inference import fit_preference, infer_preference


@pytest.fixture(scope="module")
def fruit():
    env = pytest.importorskip("mo_gymnasium").make("fruit-tree-v0", depth=6)
    return np.array(env.unwrapped.pareto_front(0.99))


def search(front, hidden, seed):
    """Infer with an optimal policy; also return the relative regrets of the result and of the uniform w."""

    def score(weight):
        return hidden @ front[(front @ weight).argmax()]

    result = infer_preference(score, len(hidden), seed=seed)
    return result, 1 - np.array([score(result.best), score(np.ones(len(hidden)))]) / score(hidden)


def test_one_round_by_hand():
    # With two objectives, projection moves the first weight by half the difference of the two steps.
    noise = np.random.default_rng(5).standard_normal((2, 2))
    moves = (noise[:, 0] - noise[:, 1]) / 2
    scores = iter([7.0, 3.0])  # Mean 5 and population deviation 2, so A = (1, -1).
    result = infer_preference(lambda _: next(scores), 2, rounds=1, episodes=2, sigma=0.1, rate=0.2, seed=5)
    assert_allclose(result.tried[:, 0], 0.5 + 0.1 * moves)
    assert result.mean[0] == pytest.approx(0.5 + 0.2 * (moves[0] - moves[1]) / 2)
    assert_array_equal(result.best, result.tried[0])
    assert_array_equal(result.scores, [7, 3])


def test_equal_scores_leave_the_mean_uniform():
    result = infer_preference(lambda _: 0.1, 4)
    assert_allclose(result.mean, 0.25, atol=1e-7)
    assert (result.tried.shape, result.scores.shape) == ((15, 4), (15,))
    assert_allclose(result.tried.sum(1), 1.0)
    assert result.tried.min() >= 0


def test_the_seed_fixes_the_search():
    first, same, other = (infer_preference(lambda w: w[0], 3, seed=seed).tried for seed in (1, 1, 2))
    assert_array_equal(first, same)
    assert not np.array_equal(first, other)


def test_one_hot_preferences_on_fruit_tree(fruit):
    results, regrets = zip(*(search(fruit, np.eye(6)[i % 6], i) for i in range(180)), strict=True)
    found, uniform = np.mean(regrets, axis=0)
    # Over many seeds: right in about 89%, with 4% regret.
    assert np.mean([result.mean.argmax() == i % 6 for i, result in enumerate(results)]) > 0.8
    assert found < 0.07
    assert uniform == pytest.approx(0.56, abs=0.01)


def test_mixed_preferences_on_fruit_tree(fruit):
    regrets = []
    for seed, hidden in enumerate(np.random.default_rng(0).dirichlet(np.ones(6), 100)):
        result, regret = search(fruit, hidden, seed)
        regrets.append(regret)
        returns = fruit[(result.tried @ fruit.T).argmax(1)]
        assert_allclose(fit_preference(returns, result.scores), hidden, atol=1e-6)
    found, uniform = np.mean(regrets, axis=0)
    assert found < 0.07
    assert uniform == pytest.approx(0.21, abs=0.05)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "finite"), (-np.inf, "finite"), (None, "one finite number"), ([1.0, 2.0], "one finite number")],
)
def test_an_invalid_score_is_an_error(value, message):
    with pytest.raises(ValueError, match=message):
        infer_preference(lambda _: value, 2)


@pytest.mark.parametrize("setting", [{"rounds": 0}, {"episodes": 0}, {"sigma": 0.0}, {"rate": np.nan}])
def test_invalid_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        infer_preference(lambda _: 0.0, 2, **setting)


@pytest.mark.parametrize("scale", [1.0, 1e9, 1e-9, [1e4, 1.0, 1.0, 1e-2]])
@pytest.mark.parametrize("hidden", [[0.1, 0.2, 0.3, 0.4], [0, 0.7, 0, 0.3], [0, 0, 1, 0]])
def test_three_exact_scores_identify_four_weights(scale, hidden):
    returns = np.random.default_rng(0).normal(size=(3, 4)) * scale
    assert_allclose(fit_preference(returns, returns @ hidden), hidden, atol=1e-6)


def test_the_fit_stays_on_the_simplex():
    # With unit returns the fit is the projection of the scores.
    assert_allclose(fit_preference(np.eye(3), [0.5, 0.8, -0.1]), [0.35, 0.65, 0], atol=1e-9)
    # (2w - 1)^2 + (1 - w - 1)^2 has slope 10w - 4.
    assert_allclose(fit_preference([[2, 0], [0, 1]], [1, 1]), [0.4, 0.6])


def test_too_few_scores_still_give_a_preference_that_fits():
    weight = fit_preference([[1, 2, 4]], [3])
    assert weight.min() >= 0
    assert (weight.sum(), weight @ [1, 2, 4]) == pytest.approx((1, 3))
    assert_array_equal(fit_preference([[0, 0]], [0]), [0.5, 0.5])


@pytest.mark.parametrize(
    ("returns", "scores", "message"),
    [([[1, 2]], [1, 2], "one each"), ([[1, 2]], [np.nan], "finite"), ([], [], "empty")],
)
def test_invalid_data_are_refused(returns, scores, message):
    with pytest.raises(ValueError, match=message):
        fit_preference(returns, scores)


def test_ratings_on_any_scale_give_the_same_preference():
    returns, hidden = np.array([[1.0, -1], [8, -3], [14, -7]]), np.array([0.9, 0.1])
    ratings = 5 + 0.1 * returns @ hidden
    assert fit_preference(returns, ratings, any_scale=True) == pytest.approx(hidden)
    assert fit_preference(returns, ratings) != pytest.approx(hidden, abs=0.1)
    assert fit_preference(returns, [3, 3, 3], any_scale=True).tolist() == [0.5, 0.5]
