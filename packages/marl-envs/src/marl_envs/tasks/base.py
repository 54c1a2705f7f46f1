"""What the built-in tasks have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_envs.errors import EnvError
from marl_envs.interface import EnvSpec, Frame, Outcome, TeamEnv


class ArrayTask(TeamEnv):
    """A task whose whole state is the `arrays`, each with a row per copy, so saving it is copying them."""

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


def full_team_frame(obs: np.ndarray, state: np.ndarray, action_mask: np.ndarray, *, first: bool) -> Frame:
    """Return the frame of a task in which nobody leaves."""
    alive = np.ones(obs.shape[:2], bool)
    return {"obs": obs, "state": state, "action_mask": action_mask, "alive": alive, "first": alive & first}


def untimed_outcome(frame: Frame, reward: np.ndarray, terminated: np.ndarray) -> Outcome:
    """Return the outcome of a step with `reward` [E] in a task that is never truncated."""
    return Outcome(frame, reward.astype(np.float32)[:, None], terminated, np.zeros_like(terminated))


def check_count(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise EnvError(f"{name}={value!r} must be a whole number from {low} to {high:,}.")
