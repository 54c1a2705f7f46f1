"""The compiled rules of combat. The kernels check no bounds: `Combat` has done that.

Per battle, with A allies followed by the enemies in one list of N units:

    position  [N, 2] float32  (x, y)
    health    [N] float32     a unit lives while this is above 0
    cooldown  [N] float32     seconds until it can fire; it keeps falling below 0
    kind      [N]             its row of STATS
    action    [N]             what it last did, which is also the script's memory of its target
    waypoint  [N, 2] float32  where the script walks while it sees nobody

Only `draw` touches a random stream. The other kernels are handed their draws, with a row for each of
`copies`, so that a test can supply another simulator's.
"""

import numpy as np
from numba import njit

from marl_envs.tasks.combat_scenarios import ANY, COOLDOWN, DAMAGE, HEALTH, RADIUS, RANGE, SIGHT, SPEED, STATS

F = np.float32  # A bare Python number would turn the arithmetic into float64.
SIZE, DT, TICKS = F(32), F(1 / 16), 8
STOP, ATTACK = 4, 5
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]], F)  # north, east, south, west, stop
LAYOUT_DRAWS, DRAWS_PER_UNIT = 6, 4


@njit(cache=True)
def draw(rng: np.ndarray, copies: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """Return [B, count] uniform numbers, and advance each battle's SplitMix64 stream in `rng`."""
    draws = np.empty((len(copies), count), F)
    for row, c in enumerate(copies):
        stream = rng[c]
        for n in range(count):
            stream += np.uint64(0x9E3779B97F4A7C15)
            z = (stream ^ (stream >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            draws[row, n] = low + np.int32(z >> np.uint64(40)) * ((high - low) / 2**24)
        rng[c] = stream
    return draws


@njit(cache=True)
def opponent(unit: int, slot: int, n_allies: int) -> int:
    """Return whom `unit` means by `slot`. Enemies count the allies backwards."""
    return n_allies + slot if unit < n_allies else n_allies - 1 - slot


@njit(cache=True)
def _push(x: np.ndarray, y: np.ndarray, radius: np.ndarray, health: np.ndarray, shift: np.ndarray) -> None:
    """Move overlapping living units apart, all at once. `shift` [N, 2] is scratch space, kept at zero."""
    for i in range(len(x)):
        if health[i] > 0:
            for j in range(i):
                dx, dy, touching = x[i] - x[j], y[i] - y[j], radius[i] + radius[j]
                squared = dx * dx + dy * dy
                if squared < touching * touching and health[j] > 0:
                    share = F(0.5) * max(F(0), touching / (np.sqrt(squared) + F(1e-6)) - F(1))
                    shift[i, 0] += dx * share
                    shift[i, 1] += dy * share
                    shift[j, 0] -= dx * share
                    shift[j, 1] -= dy * share
    for i in range(len(x)):
        x[i] += shift[i, 0]
        y[i] += shift[i, 1]
        shift[i, 0] = shift[i, 1] = 0


@njit(cache=True, inline="always")
def _place(unit: int, n_allies: int, random: bool, draws: np.ndarray) -> tuple[float, float]:
    """Return where a unit starts. Random scenarios have teams of one size.

    `draws` holds two coins and the depth of four corners, then (x, y, corner, type) for each unit.
    """
    is_ally, own = unit < n_allies, LAYOUT_DRAWS + DRAWS_PER_UNIT * unit
    if not random:
        x, y = SIZE * (0.25 if is_ally else 0.75), SIZE * 0.5
    elif draws[0] < 0.5:  # Each enemy mirrors an ally.
        twin = LAYOUT_DRAWS + DRAWS_PER_UNIT * (unit % n_allies)
        x = draws[twin] * SIZE * 0.5
        return x if is_ally else SIZE - x, draws[twin + 1] * SIZE * 1.0
    elif is_ally == (draws[1] < 0.5):  # This team is surrounded.
        x = y = SIZE * 0.5
    else:
        corner = int(draws[own + 2] * 4)
        depth = draws[2 + corner] * SIZE * 0.5
        x, y = SIZE - depth if corner % 2 else depth, SIZE - depth if corner // 2 else depth
    return x + 4 * draws[own] - 2, y + 4 * draws[own + 1] - 2


@njit(cache=True)
def spawn(
    position: np.ndarray,
    health: np.ndarray,
    cooldown: np.ndarray,
    kind: np.ndarray,
    action: np.ndarray,
    waypoint: np.ndarray,
    copies: np.ndarray,
    n_allies: int,
    line_up: np.ndarray,
    draws: np.ndarray,
) -> None:
    """Start battles between the types `line_up` [N], from `draws` [B, LAYOUT_DRAWS + DRAWS_PER_UNIT N]."""
    n, random = len(line_up), line_up[0] == ANY
    x, y, radius, shift = np.empty(n, F), np.empty(n, F), np.empty(n, F), np.zeros((n, 2), F)
    for row, c in enumerate(copies):
        for i in range(n):
            drawn = draws[row, LAYOUT_DRAWS + DRAWS_PER_UNIT * (i % n_allies) + 3]
            k = kind[c, i] = int(drawn * len(STATS)) if random else line_up[i]
            health[c, i], radius[i], cooldown[c, i], action[c, i] = (
                STATS[k, HEALTH],
                STATS[k, RADIUS],
                0,
                STOP,
            )
            x[i], y[i] = _place(i, n_allies, random, draws[row])
        _push(x, y, radius, health[c], shift)
        for i in range(n):
            position[c, i, 0], position[c, i, 1] = x[i], y[i]
            waypoint[c, i, 0], waypoint[c, i, 1] = SIZE - x[i], SIZE - y[i]


@njit(cache=True)
def fight(
    position: np.ndarray,
    health: np.ndarray,
    cooldown: np.ndarray,
    kind: np.ndarray,
    action: np.ndarray,
    copies: np.ndarray,
    n_allies: int,
    actions: np.ndarray,
    jitter: np.ndarray,
    lethal_walls: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Hold `actions` [B, N] for TICKS ticks. `jitter` [B, TICKS, N] is added to the cooldown of a shot.

    Returns:
        For the allies and then the enemies, the mean share of full health that their units lost
        [B, 2], and whether any still lives [B, 2].
    """
    n = health.shape[1]
    lost, standing = np.zeros((len(copies), 2), F), np.zeros((len(copies), 2), np.bool_)
    x, y, life, radius = np.empty(n, F), np.empty(n, F), np.empty(n, F), np.empty(n, F)
    target, stride = np.empty(n, np.int64), np.empty((n, 2), F)
    hits, shift = np.zeros(n, F), np.zeros((n, 2), F)
    for row, c in enumerate(copies):
        for i in range(n):
            k, chosen = kind[c, i], actions[row, i] if health[c, i] > 0 else STOP
            x[i], y[i], life[i] = position[c, i, 0], position[c, i, 1], health[c, i]
            action[c, i], radius[i] = chosen, STATS[k, RADIUS]
            target[i] = opponent(i, chosen - ATTACK, n_allies) if chosen >= ATTACK else -1
            for axis in range(2):
                stride[i, axis] = MOVES[min(chosen, STOP), axis] * STATS[k, SPEED] * DT
        for tick in range(TICKS):
            for i in range(n):  # Everybody fires before anybody is hurt or moves.
                j, k = target[i], kind[c, i]
                if j >= 0 and cooldown[c, i] <= 0 and life[i] > 0 and life[j] > 0:
                    dx, dy = x[j] - x[i], y[j] - y[i]
                    if dx * dx + dy * dy < STATS[k, RANGE] * STATS[k, RANGE]:
                        hits[j] += STATS[k, DAMAGE]
                        cooldown[c, i] = STATS[k, COOLDOWN] + jitter[row, tick, i]
                        continue
                cooldown[c, i] -= DT
            for i in range(n):
                if life[i] > 0:
                    x[i] = min(max(x[i] + stride[i, 0], F(0)), SIZE)
                    y[i] = min(max(y[i] + stride[i, 1], F(0)), SIZE)
                    at_wall = min(x[i], y[i]) <= 0 or max(x[i], y[i]) >= SIZE
                    life[i] = F(0) if lethal_walls and at_wall else max(F(0), life[i] - hits[i])
                    hits[i] = 0
            _push(x, y, radius, life, shift)
        for i in range(n):
            team, size = (0, n_allies) if i < n_allies else (1, n - n_allies)
            lost[row, team] += (health[c, i] - life[i]) / STATS[kind[c, i], HEALTH] / size
            standing[row, team] |= life[i] > 0
            position[c, i, 0], position[c, i, 1], health[c, i] = x[i], y[i], life[i]
    return lost, standing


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
    """Return the scripted actions [B, M] of the M units from `first` on, given `draws` [B, M] in [0, 1)."""
    n = health.shape[1]
    actions = np.empty(draws.shape, np.int64)
    visible, shootable = np.empty(n, np.int64), np.empty(n, np.int64)
    for row, c in enumerate(copies):
        for m in range(draws.shape[1]):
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
                if health[c, j] > 0 and squared < sight * sight:
                    visible[n_visible] = j
                    n_visible += 1
                    if shoots and squared < reach * reach:
                        shootable[n_shootable] = slot
                        n_shootable += 1
                        keeps_target |= action[c, i] == ATTACK + slot
                        if squared < least:
                            nearest, least = slot, squared
            if keeps_target:
                actions[row, m] = action[c, i]
            elif n_shootable:
                actions[row, m] = ATTACK + (
                    nearest if closest else shootable[int(draws[row, m] * n_shootable)]
                )
            else:
                dx, dy = waypoint[c, i, 0] - x, waypoint[c, i, 1] - y
                if n_visible:
                    j = visible[int(draws[row, m] * n_visible)]
                    dx, dy = position[c, j, 0] - x, position[c, j, 1] - y
                most = max(abs(dx), abs(dy))
                actions[row, m] = 0 if dy == most else 1 if dx == most else 2 if -dy == most else 3
    return actions
