"""Assemble a trainer from its settings, and run it with the callbacks that every run has."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from marl_algos import Policy
from marl_envs import TeamEnv
from marl_runner.allocation import keep_freed_memory
from marl_runner.choosing import announce, choose_settings, look_at, open_keys
from marl_runner.collection.envs import open_env, open_eval_env
from marl_runner.devices import resolve_device, torch_threads
from marl_runner.errors import UsageError
from marl_runner.evaluation.evaluators import evaluator_for
from marl_runner.fitting import check_fit, copy_weights, layout_for, new_policy
from marl_runner.own_code import warning_of_surprises
from marl_runner.settings.files import dump_toml
from marl_runner.settings.identity import Factory, identify
from marl_runner.settings.layers import Layer
from marl_runner.settings.schema import Config
from marl_runner.settings.tasks import TaskRecord
from marl_runner.settings.unheeded import warn_of_ignored
from marl_runner.storage.checkpoints import list_checkpoints
from marl_runner.storage.folder import Run, RunFolder
from marl_runner.storage.history import History
from marl_runner.storage.policy_files import read_policy
from marl_runner.training.callbacks import Callback
from marl_runner.training.peers import Peers
from marl_runner.training.progress import ProgressBar
from marl_runner.training.recorder import Recorder, summarise_run
from marl_runner.training.replay import fitting_capacity
from marl_runner.training.signals import SaveOnSignal
from marl_runner.training.streams import WEIGHTS, stream_seed
from marl_runner.training.trainer import Trainer

log = logging.getLogger("marl")


@contextmanager
def open_trainer(
    config: Config, env: str | Factory | None, init_from: str | None, *, is_new: bool = True
) -> Iterator[Trainer]:
    """Build all that a run needs. Whatever is going to be refused is refused here, before any file exists.

    A run that `is_new` first looks at its task.
    """
    config = _identified(dataclasses.replace(config, device=resolve_device(config.device)), env, is_new)
    dump_toml(config.to_dict())  # It refuses what config.toml could not hold.
    keep_freed_memory()
    peers = Peers(config.processes, config.device)  # It chooses this process's GPU, before any policy exists.
    if config.env.name.startswith("combat:") and config.env.args.get("two_sided"):
        raise UsageError(
            "With two_sided=true the enemies would learn to lose, for the allies' reward. Remove it."
        )
    factory, asked = None if isinstance(env, str) else env, config
    keys = open_keys(config) if is_new else set()
    look = look_at(config, factory, keys) if is_new else None
    if look:
        config = _with_choices(config, choose_settings(config, keys, look), peers)
    fitted, config = config, dataclasses.replace(config, fit=False, given=None, asked=())
    needs = config.algo.needs
    with (
        torch_threads(config.threads),
        open_env(config.env, config.collect, factory, needs) as copies,
        open_eval_env(config, factory, needs, evaluator_for(config.algo).copies_wanted(config)) as others,
    ):
        with warning_of_surprises(config):
            policy = _first_policy(config, copies, init_from)
            if "replay.capacity" in keys:
                capacity = fitting_capacity(config, copies, policy)
                resized = {} if capacity == config.replay.capacity else {"replay.capacity": capacity}
                config = _with_choices(config, resized, peers)
            trainer = Trainer(config, policy, copies, others)
        if look and look.played:
            trainer.random_play = trainer.evaluator.score_random(look.played)
        if look and peers.rank == 0:
            announce(asked, config, look)
            warn_of_ignored(fitted, copies)
        yield trainer


def _identified(config: Config, env: str | Factory | None, is_new: bool) -> Config:
    """Note what the environment is now, unless its name says it all."""
    identity = identify(env if callable(env) else config.env.name)
    if is_new and config.env.identity not in (None, identity) and config.init_from is None:
        log.warning(f"The code of {config.env.short_name} has changed since these settings were saved.")
    return config.changed({"env.identity": None if identity == config.env.name else identity})


def _with_choices(config: Config, chosen: Layer, peers: Peers) -> Config:
    """Apply the choices of the first process, as the others may have seen other episodes or memory."""
    chosen = peers.exchange(chosen)[0]
    return config.changed(chosen | {"auto": tuple(dict.fromkeys((*config.auto, *chosen)))})


def _first_policy(config: Config, copies: TeamEnv, init_from: str | None) -> Policy:
    policy = new_policy(config, copies.spec, stream_seed(config.seed, WEIGHTS))
    task = TaskRecord.of_config(config)
    if init_from is not None:
        source = read_policy(init_from)
        check_fit(source, copies.spec, config.env.name)
        copy_weights(source, policy)
        if changes := (TaskRecord.read(source.notes) or task).changes_to(task):
            log.info(f"The task is not that of init_from: {'; '.join(changes)}.")
    policy.notes = {"layout": layout_for(policy, copies.layout).to_dict(), "task": vars(task)}
    policy.notes |= {"auto": list(config.auto)} if config.auto else {}
    if "state" in config.algo.needs.fields and not copies.spec.has_state:
        log.info("The joined observations stand in for the environment's state.")
        if copies.layout.graph is not None:
            log.warning("That state leaves out the graphs. Define state(), or use graph-qmix or mappo.")
    return policy.to(config.device)


def run_in_folder(
    trainer: Trainer,
    folder: RunFolder,
    history: History,
    signals: SaveOnSignal,
    callbacks: Sequence[Callback],
    progress: bool,
) -> Run:
    recorder, is_first = Recorder(folder, history, trainer.config.classes.values()), trainer.peers.rank == 0
    resume = folder.resume_command
    if trainer.peers.count > 1:
        resume = resume.replace("marl", f"torchrun --nproc-per-node {trainer.peers.count} -m marl_runner", 1)
    if is_first:
        _announce_start(trainer, folder)
    with ExitStack() as stack:
        bar = [stack.enter_context(ProgressBar())] if progress and is_first else []
        signals.listen(recorder.save, f"Continue with {resume}.")
        try:
            trainer.run([*callbacks, recorder, *bar, signals])
        except Exception as error:
            if is_first and list_checkpoints(folder.checkpoints):
                error.add_note(f"What was saved is unharmed. {resume} continues from it.")
            raise
    if is_first:
        _announce_end(trainer)
    return Run(folder.path, summarise_run(trainer, history), trainer.rows)


def _announce_start(trainer: Trainer, folder: RunFolder) -> None:
    config = trainer.config
    log.info(
        "The run has already finished. Extend it with --steps."
        if trainer.finished
        else f"{config.algo.name} on {config.env.name}, steps {trainer.step:,} to {config.steps:,}, "
        f"buffer {trainer.replay_bytes / 1e6:,.0f} MB, in {folder.path}"
    )
    trainer.evaluator.announce_start()
    trainer.schedule.announce_start(trainer)


def _announce_end(trainer: Trainer) -> None:
    config = trainer.config
    if trainer.reached(config.stop_at):
        log.info(f"It reached stop_at={config.stop_at:g} at step {trainer.step:,}.")
    trainer.schedule.announce_end(trainer)
