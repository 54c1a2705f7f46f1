"""The compiled inner loops of point-based value iteration. `by_state` [S, V] holds V vectors as columns."""

import numpy as np
from numba import njit

from marl_envs.pomdp.kernels import predict
from marl_envs.pomdp.tables import Beliefs, Tables

ROUNDING = 1e-12


@njit(cache=True)
def sweep(
    tables: Tables,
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
    scores = np.empty((tables.n_observations, by_state.shape[1]))
    for point in order:
        if new_values[point] > values[point] + tol:
            continue
        value, action, plan = _look_ahead(
            tables, discount, points, point, by_state, best[point], mass, reached, scores
        )
        if max(value, values[point]) <= new_values[point] + ROUNDING:
            continue
        if value >= values[point]:
            _write_vector(tables, discount, action, plan, by_state, vectors[count])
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
    return vectors[:count].T.copy(), new_actions[:count].copy(), new_best, new_values


@njit(cache=True, inline="always")
def _dot(points: Beliefs, point: int, vector: np.ndarray) -> float:
    total = 0.0
    for place in range(points.sizes[point]):
        total += points.chances[point, place] * vector[points.states[point, place]]
    return total


@njit(cache=True)
def _look_ahead(
    tables: Tables,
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
    sights, n_vectors = tables.sights, by_state.shape[1]
    best_value, best_action, best_plan = -np.inf, 0, np.zeros(len(scores), np.int64)
    for action in range(len(tables.ends)):
        possible = np.zeros(len(scores), np.bool_)
        for state in reached[: predict(tables, points, point, action, mass, reached)]:
            line, column = action * len(mass) + state, by_state[state]
            for entry in range(sights.first[line], sights.first[line + 1]):
                seen, joint = sights.index[entry], mass[state] * sights.chance[entry]
                score = scores[seen]
                if not possible[seen]:
                    possible[seen] = True
                    score[:] = 0
                for vector in range(n_vectors):
                    score[vector] += joint * column[vector]
            mass[state] = 0
        value, plan = _dot(points, point, tables.rewards[action]), np.full(len(scores), fallback)
        for seen in range(len(scores)):
            if possible[seen]:
                plan[seen] = scores[seen].argmax()
                value += discount * scores[seen, plan[seen]]
        if value > best_value:
            best_value, best_action, best_plan = value, action, plan
    return best_value, best_action, best_plan


@njit(cache=True)
def _write_vector(
    tables: Tables, discount: float, action: int, plan: np.ndarray, by_state: np.ndarray, out: np.ndarray
) -> None:
    """Set out(s) = r[s, a] + discount * sum over s' and o of T[a, s, s'] O[a, s', o] plan[o](s')."""
    moves, sights, offset = tables.moves, tables.sights, action * len(out)
    arrival = np.zeros(len(out))
    for state in range(len(out)):
        for entry in range(sights.first[offset + state], sights.first[offset + state + 1]):
            arrival[state] += sights.chance[entry] * by_state[state, plan[sights.index[entry]]]
    restart = 0.0
    if not tables.episodic:
        for entry in range(moves.first[-2], moves.first[-1]):
            restart += moves.chance[entry] * arrival[moves.index[entry]]
    for state in range(len(out)):
        future = restart if tables.ends[action, state] else 0.0
        for entry in range(moves.first[offset + state], moves.first[offset + state + 1]):
            future += moves.chance[entry] * arrival[moves.index[entry]]
        out[state] = tables.rewards[action, state] + discount * future
