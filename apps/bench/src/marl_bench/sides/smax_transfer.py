"""The win rate of a trained policy in our simulator, and in SMAX, which `smax_game` plays for it."""

import json
import subprocess

import numpy as np

import marl_runner

from .own_views import SeparateAgents
from .protocol import Json, serve
from .smax_game import FRAME


def wins_in_smax(job: Json) -> list[bool]:
    policy, memory = marl_runner.load_policy(job["folder"]).policy, None
    agents = SeparateAgents(policy, job["battles"], policy.task.n_agents)
    command = [job["python"], "-m", "sides.smax_game", job["map"], str(job["battles"])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as game:
        assert game.stdout is not None
        for step, message in enumerate(json.loads(line) for line in game.stdout if line.startswith("{")):
            if "won" in message:
                return message["won"]
            with np.load(FRAME) as saved:
                frame = dict(saved)
            frame["first"] = np.full_like(frame["alive"], step == 0)
            if policy.algorithm.needs.observations:
                decision = policy.act(frame, memory)
                actions, memory = np.asarray(decision.actions), decision.memory
            else:
                actions = agents.act(frame)
            print(json.dumps(actions.tolist()), file=game.stdin, flush=True)
    raise RuntimeError("SMAX stopped before the battles were over.")


def measure(job: Json) -> Json:
    ours = marl_runner.evaluate(job["folder"], episodes=job["battles"])["win_rate"]
    return {"ours": ours, "smax": float(np.mean(wins_in_smax(job)))}


if __name__ == "__main__":
    serve(measure, "marl-runner", "torch")
