"""Assemble a trainer from its settings, and run it with the callbacks that every run has."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from marl_runner.allocation import keep_freed_memory
from marl_runner.collection.envs import Factory, open_env, open_eval_env
from marl_runner.devices import check_device, torch_threads
from marl_runner.errors import UsageError
from marl_runner.evaluation.evaluators import evaluator_for
from marl_runner.fitting import check_fit, copy_weights, layout_for, new_policy
from marl_runner.own_code import warning_of_surprises
from marl_runner.settings.schema import Config
from marl_runner.storage.checkpoints import list_checkpoints
from marl_runner.storage.folder import Run, RunFolder
from marl_runner.storage.policy_files import read_policy
from marl_runner.training.callbacks import Callback
from marl_runner.training.peers import Peers
from marl_runner.training.progress import ProgressBar
from marl_runner.training.recorder import Recorder, summarise_run
from marl_runner.training.signals import SaveOnSignal
from marl_runner.training.streams import WEIGHTS, stream_seed
from marl_runner.training.trainer import Trainer

log = logging.getLogger("marl")


@contextmanager
def open_trainer(config: Config, env: str | Factory | None, init_from: str | None) -> Iterator[Trainer]:
    """Build all that a run needs. Whatever is going to be refused is refused here, before any file exists."""
    check_device(config.device)
    keep_freed_memory()
    Peers(config.processes, config.device)  # It chooses this process's GPU, so it comes before the policy.
    if config.env.name.startswith("combat:") and config.env.args.get("two_sided"):
        raise UsageError(
            "With two_sided=true the enemies would learn to lose, for the allies' reward. Remove it."
        )
    factory, needs = None if isinstance(env, str) else env, config.algo.needs
    with (
        torch_threads(config.threads),
        open_env(config.env, config.collect, factory, needs) as copies,
        open_eval_env(config, factory, needs, evaluator_for(config.algo).copies_wanted(config)) as others,
    ):
        with warning_of_surprises(config):
            policy = new_policy(config, copies.spec, stream_seed(config.seed, WEIGHTS))
            if init_from is not None:
                source = read_policy(init_from)
                check_fit(source, copies.spec, config.env.name)
                copy_weights(source, policy)
            policy.notes = {"layout": layout_for(policy, copies.layout).to_dict()}
            if "state" in needs.fields and not copies.spec.has_state:
                log.info("The joined observations stand in for the environment's state.")
            trainer = Trainer(config, policy.to(config.device), copies, others)
        yield trainer


def run_in_folder(trainer: Trainer, folder: RunFolder, callbacks: Sequence[Callback], progress: bool) -> Run:
    recorder, is_first = Recorder(folder), trainer.peers.rank == 0
    resume = folder.resume_command
    if trainer.peers.count > 1:
        resume = resume.replace("marl", f"torchrun --nproc-per-node {trainer.peers.count} -m marl_runner", 1)
    if is_first:
        _announce_start(trainer, folder)
    with ExitStack() as stack:
        bar = [stack.enter_context(ProgressBar())] if progress and is_first else []
        signals = SaveOnSignal(recorder.save, f"Continue with {resume}.")
        try:
            trainer.run([*callbacks, recorder, *bar, stack.enter_context(signals)])
        except Exception as error:
            if is_first and list_checkpoints(folder.checkpoints):
                error.add_note(f"What was saved is unharmed. {resume} continues from it.")
            raise
    if is_first:
        _announce_end(trainer)
    return Run(folder.path, summarise_run(trainer), trainer.rows)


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
