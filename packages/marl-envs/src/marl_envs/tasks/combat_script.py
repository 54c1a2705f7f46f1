"""The enemy's script, and the random streams of combat. The arrays are those of `combat_kernels`."""

import numpy as np
from numba import njit

from marl_envs.tasks.combat_kernels import ATTACK, DT, STOP, TICKS, F, opponent
from marl_envs.tasks.combat_scenarios import RANGE, SIGHT, STATS


@njit(cache=True)
def draw(rng: np.ndarray, copies: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """Return [count, B] uniform numbers, and advance each battle's SplitMix64 stream in `rng`."""
    draws, streams, step = np.empty((count, len(copies)), F), rng[copies], (high - low) / 2**24
    for n in range(count):
        for row in range(len(copies)):
            z = streams[row] = streams[row] + np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            draws[n, row] = low + np.int32(z >> np.uint64(40)) * step
    for row, c in enumerate(copies):
        rng[c] = streams[row]
    return draws


@njit(cache=True)
def decide(
    position: np.ndarray,
    health: np.ndarray,
    kind: np.ndarray,
    action: np.ndarray,
    waypoint: np.ndarray,
    copies: np.ndarray,
    n_allies: int,
    rng: np.ndarray,
    chosen: np.ndarray,
    shoots: bool,
    closest: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Settle all that a step leaves to chance, given the actions `chosen` [B, M] for the first M units.

    Returns:
        All actions [B, N], with the script's for the other units, and the jitter [TICKS, N, B].
    """
    (b, first), n = chosen.shape, health.shape[1]
    draws = draw(rng, copies, n - first, 0.0, 1.0)
    scripted = script(
        position, health, kind, action, waypoint, copies, n_allies, first, draws, shoots, closest
    )
    actions = np.empty((b, n), np.int64)
    for row in range(b):
        for i in range(n):
            actions[row, i] = chosen[row, i] if i < first else scripted[row, i - first]
    return actions, draw(rng, copies, TICKS * n, -float(DT), 2.0 * float(DT)).reshape(TICKS, n, b)


@njit(cache=True)
def script(
    position: np.ndarray,
    health: np.ndarray,
    kind: np.ndarray,
    action: np.ndarray,
    waypoint: np.ndarray,
    copies: np.ndarray,
    n_allies: int,
    first: int,
    draws: np.ndarray,
    shoots: bool,
    closest: bool,
) -> np.ndarray:
    """Return the scripted actions [B, M] of the M units from `first` on, given `draws` [M, B] in [0, 1)."""
    n = health.shape[1]
    actions = np.empty((len(copies), len(draws)), np.int64)
    visible, shootable = np.empty(n, np.int64), np.empty(n, np.int64)
    for row, c in enumerate(copies):
        for m in range(len(draws)):
            i, actions[row, m] = first + m, STOP
            if health[c, i] <= 0:
                continue
            x, y = position[c, i, 0], position[c, i, 1]
            sight, reach = STATS[kind[c, i], SIGHT], STATS[kind[c, i], RANGE]
            n_visible, n_shootable, nearest, least, keeps_target = 0, 0, 0, F(np.inf), False
            for slot in range(n - n_allies if i < n_allies else n_allies):
                j = opponent(i, slot, n_allies)
                dx, dy = position[c, j, 0] - x, position[c, j, 1] - y
                squared = dx * dx + dy * dy
                # Written first and counted afterwards, as a branch here would often be mispredicted.
                visible[n_visible], shootable[n_shootable] = j, slot
                seen = (health[c, j] > 0) & (squared < sight * sight)
                can_shoot = seen & shoots & (squared < reach * reach)
                n_visible, n_shootable = n_visible + seen, n_shootable + can_shoot
                keeps_target |= can_shoot & (action[c, i] == ATTACK + slot)
                nearest, least = (slot, squared) if can_shoot & (squared < least) else (nearest, least)
            if keeps_target:
                actions[row, m] = action[c, i]
            elif n_shootable:
                actions[row, m] = ATTACK + (
                    nearest if closest else shootable[int(draws[m, row] * n_shootable)]
                )
            else:
                dx, dy = waypoint[c, i, 0] - x, waypoint[c, i, 1] - y
                if n_visible:
                    j = visible[int(draws[m, row] * n_visible)]
                    dx, dy = position[c, j, 0] - x, position[c, j, 1] - y
                most = max(abs(dx), abs(dy))
                actions[row, m] = 0 if dy == most else 1 if dx == most else 2 if -dy == most else 3
    return actions
