"""The compiled inner loops of point-based value iteration."""

from typing import NamedTuple

import numpy as np

from marl_envs.compiled import allocating_kernel, kernel
from marl_envs.pomdp.flat import Beliefs, FlatModel, SparseRows
from marl_envs.pomdp.simulator_kernels import predict
from marl_envs.pomdp.solver.blocks import Blocks


class Table(NamedTuple):
    """Up to C vectors for each of K blocks. The first A of each play one action for ever."""

    by_state: np.ndarray
    """[S, C]. In the rows of a block's states, column c is that block's vector c."""
    actions: np.ndarray
    """[K, C]."""
    counts: np.ndarray
    """[K], the columns in use."""
    fallback: np.ndarray
    """[K], the vector with the highest sum. It follows an observation that its belief rules out."""


@allocating_kernel
def back_up(
    flat: FlatModel,
    discount: float,
    blocks: Blocks,
    table: Table,
    points: Beliefs,
    order: np.ndarray,
    enough: np.ndarray,
    least: float,
) -> int:
    """Back up the points in `order`, each with the vectors of those before it. Return how many were done.

    A point is skipped if its value is already above its entry of `enough` [N], and a vector is added if it
    gains more than `least` there. It stops early at a block that has no room left.
    """
    n_states, room = table.by_state.shape
    mass, reached = np.zeros(n_states), np.empty(n_states, np.int32)
    scores = np.empty((flat.n_observations, room))
    for done, point in enumerate(order):
        block = blocks.of[points.states[point, 0]]
        if table.counts[block] == room:
            return done
        old = _best(table, block, points, point, scores[0])[1]
        if old > enough[point]:
            continue
        new, action, plan = _look_ahead(flat, discount, blocks, table, points, point, mass, reached, scores)
        if new > old + least:
            _add_vector(flat, discount, blocks, table, block, action, plan)
    return len(order)


