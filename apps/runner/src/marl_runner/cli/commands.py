"""The commands. Their docstrings are the help, and torch is imported only by those that need it."""

import dataclasses
import json as json_format
from typing import Annotated

import tyro

import marl_envs
import marl_runner
from marl_envs.lookup import is_batched, is_game
from marl_runner.cli import views
from marl_runner.cli.flags import (
    Against,
    File,
    Folder,
    OwnClass,
    Pairs,
    Project,
    Spec,
    Steps,
    Target,
    Weights,
    output_to_standard_error,
    read_sampling,
    read_settings,
    read_weights,
)
from marl_runner.errors import UsageError
from marl_runner.settings.loading import load_env_settings
from marl_runner.settings.schema import VIEW
from marl_runner.settings.values import convert


def train(
    config: Annotated[str | None, tyro.conf.arg(metavar="PRESET|FILE.toml")] = None,
    /,
    algo: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    env: Spec = None,
    env_arg: Pairs = (),
    set: Pairs = (),
    steps: Steps = None,
    stop_at: Annotated[str | None, tyro.conf.arg(metavar="SCORE")] = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str | None = None,
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None,
    init_from: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None,
    wandb: Project = None,
    record: File = None,
) -> None:
    """Train a team. With no arguments: DCG on predator-prey.

    Args:
        config: A preset from `marl list`, or a file of settings. Flags override it.
        algo: An algorithm from `marl list`, or your own as PATH.py:CLASS. By default one that fits.
        env: A task from `marl list`, such as pettingzoo:MODULE, gym:ID, openspiel:GAME or PATH.py:FUNCTION.
        env_arg: An argument of the environment.
        set: Any setting of config.toml, such as algo.gamma=0.95.
        steps: Environment steps, such as 250000 or 1e6.
        stop_at: Stop once an evaluation's mean return, or mean utility, reaches this.
        seed: Determines the whole run.
        threads: Torch's threads.
        device: cpu, cuda, cuda:1 and so on, or auto for the best one present.
        out: The run's folder; by default a new one under runs/.
        init_from: Start from the weights of this run folder or policy file.
        wandb: Also log to this Weights & Biases project.
        record: Write each training step's preference, action and reward to this file, as JSON lines.
    """
    flags = {"algo": algo, "env": env, "steps": steps, "stop_at": stop_at, "seed": seed, "threads": threads}
    settings = read_settings(env_arg, set, flags | {"device": device, "init_from": init_from})
    resolved = marl_runner.load_config(config, settings)  # A typo is reported before Tianshou is imported.
    _show_run(marl_runner.train(resolved, out=out, callbacks=_loggers(wandb, record)))


def resume(
    folder: Folder,
    /,
    steps: Steps = None,
    env: Spec = None,
    algo: OwnClass = None,
    device: str | None = None,
    rewind: bool = False,
    wandb: Project = None,
    record: File = None,
) -> None:
    """Continue a run from its last checkpoint.

    Args:
        folder: The run's folder.
        steps: A new total, to extend the run.
        env: The same environment again, if its file has moved.
        algo: Your own algorithm again, if its file has moved.
        device: Another device than before.
        rewind: Go back to the last checkpoint even if later ones were removed. The later policy is kept.
        wandb: Also log to this Weights & Biases project.
        record: Write each training step's preference, action and reward to this file, as JSON lines.
    """
    total = None if steps is None else convert("steps", steps, int)
    _show_run(
        marl_runner.resume(
            folder,
            steps=total,
            env=env,
            algo=algo,
            device=device,
            rewind=rewind,
            callbacks=_loggers(wandb, record),
        )
    )


