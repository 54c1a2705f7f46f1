"""The compiled rules of the grid hunts. The kernels check no bounds: `TeamEnv` has done that.

Per copy, with A predators followed by the prey in one list of N animals:

    grid      [size, size]  the index of the animal on each cell, or FREE
    position  [N, 2]        (row, column), or GONE
    coin      [3]           +1 for real prey or -1 for ghosts, then the corner (row, column) that shows it
    rng       []            the state of the copy's own SplitMix64 stream
"""

import numpy as np
from numba import njit

FREE = GONE = -1
STAY, CATCH = 4, 5
ROW_STEP, COLUMN_STEP = (0, 1, 0, -1), (1, 0, -1, 0)  # right, down, left, up
OFF_GRID = -2


@njit(cache=True)
def _draw(rng: np.ndarray, copy: int, n: int) -> int:
    """Return a uniform integer below n."""
    rng[copy] += np.uint64(0x9E3779B97F4A7C15)
    z = rng[copy]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return int(np.int64(((z >> np.uint64(32)) * np.uint64(n)) >> np.uint64(32)))


@njit(cache=True)
def _shuffle(items: np.ndarray, rng: np.ndarray, copy: int) -> None:
    for i in range(len(items) - 1, 0, -1):
        j = _draw(rng, copy, i + 1)
        items[i], items[j] = items[j], items[i]


@njit(cache=True)
def _neighbour(grid: np.ndarray, position: np.ndarray, animal: int, direction: int) -> int:
    """Return who stands beside `animal`, or FREE, or OFF_GRID."""
    row, column = position[animal, 0] + ROW_STEP[direction], position[animal, 1] + COLUMN_STEP[direction]
    return grid[row, column] if 0 <= row < len(grid) and 0 <= column < len(grid) else OFF_GRID


@njit(cache=True)
def _move(grid: np.ndarray, position: np.ndarray, animal: int, direction: int) -> None:
    grid[position[animal, 0], position[animal, 1]] = FREE
    position[animal, 0] += ROW_STEP[direction]
    position[animal, 1] += COLUMN_STEP[direction]
    grid[position[animal, 0], position[animal, 1]] = animal


@njit(cache=True)
def _remove(grid: np.ndarray, position: np.ndarray, animal: int) -> None:
    grid[position[animal, 0], position[animal, 1]] = FREE
    position[animal] = GONE


@njit(cache=True)
def reset(
    grids: np.ndarray, positions: np.ndarray, coins: np.ndarray, rng: np.ndarray, copies: np.ndarray
) -> None:
    """Put the animals on distinct random cells, pick the corner and toss the coin."""
    size = grids.shape[1]
    for copy in copies:
        cells = np.arange(size * size)
        _shuffle(cells, rng, copy)
        grids[copy] = FREE
        for animal in range(positions.shape[1]):
            row, column = cells[animal] // size, cells[animal] % size
            positions[copy, animal, 0], positions[copy, animal, 1] = row, column
            grids[copy, row, column] = animal
        coins[copy, 0] = 2 * _draw(rng, copy, 2) - 1
        coins[copy, 1] = (size - 1) * _draw(rng, copy, 2)
        coins[copy, 2] = (size - 1) * _draw(rng, copy, 2)


@njit(cache=True)
def step(
    grids: np.ndarray,
    positions: np.ndarray,
    coins: np.ndarray,
    rng: np.ndarray,
    copies: np.ndarray,
    actions: np.ndarray,
    ghosts: bool,
    punishment: float,
) -> np.ndarray:
    """Move the predators, then settle and move each prey. Return the team's reward [len(copies), 1]."""
    n_predators = actions.shape[1]
    reward = np.zeros((len(copies), 1), np.float32)
    found = np.empty(4, np.int64)
    order = np.empty(positions.shape[1], np.int64)
    for row, copy in enumerate(copies):
        grid, position, action = grids[copy], positions[copy], actions[row]
        for animal in range(len(order)):
            order[animal] = animal
        _shuffle(order[:n_predators], rng, copy)
        _shuffle(order[n_predators:], rng, copy)
        for predator in order[:n_predators]:
            walks = position[predator, 0] != GONE and action[predator] < STAY
            if walks and _neighbour(grid, position, predator, action[predator]) == FREE:
                _move(grid, position, predator, action[predator])
        for prey in order[n_predators:]:
            if position[prey, 0] == GONE:
                continue
            n_catchers = 0
            for direction in range(4):
                other = _neighbour(grid, position, prey, direction)
                if 0 <= other < n_predators and action[other] == CATCH:
                    found[n_catchers] = other
                    n_catchers += 1
            if n_catchers >= (1 if ghosts else 2):
                reward[row, 0] += coins[copy, 0] if ghosts else 10
                _remove(grid, position, prey)
                for catcher in found[:n_catchers]:
                    _remove(grid, position, catcher)
                continue
            reward[row, 0] += punishment * n_catchers
            n_exits = 0
            for direction in range(4):
                if _neighbour(grid, position, prey, direction) == FREE:
                    found[n_exits] = direction
                    n_exits += 1
            if n_exits:
                _move(grid, position, prey, found[_draw(rng, copy, n_exits)])
        coins[copy, 0] = 2 * _draw(rng, copy, 2) - 1
    return reward


@njit(cache=True)
def observe(
    grids: np.ndarray,
    positions: np.ndarray,
    coins: np.ndarray,
    copies: np.ndarray,
    n_predators: int,
    sight: int,
    ghosts: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each predator's window, the whole grid (both with channels last) and the action mask."""
    size, window, n_channels = grids.shape[1], 2 * sight + 1, 4 if ghosts else 3
    obs = np.zeros((len(copies), n_predators, window, window * n_channels), np.int8)
    state = np.zeros((len(copies), size, size * n_channels), np.int8)
    mask = np.zeros((len(copies), n_predators, 6), np.bool_)
    for row, copy in enumerate(copies):
        grid, position, picture = grids[copy], positions[copy], state[row]
        for animal in range(len(position)):
            if position[animal, 0] != GONE:
                channel = 0 if animal < n_predators else 2 if ghosts else 1
                picture[position[animal, 0], position[animal, 1] * n_channels + channel] = 1
        if ghosts:
            picture[coins[copy, 1], coins[copy, 2] * n_channels + 3] = coins[copy, 0]
        for predator in range(n_predators):
            mask[row, predator, STAY] = True
            if position[predator, 0] == GONE:
                continue
            top, left = position[predator, 0] - sight, (position[predator, 1] - sight) * n_channels
            for y in range(max(top, 0), min(top + window, size)):
                for x in range(max(left, 0), min(left + window * n_channels, size * n_channels)):
                    obs[row, predator, y - top, x - left] = picture[y, x]
            for direction in range(4):
                other = _neighbour(grid, position, predator, direction)
                mask[row, predator, direction] = other != OFF_GRID
                mask[row, predator, CATCH] |= other >= n_predators
    return obs, state, mask
