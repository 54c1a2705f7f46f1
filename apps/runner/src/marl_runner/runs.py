"""Start, continue and score runs. The command line is a thin layer over these functions."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from marl_envs import EnvCrash
from marl_envs.adapters.loaders import is_file_name
from marl_runner.collection.envs import Factory, is_same_task, name_of, open_env, open_eval_env
from marl_runner.collection.evaluation import AFTER_TRAINING, evaluation_seeds, play, summarise
from marl_runner.errors import UsageError
from marl_runner.policies import check_device, check_fit, copy_weights, read_policy
from marl_runner.settings.layers import Source, flatten
from marl_runner.settings.loading import load_config
from marl_runner.settings.schema import Config
from marl_runner.storage.checkpoints import list_checkpoints, load_checkpoint
from marl_runner.storage.folder import PathLike, RunFolder
from marl_runner.storage.recorder import Recorder, summarise_run
from marl_runner.training.callbacks import Callback
from marl_runner.training.progress import ProgressBar
from marl_runner.training.signals import SaveOnSignal
from marl_runner.training.trainer import WEIGHTS, Trainer, stream_seed

log = logging.getLogger("marl")


@dataclass(frozen=True)
class Run:
    """What `train` and `resume` return. It can be passed wherever a run's folder is asked for."""

    folder: Path
    summary: dict[str, Any]
    """As in summary.json."""
    rows: list[dict[str, Any]]
    """As in metrics.jsonl."""

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    config: Source = None,
    *,
    env: str | Factory | None = None,
    algo: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Run:
    """Train a team, and write its run folder.

    Args:
        config: A preset's name, a TOML file, a dictionary laid out like one, or a `Config`.
        env: An environment's name, or a function that returns a new PettingZoo or Gymnasium environment.
        algo, steps, seed: Short for those settings.
        settings: Further overrides, with dotted keys such as {"algo.gamma": 0.95}.
        out: A folder that holds no run. By default, a new one under runs/.
        callbacks: Called, in order, before the run's own.
        progress: Show a progress bar on standard error.
    """
    _check_callbacks(callbacks)
    resolved = load_config(config, _overrides(settings, env=env, algo=algo, steps=steps, seed=seed))
    if out is not None:
        RunFolder(out).check_unused()
    with _open_trainer(resolved, env, init_from=resolved.init_from) as trainer:
        folder = RunFolder.reserve(resolved) if out is None else RunFolder(out)
        with folder.writing():
            folder.check_unused()  # Another run may have taken it meanwhile.
            return _run(trainer, folder, callbacks, progress)


def resume(
    folder: PathLike,
    *,
    steps: int | None = None,
    env: str | Factory | None = None,
    device: str | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
) -> Run:
    """Continue a run from its last checkpoint, exactly as if it had never stopped.

    Args:
        folder: The run's folder.
        steps: A new total, to extend the run. Schedules keep their length, and a `stop_at` that has been
            reached is dropped.
        env: The same environment again, if it was a Python function or its file has moved.
        device: Another device than before.
        callbacks, progress: As for `train`. Callbacks are not saved, so pass them again.
    """
    _check_callbacks(callbacks)
    run = RunFolder(folder)
    run.check_is_run()
    with run.writing():
        saved = run.read_config()
        _replace_env(saved, env, keep_args=True)
        config = load_config(saved, _overrides(None, steps=steps, device=device))
        # The first checkpoint comes before the log, so a run with neither had not yet made a step.
        is_new = (
            not list_checkpoints(run.checkpoints) and not run.metrics.exists() and not run.policy.exists()
        )
        with _open_trainer(config, env, init_from=config.init_from if is_new else None) as trainer:
            if not is_new:
                _restore(trainer, run)
            if steps is not None:
                _extend(trainer)
            return _run(trainer, run, callbacks, progress)


def evaluate(
    folder: PathLike,
    *,
    episodes: int = 100,
    env: str | Factory | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    best: bool = False,
    device: str = "cpu",
) -> dict[str, Any]:
    """Play a saved policy greedily on episodes that training never saw, and return its scores.

    Args:
        folder: A run's folder, or a .safetensors file from one.
        episodes: How many to play.
        env: Another environment of the same sizes. It keeps the run's rules, such as `env.team_reward`,
            but its arguments only if it is a function of the same name.
        settings: Overrides such as {"env.args.punishment": 0} or {"collect.workers": 2}.
        seed: Chooses the episodes.
        best: Play the run's best policy instead of its last.
        device: Where the policy runs.
    """
    policy = read_policy(folder, best=best, device=device)
    run = RunFolder.holding(folder)
    if env is None and not run.config.exists():
        raise UsageError(
            f"{run.path} has no config.toml to name the policy's environment. Give it with --env."
        )
    saved = run.read_config() if run.config.exists() else {}
    _replace_env(saved, env, keep_args=False)
    config = load_config(saved, _overrides(settings, seed=seed, **{"eval.episodes": episodes}))
    factory = None if isinstance(env, str) else env
    with (
        _threads(config.threads),
        open_eval_env(config.env, config.collect, factory, state=False, episodes=episodes) as copies,
    ):
        check_fit(policy, copies.spec, config.env.name)
        return summarise(play(policy, copies, evaluation_seeds(config.seed, AFTER_TRAINING, episodes)))


