"""What the built-in tasks have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_envs.errors import EnvError
from marl_envs.interface import EnvSpec, Frame, Outcome, TeamEnv


class ArrayTask(TeamEnv):
    """A task whose whole state is the `arrays`, each with a row per copy, so saving it is copying them."""

    obs_bound: float = 1
    """No observed number is larger in size."""

    def __init__(self, spec: EnvSpec, num_envs: int, **arrays: np.ndarray) -> None:
        super().__init__(spec, num_envs)
        self.arrays = arrays

    def state_dict(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self.arrays.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, array in self.arrays.items():
            if state[name].shape != array.shape:
                raise EnvError(
                    f"The saved {name!r} is {state[name].shape}, but this task's is {array.shape}."
                )
            array[:] = state[name]


def agent_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{index}" for index in range(count))


def flags(shape: tuple[int, ...], value: bool) -> np.ndarray:
    """Return `np.full(shape, value)` in a third of the time, which counts in a step of microseconds."""
    array = np.empty(shape, bool)
    array.fill(value)
    return array


def full_team_frame(obs: np.ndarray, state: np.ndarray, action_mask: np.ndarray, *, first: bool) -> Frame:
    """Return the frame of a task in which nobody leaves."""
    alive, starts = flags(obs.shape[:2], True), flags(obs.shape[:2], first)
    return {"obs": obs, "state": state, "action_mask": action_mask, "alive": alive, "first": starts}


def untimed_outcome(
    frame: Frame, reward: np.ndarray, terminated: np.ndarray, **extras: np.ndarray
) -> Outcome:
    """Return the outcome of a step with `reward` [E] or [E, K] in a task that is never truncated."""
    reward = reward.astype(np.float32).reshape(len(reward), -1)
    return Outcome(frame, reward, terminated, np.zeros_like(terminated), extras)


def check_legal(mask: np.ndarray, actions: np.ndarray, kind: str, names: np.ndarray) -> None:
    """Refuse `actions` [N] that `mask` [N, U] forbids. Row n is reported as `kind` number `names[n]`."""
    legal = mask[np.arange(len(actions)), actions]
    if not legal.all():
        row = legal.argmin()
        if not mask[row].any():
            raise RuntimeError(f"{kind} {names[row]} has no episode running. Reset it first.")
        raise ValueError(
            f"{kind} {names[row]} chose action {actions[row]}, but only {np.flatnonzero(mask[row]).tolist()} "
            "are legal. Obey the action mask."
        )


def uniform_draws(seeds: np.ndarray, count: int) -> np.ndarray:
    """Return [E, count] numbers in [0, 1): the SplitMix64 stream of each of the uint64 `seeds` [E].

    A numpy generator for each seed would cost more than the short episode that it serves.
    """
    x = seeds[:, None] + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((x ^ (x >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def check_count(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise EnvError(f"{name}={value!r} must be a whole number from {low} to {high:,}.")
