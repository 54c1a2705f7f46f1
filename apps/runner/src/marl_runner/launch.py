"""Assemble a trainer from its settings, and run it with the callbacks that every run has."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from marl_runner.allocation import keep_freed_memory
from marl_runner.collection.envs import Factory, open_env, open_eval_env
from marl_runner.devices import check_device, torch_threads
from marl_runner.errors import UsageError
from marl_runner.evaluation.fronts import HYPERVOLUME_OBJECTIVES
from marl_runner.fitting import check_fit, copy_weights, layout_for, new_policy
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

LONG_EVALUATION = 200_000
"""Steps, which can take minutes in a third party's environment."""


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
        open_eval_env(config, factory, needs) as others,
    ):
        policy = new_policy(config, copies.spec, stream_seed(config.seed, WEIGHTS))
        if init_from is not None:
            source = read_policy(init_from)
            check_fit(source, copies.spec, config.env.name)
            copy_weights(source, policy)
        policy.notes = {"layout": layout_for(policy, copies.layout).to_dict()}
        if "state" in needs.fields and not copies.spec.has_state:
            log.info("The joined observations stand in for the environment's state.")
        yield Trainer(config, policy.to(config.device), copies, others)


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
    if config.algo.multi_objective and trainer.front is not None:
        if trainer.spec.n_objectives > HYPERVOLUME_OBJECTIVES:
            log.info(f"No hypervolume is computed for more than {HYPERVOLUME_OBJECTIVES} objectives.")
        elif trainer.front.reference is None:
            log.info("For a hypervolume, set front.reference to a point below every return that matters.")
        episodes = len(trainer.front.preferences) * config.front.episodes
        # Whoever asked for one episode at each preference has already thought of the cost.
        if config.front.episodes > 1 and episodes * trainer.spec.max_steps > LONG_EVALUATION:
            log.info(
                f"Each evaluation plays {episodes:,} episodes of up to {trainer.spec.max_steps:,} steps. "
                "If that is slow, lower front.preferences or front.episodes."
            )
    if (length := getattr(trainer.learner, "round_steps", 0)) > config.steps:
        log.warning(
            f"This run will end before its first round: algo.round_steps={length:,} is more than steps."
        )
    if reason := _why_no_update(config):
        log.warning(f"This run will end before its first update: {reason}.")


def _announce_end(trainer: Trainer) -> None:
    config = trainer.config
    if trainer.reached(config.stop_at):
        log.info(f"It reached stop_at={config.stop_at:g} at step {trainer.step:,}.")
    if getattr(trainer.learner, "converged", False):
        log.info(
            f"No corner weight promised any more at step {trainer.step:,}, so the run has ended for good. "
            "If the front is poor, start a new one with a larger algo.round_steps."
        )
    if trainer.updates == 0 and trainer.step > 0 and not _why_no_update(config):
        log.warning(
            "The run ended before its first update, which needs a batch in the replay and then update.every "
            "more steps. Raise steps."
        )


def _why_no_update(config: Config) -> str | None:
    if config.algo.needs.is_on_policy:
        return None
    waits = {"replay.warmup": config.replay.warmup}
    if config.algo.needs.data != "episodes":
        waits |= {"replay.batch_size": config.replay.batch_size, "update.every": config.update.every}
    for key, steps in waits.items():
        if steps >= config.steps + config.collect.envs:
            return f"{key}={steps:,} is more than steps={config.steps:,}"
    return None
