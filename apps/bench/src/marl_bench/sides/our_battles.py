"""Our combat task, through its public interface."""

import functools

import numpy as np

from marl_envs import make_env

from .battles import STEPS, Play, time_battles
from .protocol import serve


def prepare(name: str, battles: int, seed: int) -> Play:
    env, rng = make_env(f"combat:{name}", battles), np.random.default_rng(seed)
    mask, started = env.reset(np.arange(battles))["action_mask"], battles

    def play() -> None:
        nonlocal mask, started
        for _ in range(STEPS):
            outcome = env.step((mask * (1 - rng.random(mask.shape, np.float32))).argmax(-1))
            mask, over = outcome.frame["action_mask"], np.flatnonzero(outcome.done)
            if len(over):
                mask[over] = env.reset(np.arange(started, started + len(over)), over)["action_mask"]
                started += len(over)

    return play


if __name__ == "__main__":
    serve(functools.partial(time_battles, prepare), "marl-envs", "numpy", "numba")
