"""The win rate of a trained policy in our simulator, and in SMAX, which `smax_game` plays for it."""

import json
import subprocess

import numpy as np

import marl_runner

from .protocol import Json, serve


def wins_in_smax(job: Json) -> list[bool]:
    policy, memory = marl_runner.load_policy(job["folder"]).policy, None
    command = [job["python"], "-m", "sides.smax_game", job["map"], str(job["battles"])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as game:
        assert game.stdout is not None
        for message in (json.loads(line) for line in game.stdout if line.startswith("{")):
            if "won" in message:
                return message["won"]
            frame = {
                key: np.array(values, np.float32 if key == "obs" else bool) for key, values in message.items()
            }
            frame["first"] = np.full_like(frame["alive"], memory is None)
            decision = policy.act(frame, memory)
            memory = decision.memory
            print(json.dumps(decision.actions.tolist()), file=game.stdin, flush=True)
    raise RuntimeError("SMAX stopped before the battles were over.")


def measure(job: Json) -> Json:
    ours = marl_runner.evaluate(job["folder"], episodes=job["battles"])["win_rate"]
    return {"ours": ours, "smax": float(np.mean(wins_in_smax(job)))}


if __name__ == "__main__":
    serve(measure, "marl-runner", "torch")
