"""Record what a release does, so that later ones can be held to it. It uses public names only.

    python tests/pinning.py runs FOLDER     a tiny run of each algorithm, with its behaviour
    python tests/pinning.py names FILE      the public names, signatures, settings and flags

Run it with the release itself installed, and never over what an earlier release recorded.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import marl_runner
from marl_envs import make_env
from marl_runner.cli import main

PACKAGES = ("marl_ops", "marl_nets", "marl_buffers", "marl_algos", "marl_morl", "marl_envs", "marl_runner")
COMMANDS = ("train", "resume", "eval", "infer", "sweep", "report", "watch", "export", "check-env", "solve")
STEPS = 24

SPREAD = {"name": "spread", "args": {"agents": 2, "max_steps": 3}}
MATRIX, TIGER = {"name": "ck-matrix", "args": {"x": 0.5}}, {"name": "tiger", "args": {"max_steps": 4}}
COMBAT, TWO_GOALS = {"name": "combat:3m"}, {"name": "mo-penalty"}
GRAPH = {"encoder": "graph", "graph_width": 4, "graph_hidden": [4], "normalise_obs": True}
GRAPH_MIXER = GRAPH | {"mixer_width": 4, "mixer_hidden": [4]}
BELIEF = {"embedding": 3, "memory_width": 4, "normalise_obs": True}
PREFERENCES = {"head_hidden": [4], "preferences": 3}
CASES = {
    "iql": (SPREAD, {"encoder": "lstm", "optimiser": "rmsprop"}),
    "vdn": (SPREAD, {"q_target": "clipped", "normalise_obs": True, "lam": 0.5}),
    "qmix": (SPREAD, {"mixer_width": 2, "hyper_width": 2, "normalise_obs": True, "normalise_reward": True}),
    "dcg": (SPREAD, {"noisy": True, "rank": 1}),
    "dcg-s": (SPREAD, {"encoder": "gru", "tau": 0.1, "sharing": "none"}),
    "ippo": (SPREAD, {"encoder": "gru", "normalise_obs": True}),
    "mappo": (SPREAD, {"normalise_reward": True, "value_clip": 0.2, "critic_last_actions": True}),
    "mappo.graph": (COMBAT, GRAPH | {"history": 1, "hierarchical_actor": True, "use_hold": False}),
    "iac": (SPREAD, {"epsilon_start": 0.2}),
    "central-v": (SPREAD, {"update": "a2c"}),
    "coma": (SPREAD, {"normalise_state": False}),
    "coma.ppo": (SPREAD, {"update": "ppo", "normalise_obs": True}),
    "jal": (MATRIX, {"normalise_obs": True}),
    "ck-jal": (MATRIX, {}),
    "mackrl": (MATRIX, {"common_hidden": [4], "pair_encoder": "gru", "normalise_obs": True}),
    "graph-qmix": (COMBAT, GRAPH_MIXER | {"mixer_embeddings": True, "tau": 0.1}),
    "graph-hqmix": (COMBAT, GRAPH_MIXER | {"groups": 2, "mixer_enemies": False}),
    "graph-ac": (COMBAT, GRAPH | {"critic_warmup": 0}),
    "graph-shared-ac": (COMBAT, GRAPH | {"critic_warmup": 0, "history": 1}),
    "graph-pg": (COMBAT, GRAPH),
    **dict.fromkeys(("bgn", "ah-ch", "ah-cb", "ah-cs", "ah-chs", "ah-csb", "ab-cb", "bc"), (TIGER, BELIEF)),
    "af-cf": (TIGER, BELIEF | {"n_reactive": 2}),
    **dict.fromkeys(("envelope", "scalarised", "mo-vdn", "mo-dcg"), (TWO_GOALS, PREFERENCES)),
    "ols": (TWO_GOALS, {"round_steps": 10, "normalise_obs": True}),
    "gpi-ls": (TWO_GOALS, PREFERENCES | {"round_steps": 10}),
}
"""An algorithm's name, with any variant after a dot; its task; and settings that reach its optional parts."""


def train(case, folder):
    env, algo = CASES[case]
    settings = {
        "format": 1,  # So that no preset applies.
        "steps": STEPS,
        "algo": {"name": case.partition(".")[0], "hidden": [4], "lr": 0.01, "lr_end": 0.005} | algo,
        "env": env,
        "collect": {"envs": 2},
        "replay": {"capacity": 32, "warmup": 0, "batch_size": 4, "batch_episodes": 2, "sequence_length": 2},
        "update": {"every": 4},
        "rollout": {"length": 4},
        "eval": {"episodes": 1},
        "front": {"preferences": 2, "episodes": 1},
    }
    marl_runner.train(settings, out=folder, progress=False)