@allocating_kernel
def best_columns(
    blocks: Blocks, table: Table, points: Beliefs, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best vector of its block [N] at each of the `rows`, the first on ties, and its value [N]."""
    best, values, scores = (
        np.empty(len(rows), np.int64),
        np.empty(len(rows)),
        np.empty(table.actions.shape[1]),
    )
    for n, row in enumerate(rows):
        best[n], values[n] = _best(table, blocks.of[points.states[row, 0]], points, row, scores)
    return best, values


@kernel
def _best(table: Table, block: int, points: Beliefs, point: int, scores: np.ndarray) -> tuple[int, float]:
    score = scores[: table.counts[block]]
    score[:] = 0
    for place in range(points.sizes[point]):
        chance, column = points.chances[point, place], table.by_state[points.states[point, place]]
        for vector in range(len(score)):
            score[vector] += chance * column[vector]
    best = _argmax(score)
    return best, score[best]


@kernel
def _argmax(values: np.ndarray) -> int:
    """It is faster than numba's, which looks out for NaN."""
    best, highest = 0, values[0]
    for place in range(len(values)):
        if values[place] > highest:
            best, highest = place, values[place]
    return best


@allocating_kernel
def _look_ahead(
    flat: FlatModel,
    discount: float,
    blocks: Blocks,
    table: Table,
    points: Beliefs,
    point: int,
    mass: np.ndarray,
    reached: np.ndarray,
    scores: np.ndarray,
) -> tuple[float, int, np.ndarray]:
    """Return the backed-up value at a point, its action, and the vector to follow each observation [Z].

    Observations that cannot occur get -1. The last three arguments are scratch space.
    """
    best_value, best_action, best_plan = -np.inf, 0, np.zeros(len(scores), np.int64)
    for action in range(len(flat.ends)):
        arrived = reached[: predict(flat, points, point, action, mass, reached)]
        counts = _score(flat.sights, action, blocks, table, mass, arrived, scores)
        value, plan = 0.0, np.full(len(scores), -1)
        for place in range(points.sizes[point]):
            value += points.chances[point, place] * flat.rewards[action, points.states[point, place]]
        for seen in range(len(scores)):
            if counts[seen]:
                plan[seen] = _argmax(scores[seen, : counts[seen]])
                value += discount * scores[seen, plan[seen]]
        if value > best_value:
            best_value, best_action, best_plan = value, action, plan
    return best_value, best_action, best_plan


@allocating_kernel
def _score(
    sights: SparseRows,
    action: int,
    blocks: Blocks,
    table: Table,
    mass: np.ndarray,
    arrived: np.ndarray,
    scores: np.ndarray,
) -> np.ndarray:
    """Set scores[o, v] = sum over s' of mass[s'] O[a, s', o] v(s'), and clear `mass` at the `arrived` states.

    Returns how many vectors may follow each observation [Z], or 0 if it is impossible. The rest of `scores`
    means nothing.
    """
    first, target, chance, offset = sights.first, sights.column, sights.chance, action * len(mass)
    entries = 0
    for state in arrived:
        entries += first[offset + state + 1] - first[offset + state]
    dense = 4 * entries > len(scores) * len(mass) > 64  # A matrix product is then faster, zeros and all.
    counts, joint = np.zeros(len(scores), np.int64), np.zeros((len(scores), len(mass) if dense else 0))
    for state in arrived:
        count, column = table.counts[blocks.of[state]], table.by_state[state]
        for entry in range(first[offset + state], first[offset + state + 1]):
            seen, weight = target[entry], mass[state] * chance[entry]
            if dense:
                joint[seen, state] = weight
            else:
                score = scores[seen, :count]
                if not counts[seen]:
                    score[:] = 0
                for vector in range(count):
                    score[vector] += weight * column[vector]
            counts[seen] = count
        mass[state] = 0
    if dense:
        np.dot(joint, table.by_state, scores)
    return counts


@allocating_kernel
def _add_vector(
    flat: FlatModel, discount: float, blocks: Blocks, table: Table, block: int, action: int, plan: np.ndarray
) -> None:
    """Add v(s) = r[s, a] + discount * sum over s' and o of T[a, s, s'] O[a, s', o] plan[o](s') to a block."""
    moves, by_state, new = flat.moves, table.by_state, table.counts[block]
    arrival, restart, lead = np.full(len(by_state), np.nan), np.nan, 0.0
    for state in blocks.states[blocks.first[block] : blocks.first[block + 1]]:
        if flat.ends[action, state] and not flat.episodic:
            if np.isnan(restart):
                restart = _future(flat, blocks, table, action, plan, len(moves.first) - 2, arrival)
            future = restart
        else:
            future = _future(flat, blocks, table, action, plan, action * len(by_state) + state, arrival)
        by_state[state, new] = flat.rewards[action, state] + discount * future
        lead += by_state[state, new] - by_state[state, table.fallback[block]]
    table.actions[block, new], table.counts[block] = action, new + 1
    if lead > 0:
        table.fallback[block] = new


@kernel
def _future(
    flat: FlatModel,
    blocks: Blocks,
    table: Table,
    action: int,
    plan: np.ndarray,
    row: int,
    arrival: np.ndarray,
) -> float:
    """Return the value of a `plan` after a `row` of the moves. `arrival` [S] is a cache, with NaN gaps."""
    moves, sights, total = flat.moves, flat.sights, 0.0
    for move in range(moves.first[row], moves.first[row + 1]):
        state = moves.column[move]
        if np.isnan(arrival[state]):
            line, arrival[state] = action * len(arrival) + state, 0
            for entry in range(sights.first[line], sights.first[line + 1]):
                follows = plan[sights.column[entry]]
                follows = table.fallback[blocks.of[state]] if follows < 0 else follows
                arrival[state] += sights.chance[entry] * table.by_state[state, follows]
        total += moves.chance[move] * arrival[state]
    return total
