"""The compiled inner loops of point-based value iteration. `by_state` [S, V] holds V vectors as columns."""

import numpy as np

from marl_envs.compiled import allocating_kernel, kernel
from marl_envs.pomdp.flat import Beliefs, FlatModel, SparseRows
from marl_envs.pomdp.simulator_kernels import predict

ROUNDING = 1e-12


@allocating_kernel
def sweep(
    flat: FlatModel,
    discount: float,
    points: Beliefs,
    order: np.ndarray,
    tol: float,
    by_state: np.ndarray,
    actions: np.ndarray,
    best: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Visit the N points in `order`, and return the last four arguments anew.

    They are the vectors, their actions [V], and each point's best vector [N] and value [N]. No point's
    value falls.
    """
    n_points, n_states = len(values), len(by_state)
    vectors, new_actions, count = np.empty((n_points, n_states)), np.empty(n_points, np.int64), 0
    new_best, new_values = np.zeros(n_points, np.int64), np.full(n_points, -np.inf)
    mass, reached = np.zeros(n_states), np.empty(n_states, np.int32)
    scores = np.empty((flat.n_observations, by_state.shape[1]))
    for point in order:
        if new_values[point] > values[point] + tol:
            continue
        value, action, plan = _look_ahead(
            flat, discount, points, point, by_state, best[point], mass, reached, scores
        )
        if max(value, values[point]) <= new_values[point] + ROUNDING:
            continue
        if value >= values[point]:
            _write_vector(flat, discount, action, plan, by_state, vectors[count])
            new_actions[count] = action
        else:
            for state in range(n_states):
                vectors[count, state] = by_state[state, best[point]]
            new_actions[count] = actions[best[point]]
        for other in range(n_points):
            worth = _dot(points, other, vectors[count])
            if worth > new_values[other]:
                new_best[other], new_values[other] = count, worth
        count += 1
    columns = np.empty((n_states, count))
    for state in range(n_states):
        for vector in range(count):
            columns[state, vector] = vectors[vector, state]
    return columns, new_actions[:count].copy(), new_best, new_values


@kernel
def _dot(points: Beliefs, point: int, vector: np.ndarray) -> float:
    total = 0.0
    for place in range(points.sizes[point]):
        total += points.chances[point, place] * vector[points.states[point, place]]
    return total


@allocating_kernel
def _look_ahead(
    flat: FlatModel,
    discount: float,
    points: Beliefs,
    point: int,
    by_state: np.ndarray,
    fallback: int,
    mass: np.ndarray,
    reached: np.ndarray,
    scores: np.ndarray,
) -> tuple[float, int, np.ndarray]:
    """Return the backed-up value at a point, its action, and the vector to follow each observation [Z].

    Observations that cannot occur get the vector `fallback`. The last three arguments are scratch space.
    """
    best_value, best_action, best_plan = -np.inf, 0, np.zeros(len(scores), np.int64)
    for action in range(len(flat.ends)):
        arrived = reached[: predict(flat, points, point, action, mass, reached)]
        possible = _score(flat.sights, action, mass, arrived, by_state, scores)
        value, plan = _dot(points, point, flat.rewards[action]), np.full(len(scores), fallback)
        for seen in range(len(scores)):
            if possible[seen]:
                plan[seen] = scores[seen].argmax()
                value += discount * scores[seen, plan[seen]]
        if value > best_value:
            best_value, best_action, best_plan = value, action, plan
    return best_value, best_action, best_plan


@allocating_kernel
def _score(
    sights: SparseRows,
    action: int,
    mass: np.ndarray,
    arrived: np.ndarray,
    by_state: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    """Set scores[o, v] = sum over s' of mass[s'] O[a, s', o] v(s'), and clear `mass` at the `arrived` states.

    Returns which observations are possible, [Z] bool. The other rows of `scores` mean nothing.
    """
    first, target, chance, offset = sights.first, sights.column, sights.chance, action * len(mass)
    entries = 0
    for state in arrived:
        entries += first[offset + state + 1] - first[offset + state]
    dense = 4 * entries > len(scores) * len(mass) > 64  # A matrix product is then faster, zeros and all.
    possible, joint = np.zeros(len(scores), np.bool_), np.zeros((len(scores), len(mass) if dense else 0))
    for state in arrived:
        for entry in range(first[offset + state], first[offset + state + 1]):
            seen, weight = target[entry], mass[state] * chance[entry]
            if dense:
                joint[seen, state] = weight
            else:
                score, column = scores[seen], by_state[state]
                if not possible[seen]:
                    score[:] = 0
                for vector in range(len(score)):
                    score[vector] += weight * column[vector]
            possible[seen] = True
        mass[state] = 0
    if dense:
        np.dot(joint, by_state, scores)
    return possible


@allocating_kernel
def _write_vector(
    flat: FlatModel, discount: float, action: int, plan: np.ndarray, by_state: np.ndarray, out: np.ndarray
) -> None:
    """Set out(s) = r[s, a] + discount * sum over s' and o of T[a, s, s'] O[a, s', o] plan[o](s')."""
    moves, sights, offset = flat.moves, flat.sights, action * len(out)
    arrival = np.zeros(len(out))
    for state in range(len(out)):
        for entry in range(sights.first[offset + state], sights.first[offset + state + 1]):
            arrival[state] += sights.chance[entry] * by_state[state, plan[sights.column[entry]]]
    restart = 0.0
    if not flat.episodic:
        for entry in range(moves.first[-2], moves.first[-1]):
            restart += moves.chance[entry] * arrival[moves.column[entry]]
    for state in range(len(out)):
        future = restart if flat.ends[action, state] else 0.0
        for entry in range(moves.first[offset + state], moves.first[offset + state + 1]):
            future += moves.chance[entry] * arrival[moves.column[entry]]
        out[state] = flat.rewards[action, state] + discount * future
