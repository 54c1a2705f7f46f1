"""Steps a second of the combat task and of SMAX, timed in turn in this process, on one core.

Run it on Linux, where marl-envs and jaxmarl==0.2.0 are both installed. Each side plays random legal
actions in 128 battles, builds observations, states and masks, and restarts the battles that end.
The arguments name the maps; the default is 3m and 2s3z.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from marl_envs import make_env

BATTLES, STEPS, ROUNDS, SECONDS = 128, 100, 5, 0.5


def ours(name: str) -> Callable[[], None]:
    """Return a function that plays STEPS more steps through the public interface."""
    env, rng = make_env(f"combat:{name}", BATTLES), np.random.default_rng(0)
    mask, started = env.reset(np.arange(BATTLES))["action_mask"], BATTLES

    def play() -> None:
        nonlocal mask, started
        for _ in range(STEPS):
            outcome = env.step((mask * (1 - rng.random(mask.shape, np.float32))).argmax(-1))
            mask, over = outcome.frame["action_mask"], np.flatnonzero(outcome.done)
            if len(over):
                mask[over] = env.reset(np.arange(started, started + len(over)), over)["action_mask"]
                started += len(over)

    return play


def reference(name: str) -> Callable[[], None]:
    """The same for SMAX at its best: all STEPS are one compiled call, with no Python between them."""
    import jax  # type: ignore[import-not-found]
    from jaxmarl.environments import smax  # type: ignore[import-not-found]

    env = smax.HeuristicEnemySMAX(scenario=smax.map_name_to_scenario(name))

    def step(key: Any, state: Any) -> Any:
        key, choice, chance = jax.random.split(key, 3)
        masks = env.get_avail_actions(state)
        mask = jax.numpy.stack([masks[agent] for agent in env.agents])
        actions = (mask * (1 - jax.random.uniform(choice, mask.shape))).argmax(-1)
        obs, state, rewards, _, _ = env.step(chance, state, dict(zip(env.agents, actions, strict=True)))
        return key, state, (obs, rewards)  # Carried along, or the compiler would skip them.

    @jax.jit
    def steps(carry: Any) -> Any:
        return jax.lax.fori_loop(0, STEPS, lambda _, last: jax.vmap(step)(*last[:2]), carry)

    keys = jax.random.split(jax.random.PRNGKey(0), BATTLES)
    obs, state = jax.vmap(env.reset)(keys)
    carry = (keys, state, (obs, dict.fromkeys(env.agents, jax.numpy.zeros(BATTLES))))

    def play() -> None:
        nonlocal carry
        carry = jax.block_until_ready(steps(carry))

    return play


def rate(play: Callable[[], None]) -> float:
    """Return steps per second of processor time, which other work on the machine disturbs least."""
    started, calls = time.process_time(), 0
    while time.process_time() - started < SECONDS:
        play()
        calls += 1
    return calls * STEPS * BATTLES / (time.process_time() - started)


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Before JAX counts the cores.
    os.environ["JAX_PLATFORMS"] = "cpu"
    for name in sys.argv[1:] or ("3m", "2s3z"):
        sides = (ours(name), reference(name))
        for play in sides * 2:  # Compilation is not timed.
            play()
        rounds = [[rate(play) for play in sides] for _ in range(ROUNDS)]
        (fast, slow), ratios = np.median(rounds, 0), [a / b for a, b in rounds]
        print(
            f"{name}: ours {fast:,.0f} and SMAX {slow:,.0f} steps a second; "
            f"ratio {statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
