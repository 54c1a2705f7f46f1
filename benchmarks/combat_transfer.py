"""The win rate of a policy that was trained here, in our simulator and in the real SMAX.

    uv run python benchmarks/combat_transfer.py RUN PYTHON

RUN is a run's folder, and PYTHON an interpreter that has jaxmarl==0.2.0. That one runs this file again to
play SMAX, and trades observations and actions with the policy through a pipe, as lines of JSON.
"""

import json
import subprocess
import sys
from typing import Any

import numpy as np

BATTLES = 512


def serve(name: str) -> None:
    """Play BATTLES battles of SMAX with the actions on standard input, and end with which were won."""
    pipe, sys.stdout = sys.stdout, sys.stderr  # JaxMARL prints as it loads.
    import jax  # type: ignore[import-not-found]
    from jaxmarl.environments import smax  # type: ignore[import-not-found]

    env = smax.HeuristicEnemySMAX(scenario=smax.map_name_to_scenario(name))
    step, masks = jax.jit(jax.vmap(env.step_env)), jax.jit(jax.vmap(env.get_avail_actions))
    keys = iter(jax.random.split(jax.random.PRNGKey(0), (200, BATTLES)))
    obs, state = jax.vmap(env.reset)(next(keys))
    n_allies, (over, won) = len(env.agents), np.zeros((2, BATTLES), bool)

    def stacked(by_agent: Any) -> list:
        return np.stack([by_agent[agent] for agent in env.agents], 1).tolist()

    while not over.all():
        alive = np.asarray(state.state.unit_alive)[:, :n_allies].tolist()
        frame = {"obs": stacked(obs), "action_mask": stacked(masks(state)), "alive": alive}
        print(json.dumps(frame), file=pipe, flush=True)
        actions = dict(zip(env.agents, np.array(json.loads(input())).T, strict=True))
        obs, state, _, done, _ = step(next(keys), state, actions)
        standing = np.asarray(state.state.unit_alive)
        won |= ~over & standing[:, :n_allies].any(1) & ~standing[:, n_allies:].any(1)
        over |= np.asarray(done["__all__"])
    print(json.dumps({"won": won.tolist()}), file=pipe, flush=True)


def compare(folder: str, python: str) -> None:
    import marl_runner

    name = marl_runner.load_config(f"{folder}/config.toml").env.name.removeprefix("combat:")
    policy, memory = marl_runner.load_policy(folder).policy, None
    command = [python, __file__, "--serve", name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as game:
        assert game.stdout is not None
        for line in game.stdout:
            if not line.startswith("{"):
                continue
            if "won" in (message := json.loads(line)):
                ours = marl_runner.evaluate(folder, episodes=BATTLES)["win_rate"]
                print(
                    f"{folder}: ours {ours:.3f} and SMAX {np.mean(message['won']):.3f} of {BATTLES} battles"
                )
                return
            frame = {
                key: np.array(values, np.float32 if key == "obs" else bool) for key, values in message.items()
            }
            actions, memory, _ = policy.act(
                frame | {"first": np.full_like(frame["alive"], memory is None)}, memory
            )
            print(json.dumps(actions.tolist()), file=game.stdin, flush=True)
    sys.exit(f"{python} could not play SMAX. Is jaxmarl==0.2.0 installed there?")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    serve(sys.argv[2]) if sys.argv[1] == "--serve" else compare(*sys.argv[1:])