def _overrides(settings: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    if named.get("env") is not None:
        named["env"] = name_of(named["env"])
    return flatten([*(settings or {}).items(), *((k, v) for k, v in named.items() if v is not None)])


def _check_callbacks(callbacks: object) -> None:
    if not isinstance(callbacks, Sequence) or not all(isinstance(item, Callback) for item in callbacks):
        raise UsageError("callbacks must be a list of Callback objects, as in callbacks=[MyCallback()].")


def _replace_env(saved: dict[str, Any], env: str | Factory | None, *, keep_args: bool) -> None:
    """Put `env` in a saved config. The run's rules stay, and so do its arguments if the task is the same."""
    table = saved.setdefault("env", {})
    old = str(table.get("name", ""))
    if env is not None:
        table["name"] = name_of(env)
        if not (keep_args or is_same_task(old, name_of(env))):
            table.pop("args", None)
    elif is_file_name(old) and not Path(file := old.rpartition(":")[0]).exists():
        raise UsageError(
            f"This run's environment was in {file}. Give its new place with --env PATH.py:FUNCTION."
        )


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _open_trainer(config: Config, env: str | Factory | None, init_from: str | None) -> Iterator[Trainer]:
    """Build all that a run needs. Whatever is going to be refused is refused here, before any file exists."""
    check_device(config.device)
    factory, state = None if isinstance(env, str) else env, "state" in config.algo.needs.fields
    with (
        _threads(config.threads),
        open_env(config.env, config.collect, factory, state=state) as copies,
        open_eval_env(
            config.env, config.collect, factory, state=False, episodes=config.eval.episodes
        ) as others,
    ):
        try:
            policy = config.algo.make_policy(copies.spec, seed=stream_seed(config.seed, WEIGHTS))
        except ValueError as error:
            raise UsageError(
                f"The algo settings do not fit {config.env.name}: {error} (Use --set algo.KEY=VALUE.)"
            ) from None
        if init_from is not None:
            source = read_policy(init_from)
            check_fit(source, copies.spec, config.env.name)
            copy_weights(source, policy)
        policy.notes = {"layout": copies.layout.to_dict()}
        if state and not copies.spec.has_state:
            log.info("The joined observations stand in for the environment's state.")
        yield Trainer(config, policy.to(config.device), copies, others)


def _restore(trainer: Trainer, run: RunFolder) -> None:
    state = load_checkpoint(run.checkpoints)
    try:
        trainer.load_state_dict(state)
    except EnvCrash:
        raise
    except (KeyError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"The checkpoint in {run.checkpoints} does not fit {run.config} or its environment. "
            "Undo the changes to them, or start a new run with --init-from."
        ) from error


def _extend(trainer: Trainer) -> None:
    config = trainer.config
    if config.steps <= trainer.step - config.collect.envs:
        raise UsageError(
            f"steps={config.steps:,} is behind the run, which is at {trainer.step:,}. Give the new total."
        )
    if trainer.reached(config.stop_at):
        trainer.config = dataclasses.replace(config, stop_at=None)


def _run(trainer: Trainer, folder: RunFolder, callbacks: Sequence[Callback], progress: bool) -> Run:
    config, recorder = trainer.config, Recorder(folder)
    log.info(
        "The run has already finished. Extend it with --steps."
        if trainer.finished
        else f"{config.algo.name} on {config.env.name}, steps {trainer.step:,} to {config.steps:,}, "
        f"replay {trainer.replay_bytes / 1e6:,.0f} MB, in {folder.path}"
    )
    if reason := _why_no_update(config):
        log.warning(f"This run will end before its first update: {reason}.")
    with ExitStack() as stack:
        bar = [stack.enter_context(ProgressBar())] if progress else []
        signals = SaveOnSignal(recorder.save, f"Continue with {folder.resume_command}.")
        try:
            trainer.run([*callbacks, recorder, *bar, stack.enter_context(signals)])
        except Exception as error:
            if list_checkpoints(folder.checkpoints):
                error.add_note(f"What was saved is unharmed. {folder.resume_command} continues from it.")
            raise
    if trainer.reached(config.stop_at):
        log.info(f"It reached stop_at={config.stop_at:g} at step {trainer.step:,}.")
    if trainer.updates == 0 and trainer.step > 0 and not reason:
        log.warning("The run ended before its first update, as the replay never held a batch. Raise steps.")
    return Run(folder.path, summarise_run(trainer), trainer.rows)


def _why_no_update(config: Config) -> str | None:
    waits = {"replay.warmup": config.replay.warmup}
    if config.algo.needs.data != "episodes":
        waits |= {"replay.batch_size": config.replay.batch_size, "update.every": config.update.every}
    for key, steps in waits.items():
        if steps >= config.steps + config.collect.envs:
            return f"{key}={steps:,} is more than steps={config.steps:,}"
    return None
