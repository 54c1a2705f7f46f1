"""`marl sweep`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

import marl_runner
from marl_runner.cli.flags import Pairs, Project, Steps, read_settings
from marl_runner.errors import UsageError
from marl_runner.registry import ALGORITHMS
from marl_runner.settings.layers import flatten
from marl_runner.settings.values import parse_list
from marl_runner.shell import quoted


def sweep(
    config: Annotated[str | None, tyro.conf.arg(metavar="PRESET|FILE.toml")] = None,
    /,
    algo: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME,...")] = (),
    env: Annotated[tuple[str, ...], tyro.conf.arg(metavar="SPEC,...")] = (),
    seeds: Annotated[tuple[str, ...], tyro.conf.arg(metavar="1-5|1,2,...")] = (),
    vary: Annotated[tuple[str, ...], tyro.conf.arg(metavar="KEY=VALUE,...")] = (),
    env_arg: Pairs = (),
    set: Pairs = (),
    steps: Steps = None,
    stop_at: Annotated[str | None, tyro.conf.arg(metavar="SCORE")] = None,
    jobs: int | None = None,
    ray_address: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None,
    keep_replay: bool = False,
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None,
    wandb: Project = None,
) -> None:
    """Train algorithms by environments by seeds by settings. Run it again to continue it.

    Args:
        config: A preset or a file of settings for every run. A file may hold the axes, in [sweep].
        algo: The algorithms to compare, by name or as PATH.py:CLASS.
        env: The environments to compare them on.
        seeds: The seeds themselves, not their number. By default 1, 2 and 3.
        vary: Values to try for a setting, such as algo.lr=1e-3,3e-4.
        env_arg: An argument of every environment.
        set: A setting of every run.
        steps: Environment steps of each run.
        stop_at: Stop a run once an evaluation's mean return, or mean utility, reaches this.
        jobs: Runs at a time. By default, one for each core.
        ray_address: Train on this running Ray cluster.
        keep_replay: Keep the replay of a finished run, so that it can be extended exactly.
        out: The folder of the runs; by default runs/sweep, or runs/FILE.
        wandb: Also log each run to this Weights & Biases project.
    """
    if config is None and not (algo or env or seeds or vary or env_arg or set or steps):
        raise UsageError("Say what to compare, as in `marl sweep --algo dcg,vdn --env penalty --seeds 1-5`.")
    if algo and config in ALGORITHMS:
        raise UsageError(f"Join the algorithms with commas, as in --algo {','.join([*algo, config])}.")
    if seeds and config is not None and config.isdigit():
        raise UsageError(f"Join the seeds with commas, as in --seeds {','.join([*seeds, config])}.")
    out = out or f"runs/{Path(config).stem if config and config.endswith('.toml') else 'sweep'}"
    marl_runner.sweep(
        config,
        algos=_names(algo),
        envs=_names(env),
        seeds=",".join(seeds) if seeds else None,
        vary=flatten(map(_values, vary)) or None,
        settings=read_settings(env_arg, set, {"steps": steps, "stop_at": stop_at}),
        out=out,
        jobs=jobs,
        ray_address=ray_address,
        keep_replay=keep_replay,
        wandb=wandb,
    )
    print(f"Every run has finished. Compare them with `marl report {quoted(out)}`.")


def _names(texts: Sequence[str]) -> list[str] | None:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()] if texts else None


def _values(text: str) -> tuple[str, list[Any]]:
    key, equals, rest = text.partition("=")
    if not (key.strip() and equals):
        raise UsageError(f"--vary {text!r} must have the form KEY=VALUE,VALUE, as in algo.lr=1e-3,3e-4.")
    return key, parse_list(rest)
