"""Scores for the returns of a multi-objective policy.

Throughout, `returns` [N, K] holds the return obtained at each of `preferences` [N, K], which are normalised
here, and `optimal` [M, K] is the true front. Discount `returns` and `optimal` in the same way.
"""

from functools import lru_cache

import moocore
import numpy as np
import scipy
from numpy.typing import ArrayLike

from marl_morl.checks import Floats, as_floats, check_returns
from marl_morl.corners import TooManyCorners, corner_weights
from marl_morl.fronts import best_utility, convex_coverage_set, maximin_weight, pareto_front
from marl_morl.preferences import check_preference


def _check_optimal(optimal: ArrayLike, points: Floats) -> Floats:
    front = check_returns(optimal, "optimal")
    if len(points) and front.shape[1] != points.shape[1]:
        raise ValueError(
            f"returns has {points.shape[1]} objectives and optimal has {front.shape[1]}. "
            "Pass the front of the task that gave these returns."
        )
    return front


def _check_weights(preferences: ArrayLike, points: Floats) -> Floats:
    weights = np.atleast_2d(check_preference(preferences, points.shape[1]))
    if len(weights) == 0:
        raise ValueError("preferences is empty. Pass at least one preference.")
    return weights


def _check_pairs(returns: ArrayLike, preferences: ArrayLike) -> tuple[Floats, Floats]:
    points = check_returns(returns)
    weights = _check_weights(preferences, points)
    if len(weights) != len(points):
        raise ValueError(
            f"Got {len(points)} returns for {len(weights)} preferences. "
            "Pass the return obtained at each preference, in the same order."
        )
    return points, weights


def _regrets(returns: ArrayLike, preferences: ArrayLike, optimal: ArrayLike) -> tuple[Floats, Floats]:
    """Return u*(w) - w . V_w and u*(w), each [N]."""
    points, weights = _check_pairs(returns, preferences)
    best = best_utility(_check_optimal(optimal, points), weights)
    return best - (weights * points).sum(1), best


@lru_cache(maxsize=8)
def _cached_coverage_set(data: bytes, n_objectives: int) -> Floats:
    return convex_coverage_set(np.frombuffer(data).reshape(-1, n_objectives))


def coverage(returns: ArrayLike, optimal: ArrayLike, *, tolerance: float = 1e-3) -> float:
    """Return the coverage ratio 2PR / (P + R) of Yang et al. (2019), or 0 if nothing matches.

    P is the share of returns, repeats counted, that match a point of the convex coverage set of `optimal`,
    and R the share of that set which is matched. It means little on a stochastic task.

    Args:
        returns: [N, K].
        optimal: [M, K]. Points that no preference singles out are ignored.
        tolerance: Two points match when their L1 distance is below it. The paper's code uses 0.3 on Deep Sea
            Treasure and 0.5 on Fruit Tree.
    """
    if not 0.0 < tolerance < np.inf:
        raise ValueError(f"tolerance={tolerance} must be a positive, finite distance. Try 1e-3.")
    points = check_returns(returns, allow_empty=True)
    front = _check_optimal(optimal, points)
    if len(points) == 0:
        return 0.0
    wanted = _cached_coverage_set(front.tobytes(), front.shape[1])
    matches = scipy.spatial.distance.cdist(points, wanted, "cityblock") < tolerance
    precision, recall = matches.any(1).mean(), matches.any(0).mean()
    return float(2 * precision * recall / (precision + recall)) if precision else 0.0


def adaptation_error(returns: ArrayLike, preferences: ArrayLike, optimal: ArrayLike) -> float:
    """Return the mean of |u*(w) - w . V_w| / max(|u*(w)|, 1), where u* is the optimal utility.

    Yang et al. (2019) divide by |u*| alone, which lets a preference whose optimum is near 0 swamp the mean.
    """
    regrets, best = _regrets(returns, preferences, optimal)
    return float((np.abs(regrets) / np.maximum(np.abs(best), 1.0)).mean())


def mean_regret(returns: ArrayLike, preferences: ArrayLike, optimal: ArrayLike) -> float:
    """Return the mean of u*(w) - w . V_w, where u* is the optimal utility."""
    return float(_regrets(returns, preferences, optimal)[0].mean())


def mean_utility(returns: ArrayLike, preferences: ArrayLike) -> float:
    """Return the mean of w . V_w: what a user gets by stating a preference."""
    points, weights = _check_pairs(returns, preferences)
    return float((weights * points).sum(1).mean())


def expected_utility(returns: ArrayLike, preferences: ArrayLike) -> float:
    """Return the mean over w of max over V of w . V: what a user gets by picking from the whole set.

    It is never below `mean_utility`. Rows are not paired, so the two counts may differ.
    """
    points = check_returns(returns)
    return float(best_utility(np.unique(points, axis=0), _check_weights(preferences, points)).mean())


def max_utility_loss(
    returns: ArrayLike, optimal: ArrayLike, *, preferences: ArrayLike | None = None
) -> float:
    """Return the most utility that any preference loses by picking from `returns` and not from `optimal`.

    Args:
        returns: [N, K], taken as a set.
        optimal: [M, K].
        preferences: [P, K] to search. None is exact over the simplex, where the worst case lies at a corner
            weight of `returns`; if those are too many, one linear programme per optimal point finds it.
    """
    points = pareto_front(check_returns(returns))
    front = _check_optimal(optimal, points)
    if preferences is not None:
        weights = _check_weights(preferences, points)
    else:
        try:
            weights = corner_weights(points)
        except TooManyCorners:
            weights = np.array([maximin_weight(value - points) for value in pareto_front(front)])
    return float((best_utility(front, weights) - best_utility(points, weights)).max())


def hypervolume(returns: ArrayLike, reference: ArrayLike) -> float:
    """Return the exact volume that [N, K] returns dominate above the [K] reference; 0 if there are none.

    Points that are not above the reference in every objective add nothing. Volumes can be compared only
    under the same reference and discount.

    The cost grows exponentially with K. On one core, 128 undominated points in 6 objectives take
    milliseconds, while 100 in 8, 50 in 10 or 20 in 15 take about a second, and a few times as many take far
    longer. moocore refuses more than 31 objectives.
    """
    points = check_returns(returns, allow_empty=True)
    origin = as_floats(reference, "reference")
    if origin.ndim != 1 or len(origin) == 0 or points.shape[1] not in (0, len(origin)):
        raise ValueError(
            f"Got a reference of shape {list(origin.shape)} for returns of shape {list(points.shape)}. "
            "Pass one lower bound per objective."
        )
    points = points.reshape(-1, len(origin))
    front = pareto_front(points[(points > origin).all(1)])
    if len(front) < 2:
        return float((front - origin).prod(1).sum())
    return float(moocore.hypervolume(front, ref=origin, maximise=True))


def sparsity(returns: ArrayLike) -> float:
    """Return the squared gaps between sorted neighbours, summed over objectives and divided by n - 1.

    Only the n distinct undominated rows of [N, K] returns count. Lower is denser, but fewer than two points
    score 0, so read it beside `hypervolume`.
    """
    front = pareto_front(returns)
    if len(front) < 2:
        return 0.0
    return float((np.diff(np.sort(front, axis=0), axis=0) ** 2).sum() / (len(front) - 1))
