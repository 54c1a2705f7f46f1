"""Geometry of a set of returns, all maximised: Pareto front, convex coverage set and corner weights."""

from contextlib import suppress

import moocore
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from marl_morl.preferences import Floats, as_floats, check_count, sample_preferences

MARGIN = 1e-7
"""A return counts as the only best for a preference when it leads by more utility than this."""

_ROUNDING = 4 * np.finfo(np.float64).eps


class TooManyCorners(ValueError):
    """Listing the corner weights of a set of returns would exceed the budget."""


def check_returns(returns: ArrayLike, name: str = "returns", *, allow_empty: bool = False) -> Floats:
    """Return a finite [N, K] float64 copy of returns. An empty list, if allowed, becomes [0, 0]."""
    points = as_floats(returns, name)
    if points.ndim in (1, 2) and len(points) == 0:
        if not allow_empty:
            raise ValueError(f"{name} is empty. Pass at least one return.")
        return points if points.ndim == 2 else np.empty((0, 0))
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(
            f"{name} has shape {list(points.shape)}. Pass [N, K]: a row per return, a column per objective."
        )
    return points


def best_utility(points: Floats, weights: Floats) -> Floats:
    """Return [M], the largest w . V over [N, K] points for each of [M, K] weights."""
    step = max(1, 1_000_000 // len(points))
    return np.concatenate([(weights[i : i + step] @ points.T).max(1) for i in range(0, len(weights), step)])


def rescale(points: Floats) -> tuple[Floats, Floats]:
    """Map each objective of [N, K] points onto [0, 1], and return them with the [K] divisors.

    A weight w ranks the given points as w * divisors ranks the new ones, so geometry can be done at unit
    scale. An objective that varies by no more than the margin becomes 0.
    """
    spread = np.ptp(points, axis=0)
    divisors = np.where(spread > MARGIN, spread, 1.0)
    return (points - points.min(0)) / divisors * (spread > MARGIN), divisors


def maximin_weight(gaps: Floats) -> Floats:
    """Return the [K] preference that maximises the least entry of [N, K] gaps @ w, by a linear programme."""
    count, n_objectives = gaps.shape
    result = scipy.optimize.linprog(
        np.append(np.zeros(n_objectives), -1.0),
        A_ub=np.column_stack([-gaps / (np.abs(gaps).max() or 1.0), np.ones(count)]),
        b_ub=np.zeros(count),
        A_eq=[[1.0] * n_objectives + [0.0]],
        b_eq=[1.0],
        bounds=[(0.0, None)] * n_objectives + [(None, None)],
        options={"presolve": False, "primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9},
    )
    if result.x is None:
        raise ValueError(f"Could not compare these returns: {result.message}. Round them and try again.")
    weight = np.maximum(result.x[:-1], 0.0)
    return weight / weight.sum()


def wins_somewhere(value: Floats, others: Floats) -> bool:
    """Say whether some preference rates the [K] value above all [N, K] others by more than the margin."""
    if len(others) == 0:
        return True
    gaps = value - others - MARGIN - _ROUNDING * np.maximum(np.abs(value), np.abs(others))
    if (gaps <= 0).all(1).any():
        return False
    # Only the sign of gaps @ w matters now, and scaling columns or rows keeps it.
    gaps /= np.maximum(np.abs(gaps).max(0), MARGIN)
    gaps /= np.abs(gaps).max(1, keepdims=True)
    # The shortest vector that dominates a mixture of the rows is zero if no weight wins, and else a weight
    # that does. Finding it is much faster than a linear programme, which is left the close calls.
    n_objectives = len(value)
    system = np.vstack([np.hstack([gaps.T, np.eye(n_objectives)]), np.zeros(len(gaps) + n_objectives)])
    system[-1, : len(gaps)] = 1.0
    with suppress(RuntimeError):
        solution, _ = scipy.optimize.nnls(system, np.append(np.zeros(n_objectives), 1.0))
        weight = np.maximum(solution[: len(gaps)] @ gaps, 0.0)
        if solution[: len(gaps)].sum() > 0.5 and weight.max() < 1e-14:
            return False
        if (gaps @ weight).min() > 0:
            return True
    return bool((gaps @ maximin_weight(gaps)).min() > 0)


def coverage_indices(points: Floats) -> list[int]:
    """Return the ascending indices of the [N, K] points that form their convex coverage set.

    Points are dropped one at a time from the first, so that the last of several nearly equal ones stays.
    """
    if len(points) < 2:
        return list(range(len(points)))
    # Most members already win at one of a few trial weights, and then need no linear programme.
    unit, divisors = rescale(points)
    n_objectives = points.shape[1]
    draws = sample_preferences(min(32 * len(points), 4096), n_objectives, np.random.default_rng(0))
    trials = np.vstack([np.eye(n_objectives), unit + 1e-12, draws]) / divisors
    trials /= trials.sum(1, keepdims=True)
    proven = np.zeros(len(points), dtype=bool)
    for weights in np.array_split(trials, 1 + len(trials) * len(points) // 1_000_000):
        utilities = weights @ points.T
        needed = MARGIN + 4 * _ROUNDING * (weights @ np.abs(points).max(0))
        close = utilities >= (utilities.max(1) - needed)[:, None]
        proven |= close[close.sum(1) == 1].any(0)

    kept = np.ones(len(points), dtype=bool)
    for index in np.flatnonzero(~proven):
        kept[index] = False
        kept[index] = wins_somewhere(points[index], points[kept])
    return np.flatnonzero(kept).tolist()


def pareto_front(returns: ArrayLike) -> Floats:
    """Return the distinct undominated rows of [N, K] returns, in ascending lexicographic order."""
    points = check_returns(returns, allow_empty=True)
    if len(points) == 0:
        return points
    points = np.unique(points, axis=0)
    if points.shape[1] == 1:
        return points[-1:]
    return points[moocore.is_nondominated(points, maximise=True)]


def convex_coverage_set(returns: ArrayLike) -> Floats:
    """Return the rows of [N, K] returns that are the only best, by more than 1e-7, for some preference.

    They are the part of the Pareto front that linear preferences are sure to reach, in the same order.
    One row stands for any that equal it to within the margin.
    """
    front = pareto_front(returns)
    return front[coverage_indices(front)]


def corner_weights(returns: ArrayLike, *, max_corners: int = 20_000) -> Floats:
    """Return the preferences at the vertices of u(w) = max over V of w . V.

    Between its corners u is linear, so whatever a new return can add to the set, it adds most at a corner.

    Args:
        returns: [N, K].
        max_corners: The budget. Counts grow fast with K: the K unit returns alone have 2^K - 1 corners.

    Returns:
        [C, K] in ascending lexicographic order, the K unit vectors among them.

    Raises:
        TooManyCorners: If there are more than max_corners, or if the search holds over
            3 * max(max_corners, 20,000) vertices on the way. That can also happen with few corners when, in
            ten or more objectives, many returns tie at the same preference.
    """
    max_corners = check_count(max_corners, "max_corners")
    unit, divisors = rescale(convex_coverage_set(check_returns(returns)))
    vertices = _vertices(unit, 3 * max(max_corners, 20_000))
    if vertices is not None:
        corners = _merge(np.vstack([np.eye(len(divisors)), vertices])) / divisors
        if len(corners) <= max_corners:
            return np.unique(corners / corners.sum(1, keepdims=True), axis=0)
    raise TooManyCorners(
        f"The corner weights of these {len(unit)} returns in {len(divisors)} objectives exceed the budget of "
        f"max_corners={max_corners}. Raise it, or use a grid or a sample of preferences instead."
    )


def _vertices(unit: Floats, limit: int) -> Floats | None:
    """Return the corner weights of [N, K] points in [0, 1], with repeats, or None once they pass limit.

    The cone {(w, u): w >= 0, u >= w . V} is cut by one V at a time. Each edge from a ray that is cut off to
    one that stays gives a new ray. A tie stays, as if V were slightly worse, so every ray lies on exactly K
    faces and every edge on K - 1. Faces have random 64-bit labels, whose sum is an edge's key.

    Qhull does the same job, but cannot be given a budget, and stalls on ties in many objectives.
    """
    count, n_objectives = unit.shape
    rng = np.random.default_rng(0)
    unit = rng.permutation(unit)  # A random order keeps the intermediate cones small.
    labels = rng.integers(2**64, size=n_objectives + count, dtype=np.uint64)

    # With one point, the rays are (e_k, V_k) and (0, 1); each lies on all faces but one.
    rays = np.eye(n_objectives + 1)
    rays[:-1, -1] = unit[0]
    faces = np.array([np.delete(labels[: n_objectives + 1], k) for k in range(n_objectives + 1)])
    edges, keys = _join(faces, np.ones(faces.shape, dtype=bool))

    for point, label in zip(unit[1:], labels[n_objectives + 1 :], strict=True):
        slack = rays @ np.append(-point, 1.0)
        stays = slack > -1e-12
        first, second = stays[edges]
        crossing, whole = first != second, first & second
        if stays.sum() + crossing.sum() > limit:
            return None
        inner, outer = np.where(first[crossing], edges[:, crossing], edges[::-1, crossing])
        new_rays = np.maximum(slack[inner, None], 0.0) * rays[outer] - slack[outer, None] * rays[inner]
        new_rays /= new_rays[:, :-1].sum(1, keepdims=True)
        shared = faces[outer] != (faces[outer].sum(1) - keys[crossing])[:, None]
        new_faces = np.where(shared, faces[outer], label)
        new_edges, new_keys = _join(new_faces, shared)

        index, offset = stays.cumsum() - 1, stays.sum()
        shortened = np.stack([index[inner], offset + np.arange(len(inner))])
        edges = np.hstack([index[edges.compress(whole, 1)], shortened, offset + new_edges])
        keys = np.concatenate([keys[whole], keys[crossing], new_keys])
        rays = np.vstack([rays.compress(stays, 0), new_rays])
        faces = np.vstack([faces.compress(stays, 0), new_faces])
    weights = rays[rays[:, :-1].any(1), :-1]
    return np.where(weights > 1e-12, weights, 0.0)


def _join(faces: NDArray[np.uint64], leave: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    """Pair rays whose [R, K] faces agree but for one marked in leave; return [2, E] ends and [E] keys."""
    keys = (faces.sum(1, keepdims=True) - faces)[leave]
    order = keys.argsort(kind="stable")
    return leave.nonzero()[0][order].reshape(-1, 2).T, keys[order[::2]]


def _merge(weights: Floats) -> Floats:
    """Keep the first of any rows that agree to within 1e-9."""
    # Rounding removes the bulk of the repeats, whose pairs would be too many to list.
    weights = weights[np.sort(np.unique(weights.round(10), axis=0, return_index=True)[1])]
    # A tree is slow in many dimensions, so it searches two random averages, which near rows share.
    averages = weights @ sample_preferences(2, weights.shape[1], np.random.default_rng(0)).T
    first, second = scipy.spatial.KDTree(averages).query_pairs(1e-9, p=np.inf, output_type="ndarray").T
    return np.delete(weights, second[np.abs(weights[first] - weights[second]).max(1) <= 1e-9], axis=0)
