"""The compiled simulator and Bayes filter. Nothing here checks bounds."""

import numpy as np

from marl_envs.compiled import allocating_kernel, kernel
from marl_envs.pomdp.flat import Beliefs, Episodes, FlatModel, SparseRows
from marl_envs.splitmix import random_bits


@kernel
def _uniform(seed: np.uint64, number: int) -> float:
    """Return one number of the seed's SplitMix64 stream, so that an episode needs no generator of its own."""
    return float(random_bits(seed, number) >> np.uint64(11)) / 2.0**53


@kernel
def _draw(rows: SparseRows, row: int, uniform: float) -> int:
    low, high = rows.first[row], rows.first[row + 1]
    target = rows.before[low] + uniform * (rows.before[high] - rows.before[low])
    while high - low > 1:
        middle = (low + high) // 2
        if rows.before[middle] <= target:
            low = middle
        else:
            high = middle
    return rows.column[low]


@kernel
def start(moves: SparseRows, episodes: Episodes, copies: np.ndarray, seeds: np.ndarray) -> None:
    """Start an episode in each of the `copies` [N], from the uint64 `seeds` [N]."""
    for n, c in enumerate(copies):
        episodes.state[c] = _draw(moves, len(moves.first) - 2, _uniform(seeds[n], np.int64(0)))
        episodes.seed[c], episodes.time[c] = seeds[n], 0
        episodes.running[c], episodes.terminated[c] = True, False


@kernel
def advance(
    flat: FlatModel,
    max_steps: int,
    episodes: Episodes,
    copies: np.ndarray,
    actions: np.ndarray,
    seen: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> int:
    """Play `actions` [N] in the `copies`, fill in the other arrays [N], and return -1.

    The rewards are the expected ones. If a copy has no episode running, return it and change nothing.
    """
    for c in copies:
        if not episodes.running[c]:
            return c
    for n, c in enumerate(copies):
        action, state, seed, time = actions[n], episodes.state[c], episodes.seed[c], episodes.time[c]
        offset, ends = action * flat.ends.shape[1], flat.ends[action, state]
        arrived = _draw(flat.moves, flat.ends.size if ends else offset + state, _uniform(seed, 2 * time + 1))
        seen[n] = _draw(flat.sights, offset + arrived, _uniform(seed, 2 * time + 2))
        rewards[n], terminated[n] = flat.rewards[action, state], ends and flat.episodic
        truncated[n] = time + 1 >= max_steps and not terminated[n]
        episodes.previous[c], episodes.state[c], episodes.time[c] = state, arrived, time + 1
        episodes.running[c], episodes.terminated[c] = not (terminated[n] or truncated[n]), terminated[n]
    return -1


@kernel
def one_hot(places: np.ndarray, rows: np.ndarray) -> None:
    """Put a 1 at each of the `places` [N] in the zeroed `rows` [N, any]."""
    for n in range(len(places)):
        rows[n, places[n]] = 1


@kernel
def predict(
    flat: FlatModel, beliefs: Beliefs, row: int, action: int, mass: np.ndarray, reached: np.ndarray
) -> int:
    """Add to the zeros `mass` [S] the chance of arriving in each state with the episode still running.

    The states with any are listed in `reached` [S], and their number is returned.
    """
    first, target, moves, ends = flat.moves.first, flat.moves.column, flat.moves.chance, flat.ends
    states, chances, size = beliefs.states, beliefs.chances, beliefs.sizes[row]
    count, restart = 0, 0.0
    for place in range(size if flat.episodic else size + 1):
        if place == size:  # All flagged states lead to the start distribution, so it is spread only once.
            line, weight = ends.size, restart
        else:
            line, weight = action * len(mass) + states[row, place], chances[row, place]
            if ends[action, states[row, place]]:
                restart += weight
        if weight > 0:
            for entry in range(first[line], first[line + 1]):
                state, share = target[entry], weight * moves[entry]
                if mass[state] == 0 and share > 0:
                    reached[count] = state
                    count += 1
                mass[state] += share
    return count


@kernel
def filter_beliefs(
    flat: FlatModel,
    beliefs: Beliefs,
    rows: np.ndarray,
    actions: np.ndarray,
    seen: np.ndarray,
    skip: np.ndarray,
    mass: np.ndarray,
    reached: np.ndarray,
) -> int:
    """Update the `rows` [N] of `beliefs`, but not those to `skip`. `mass` and `reached` are as in `predict`.

    Returns the first n whose observation is impossible, or -1.
    """
    n_states, sights = flat.ends.shape[1], flat.sights
    for n in range(len(rows)):
        if skip[n]:
            continue
        row, size, total = rows[n], 0, 0.0
        for state in reached[: predict(flat, beliefs, row, actions[n], mass, reached)]:
            line = actions[n] * n_states + state
            for entry in range(sights.first[line], sights.first[line + 1]):
                if sights.column[entry] == seen[n]:
                    joint = mass[state] * sights.chance[entry]
                    if joint > 0:
                        beliefs.states[row, size], beliefs.chances[row, size] = state, joint
                        size, total = size + 1, total + joint
                    break
            mass[state] = 0
        if size == 0:
            return n
        for place in range(size):
            beliefs.chances[row, place] /= total
        beliefs.sizes[row] = size
    return -1


@kernel
def copy_beliefs(source: Beliefs, source_rows: np.ndarray, target: Beliefs, rows: np.ndarray) -> None:
    for n in range(len(rows)):
        target.sizes[rows[n]] = source.sizes[source_rows[n]]
        for place in range(target.sizes[rows[n]]):
            target.states[rows[n], place] = source.states[source_rows[n], place]
            target.chances[rows[n], place] = source.chances[source_rows[n], place]


@kernel
def marginals(beliefs: Beliefs, rows: np.ndarray, groups: np.ndarray, sums: np.ndarray) -> None:
    """Add the chances of each of `rows` [N] to `sums` [N, G], by their states' `groups` [S]."""
    for n in range(len(rows)):
        for place in range(beliefs.sizes[rows[n]]):
            sums[n, groups[beliefs.states[rows[n], place]]] += beliefs.chances[rows[n], place]


@allocating_kernel
def best_vectors(beliefs: Beliefs, rows: np.ndarray, by_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the best column of `by_state` [S, V] at each of `rows`, the first on ties, and its value."""
    best, values, scores = np.empty(len(rows), np.int64), np.empty(len(rows)), np.empty(by_state.shape[1])
    for n in range(len(rows)):
        scores[:] = 0
        for place in range(beliefs.sizes[rows[n]]):
            chance, column = beliefs.chances[rows[n], place], by_state[beliefs.states[rows[n], place]]
            for vector in range(len(scores)):
                scores[vector] += chance * column[vector]
        best[n] = scores.argmax()
        values[n] = scores[best[n]]
    return best, values