def random_frames(folder):
    """Return three frames in a row of four copies of a run's task, as [3, 4, ...]."""
    config = marl_runner.load_config(folder / "config.toml")
    with make_env(config.env.name, 4, args=config.env.args, extras=config.algo.needs.fields) as env:
        frames = [env.reset(range(4 * step, 4 * step + 4)) for step in range(3)]
    stacked = {name: torch.stack([torch.as_tensor(frame[name]) for frame in frames]) for name in frames[0]}
    stacked["first"][1:] = False
    noise = torch.randn(stacked["obs"].shape, generator=torch.Generator().manual_seed(0))
    return stacked | {"obs": stacked["obs"] + 3 * noise}  # Otherwise most tasks would start alike each time.


def decisions(policy, frames):
    """Return the actions and the last memory of greedy and of exploring play on `frames` [T, E, ...]."""
    results = {}
    for mode, explore_at in (("greedy", None), ("exploring", STEPS // 4)):
        generator, memory, actions = torch.Generator().manual_seed(0), None, []
        for step in range(len(frames["first"])):
            frame = {name: values[step] for name, values in frames.items()}
            chosen, memory, _ = policy.act(frame, memory, explore_at=explore_at, generator=generator)
            actions.append(chosen)
        results[f"{mode}/actions"] = torch.stack(actions)
        results |= {f"{mode}/memory/{name}": values for name, values in memory.items()}
    return results


def next_update(folder):
    """Resume a run, and return the results of its next update, with the weights after it."""
    results = {}

    class KeepFirst(marl_runner.Callback):
        def on_update_end(self, trainer, batch, update):
            if not results:
                parts = {"metrics": update.metrics, "details": update.details}
                for part, values in (parts | {"weights": trainer.policy.state_dict()}).items():
                    results.update({f"{part}/{k}": torch.as_tensor(v).clone() for k, v in values.items()})
                trainer.stop()

    steps = json.loads((folder / "summary.json").read_text())["steps"]
    marl_runner.resume(folder, steps=steps + 1000, callbacks=[KeepFirst()], progress=False)
    return results


def record_runs(root):
    for case in CASES:
        folder = root / case
        train(case, folder)
        for path in [*folder.glob("*.png"), *folder.glob("events.*"), *folder.glob(".*")]:
            path.unlink()
        frames = random_frames(folder)
        pinned = {f"frames/{name}": values for name, values in frames.items()}
        pinned |= decisions(marl_runner.load_policy(folder).policy, frames)
        with tempfile.TemporaryDirectory() as scratch:
            pinned |= next_update(shutil.copytree(folder, Path(scratch, "run")))
        tensors = {name: values.contiguous().clone() for name, values in pinned.items()}
        safetensors.torch.save_file(tensors, root / f"{case}.safetensors")


def parameters(function):
    """Describe each parameter by its name and kind, and by its default if that is a plain value."""
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        default = "=..." if re.search(r"[<{]|\w\(", default) else default
        described.append(f"{parameter.kind.name.lower()} {name}{default}")
    return described


def interface(thing, public):
    """Describe a function by its parameters, and a class also by its public bases and members."""
    if not isinstance(thing, type):
        return {"()": parameters(thing)} if callable(thing) else {}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("marl_")]
    described = {f"is {base.__name__}": [] for base in ours[1:] if base in public}
    if any("__init__" in vars(base) or "_fields" in vars(base) for base in ours):
        described["()"] = parameters(thing)
    fields = {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
    for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"} - fields):
        member = getattr(thing, name)
        described[name] = parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else []
    return described


def public_things():
    modules = map(importlib.import_module, PACKAGES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"--[a-z][a-z-]*[a-z]", text.getvalue())))


def default_settings(algo):
    """Return the settings of a run of `algo` on a task that has no preset, by dotted key."""
    config = marl_runner.load_config({"algo": algo, "env": "gym:Untuned-v0"}).to_dict()
    tables = {name: table if isinstance(table, dict) else {"": table} for name, table in config.items()}
    keyed = {f"{name}.{key}".strip("."): v for name, table in tables.items() for key, v in table.items()}
    return json.loads(json.dumps({key: value for key, value in keyed.items() if key != "format"}))


def record_names(path):
    things = public_things()
    classes = [thing for thing in things.values() if isinstance(thing, type)]
    sections = {
        "names": {name: interface(thing, classes) for name, thing in things.items()},
        "flags": {command: flags(command) for command in COMMANDS},
        "settings": {algo: default_settings(algo) for algo in CASES if "." not in algo},
    }
    rows = [[section, *entry] for section, entries in sections.items() for entry in entries.items()]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    {"runs": record_runs, "names": record_names}[sys.argv[1]](Path(sys.argv[2]))