def evaluate(
    folder: Folder,
    /,
    episodes: int = 100,
    algo: OwnClass = None,
    env: Spec = None,
    env_arg: Pairs = (),
    set: Pairs = (),
    seed: int = 0,
    best: bool = False,
    device: str = "cpu",
    preference: Weights = None,
    target: Target = None,
    sample: bool = False,
    greedy: bool = False,
    against: Against = None,
    noise: Annotated[float, tyro.conf.arg(metavar="SD")] = 0.0,
    json: bool = False,
    record: File = None,
) -> None:
    """Score a saved policy, played greedily unless it is to sample or its strategy is mixed.

    Args:
        folder: A run's folder, or a .safetensors file from one.
        episodes: How many to play.
        algo: Your own algorithm, for a policy file away from its run.
        env: Another environment of the same sizes.
        env_arg: An argument of the environment.
        set: An env, collect or front setting, such as collect.workers=2.
        seed: Chooses the episodes.
        best: Play the run's best policy instead of its last.
        device: Where the policy runs.
        preference: Play this one trade-off between the objectives, instead of scoring the whole front.
        target: Play the point of pcn's front that is nearest to this return.
        sample: Draw the actions as at the end of training.
        greedy: Take the likeliest actions, even of a mixed strategy.
        against: Score each trained team against random play, another run or PATH.py:FUNCTION.
        noise: Add Gaussian noise of this standard deviation to what each agent sees.
        json: Print one JSON object.
        record: Write each step's preference, action and reward to this file, as JSON lines.
    """
    settings = read_settings(env_arg, set, {}, only=("env.", "collect.", "front.", "algo.utility"))
    with output_to_standard_error():
        scores = marl_runner.evaluate(
            folder,
            episodes=episodes,
            algo=algo,
            env=env,
            settings=settings,
            seed=seed,
            best=best,
            device=device,
            preference=read_weights(preference),
            target=read_weights(target, "target"),
            sample=read_sampling(sample, greedy),
            against=against,
            on_step=None if record is None else marl_runner.StepLog(record).write,
            noise=noise,
        )
    print(json_format.dumps(scores) if json else views.describe_scores(scores))


def infer(
    folder: Folder,
    /,
    hidden: Weights = None,
    episodes: int = 15,
    env: Spec = None,
    env_arg: Pairs = (),
    seed: int = 0,
    best: bool = False,
    json: bool = False,
) -> None:
    """Find your preference between the objectives, from the scores that you give a few episodes.

    Args:
        folder: The run of a multi-objective algorithm, or a .safetensors file from one.
        hidden: Do not ask, but score each episode by its utility under these weights.
        episodes: How many to score; a multiple of 3.
        env: Another environment of the same sizes.
        env_arg: An argument of the environment.
        seed: Chooses the episodes and the preferences that are tried.
        best: Play the run's best policy instead of its last.
        json: Print one JSON object.
    """
    judge, settings = read_weights(hidden) or views.ask_score, read_settings(env_arg, (), {})
    with output_to_standard_error():
        found = marl_runner.infer(
            folder, judge, episodes=episodes, env=env, settings=settings, seed=seed, best=best
        )
    print(json_format.dumps(found) if json else views.describe_inference(found))


def list_names() -> None:
    """Show the algorithms, built-in tasks and presets."""
    views.show_names()


def check_env(
    spec: Annotated[str, tyro.conf.arg(metavar="SPEC")],
    /,
    env_arg: Pairs = (),
    set: Pairs = (),
    episodes: int = 10,
    json: bool = False,
) -> None:
    """Play an environment at random, and report what training would see or refuse.

    Args:
        spec: A task from `marl list`, such as pettingzoo:MODULE, gym:ID, openspiel:GAME or PATH.py:FUNCTION.
        env_arg: An argument of the environment.
        set: An env setting, such as env.team_reward=sum.
        episodes: How many to play.
        json: Print one JSON object.
    """
    # These load numpy, which `marl --help` does without.
    from marl_envs.parts import COMMON_FIELDS, ENTITY_FIELDS
    from marl_runner.collection.envs import builder
    from marl_runner.collection.views import open_with_view

    if episodes < 1:
        raise UsageError(f"episodes={episodes} must be at least 1.")
    given = read_settings(env_arg, set, {"env": spec}, only=("env.",))
    settings, keys = load_env_settings(given), {f"env.{name}" for name in VIEW} - given.keys()
    # A user's environment is checked on whatever it supplies. A built-in one has arguments for that.
    extras = () if is_batched(settings.name) else (*COMMON_FIELDS, *ENTITY_FIELDS, "belief", "belief.target")
    with output_to_standard_error():
        if "env.team_reward" not in given and is_game(settings.name):
            settings = dataclasses.replace(settings, team_reward="own")
        view, env = open_with_view(settings, keys, lambda own: builder(own, None, ("state", *extras))(1))
        with env:
            report = marl_envs.check_env(env, episodes=episodes)
    if json:
        print(json_format.dumps(dataclasses.asdict(report)))
    else:
        views.show_report(settings, report, view)


def _loggers(project: str | None, record: str | None) -> "list[marl_runner.Callback]":
    steps = [] if record is None else [marl_runner.StepLog(record)]
    return [*steps, *([] if project is None else [marl_runner.WandbLogger(project)])]


def _show_run(run: "marl_runner.Run") -> None:
    from marl_runner.training.peers import is_first_process

    if is_first_process():
        views.show_run(run)
