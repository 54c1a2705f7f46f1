"""Share a sweep's runs among workers, and say how each ended."""

import contextlib
import dataclasses
import logging
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from marl_algos.classes import why_unfindable
from marl_envs import EnvSpec
from marl_envs.lookup import file_factory, is_batched, is_file_name
from marl_runner.collection.envs import builder
from marl_runner.digits import digits
from marl_runner.errors import Interrupted, RunFailure, UsageError
from marl_runner.evaluation.evaluators import evaluator_for
from marl_runner.fitting import new_policy
from marl_runner.registry import GivenAlgorithm
from marl_runner.settings.layers import Source, flatten
from marl_runner.settings.schema import Config
from marl_runner.settings.unheeded import ignored_settings
from marl_runner.storage.atomic import discard, replace_text
from marl_runner.storage.folder import PathLike, Run, RunFolder
from marl_runner.sweeps.cautions import ignored_in, unequal_footing
from marl_runner.sweeps.jobs import Job, Worker
from marl_runner.sweeps.local import LocalWorker, OwnProcessWorker, usable_cores
from marl_runner.sweeps.plan import Plan, make_plan
from marl_runner.training.peers import launched_processes

log = logging.getLogger("marl")

DEFAULT_OUT = "runs/sweep"
KEEP_REPLAY = "checkpoint.keep_replay"


def sweep(
    config: Source = None,
    *,
    algos: "Iterable[GivenAlgorithm] | None" = None,
    envs: Iterable[str] | None = None,
    seeds: Iterable[int] | str | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    cases: Mapping[str, Mapping[str, Any]] | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike = DEFAULT_OUT,
    jobs: int | None = None,
    ray_address: str | None = None,
    keep_replay: bool = False,
    wandb: str | None = None,
    progress: bool = True,
) -> dict[str, list[Run]]:
    """Train every combination, into OUT/NAME-seedN. Finished runs are skipped, and broken ones resumed.

    Args:
        config: As for `train`. A file or dictionary may hold the next five arguments in a table "sweep".
        algos: Algorithms to compare, each given as to `train`.
        envs: Names of environments.
        seeds: Numbers, or text such as "1-5". By default 1, 2 and 3.
        vary: The values to try for each of some dotted keys.
        cases: Named groups of settings to try, for what is not a grid.
        steps: Short for that setting.
        settings: Overrides for every run, whatever its case says.
        out: The folder of the runs.
        jobs: Runs at a time. By default, as many as the machine or the cluster has cores for.
        ray_address: Train on this Ray cluster. It needs no access to this machine's files.
        keep_replay: Keep the replay of a finished run, so that it can be extended exactly.
        wandb: Also log each run to this Weights & Biases project.
        progress: Print a line on standard error as each run ends.

    Returns:
        Each NAME's runs, in the order of the seeds.

    Raises:
        RunFailure: Some runs failed. All the others have been trained.
    """
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs={jobs} must be at least 1.")
    if launched_processes() > 1:
        raise UsageError("A sweep starts its own processes. Run it without torchrun.")
    if wandb is not None:
        from marl_runner.training.weights_and_biases import WandbLogger  # It imports Tianshou.

        WandbLogger(wandb)  # A missing package is refused once, and not by every run.
    shared = flatten([*(settings or {}).items(), *([] if steps is None else [("steps", steps)])])
    shared = ({KEEP_REPLAY: True} if keep_replay else {}) | shared
    plan = make_plan(
        config, {"algos": algos, "envs": envs, "seeds": seeds, "vary": vary, "cases": cases}, shared
    )
    root = RunFolder(out)
    configs = _checked(plan)
    if root.summary.exists() or root.metrics.exists():
        raise UsageError(f"{root.path} is the folder of one run. Choose another --out.")
    by_case = {
        name: [
            Job(RunFolder(root.path / f"{name}-seed{seed}"), dataclasses.replace(case, seed=seed), wandb)
            for seed in plan.seeds
        ]
        for name, case in configs.items()
    }
    # Seed by seed, so that a sweep which is cut short can already be compared.
    every = [job for same_seed in zip(*by_case.values(), strict=True) for job in same_seed]
    with root.writing():
        every = [job.in_its_folder() for job in every]
        todo = [job for job in every if not job.folder.is_finished]
        say = _say if progress else lambda _: None
        with _workers(todo, jobs, ray_address) as workers:
            begun = sum(job.folder.has_begun for job in todo)
            say(
                f"Runs in {root.path}: {len(every) - len(todo)} finished, {begun} to resume, "
                f"{len(todo) - begun} to start" + (f", {len(workers)} at a time" if todo else "")
            )
            failures = _finish_all(todo, workers, say)
    if failures:
        raise RunFailure(
            f"{len(failures)} of {len(every)} runs failed. Once mended, the same command resumes them.\n"
            + "\n".join(f"{job.folder.error}: {_gist(error)}" for job, error in failures)
        )
    return {name: [job.folder.read_run() for job in row] for name, row in by_case.items()}


def _checked(plan: Plan) -> dict[str, Config]:
    """Give the warnings about the cases, and return their settings. No run gives the same warning again."""
    points, cases = list(plan.points.values()), plan.cases
    ignored = [ignored_settings(config, _check_case(name, config)) for name, config in cases.items()]
    for warning in dict.fromkeys([*ignored_in(points, ignored), *unequal_footing(points)]):
        log.warning(warning)
    for (name, config), warned in zip(cases.items(), ignored, strict=True):
        # Many replays would fill the disk, so they are dropped unless someone has said otherwise.
        dropped = {} if config.given is None or KEEP_REPLAY in config.given else {KEEP_REPLAY: False}
        cases[name] = config.changed(
            dropped | {"asked": tuple(key for key in config.asked if key not in warned)}
        )
    return cases


def _check_case(name: str, config: Config) -> EnvSpec | None:
    """Refuse now what every seed would fail on. Other people's environments are first built by their runs."""
    env, needs = config.env, config.algo.needs
    if is_batched(env.name) or env.name.startswith("combat:") or ":" not in env.name:
        with builder(env, None, needs.fields + needs.optional)(1) as task:
            if "graph.edges" in task.spec.extra_shapes:  # Its run has yet to choose a layer that reads them.
                return task.spec
            try:
                new_policy(config, task.spec, config.seed)
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
            return task.spec
    if is_file_name(env.name) and not Path(env.name.rpartition(":")[0]).is_file():
        file_factory(env.name)
    return None


@contextmanager
def _workers(todo: Sequence[Job], count: int | None, ray_address: str | None) -> Iterator[list[Worker]]:
    cores = max((_cores(job.config) for job in todo), default=1)
    kinds = dict.fromkeys(kind for job in todo for kind in job.config.classes.values())
    if hidden := [(kind.__name__, reason) for kind in kinds if (reason := why_unfindable(kind))]:
        problem = "No other process can import {}, as {}".format(*hidden[0])
        advice = "Define it at the top level, and make what varies a setting."
        if ray_address is not None:
            raise UsageError(f"{problem}. So it cannot go to a cluster. {advice}")
        log.warning(f"{problem}. So the runs train one at a time in this one. {advice}")
        yield [OwnProcessWorker()]
        return
    if ray_address is None or not todo:
        yield [LocalWorker() for _ in range(min(count or max(usable_cores() // cores, 1), len(todo)))]
        return
    from marl_runner.cluster.connection import connected

    with connected(ray_address):
        from marl_runner.sweeps.on_ray import RayWorker, gpus_for, room_for

        gpus = gpus_for({job.config.device for job in todo})
        yield [RayWorker(cores, gpus) for _ in range(min(count or room_for(cores, gpus), len(todo)))]


def _cores(config: Config) -> int:
    """The learner waits while its workers step, and they while it learns."""
    return max(config.threads, 0 if config.collect.ray_address else config.collect.workers)


def _finish_all(
    todo: Sequence[Job], workers: Sequence[Worker], say: Callable[[str], None]
) -> list[tuple[Job, str]]:
    """Return the jobs that failed, each with its error."""
    waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
    ended: queue.SimpleQueue[tuple[Job, str | None]] = queue.SimpleQueue()
    for item in (*todo, *(None for _ in workers)):
        waiting.put(item)
    stopping, failures = threading.Event(), []

    def serve(worker: Worker) -> None:
        with contextlib.closing(worker):
            while not stopping.is_set() and (job := waiting.get()):
                try:
                    ended.put((job, worker.finish(job)))
                except Exception as error:  # Such as a full disk, or a folder that another process holds.
                    ended.put((job, str(error) or repr(error)))

    with ExitStack() as stack:
        stack.enter_context(_sigterm_interrupts())
        pool = stack.enter_context(ThreadPoolExecutor(max(len(workers), 1)))
        try:
            for worker in workers:
                pool.submit(serve, worker)
            for number in range(1, len(todo) + 1):
                job, error = ended.get()
                say(f"[{number}/{len(todo)}] {job.folder.path.name}: {_outcome(job, error)}")
                failures += [] if error is None else [(job, error)]
        except BaseException as stop:
            stopping.set()
            stop.add_note("The same command continues from here.")
            say("Stopping the runs. Press Ctrl-C again to leave without waiting for them.")
            _stop(workers, pool)
            raise
    return failures


def _stop(workers: Sequence[Worker], pool: ThreadPoolExecutor) -> None:
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            for worker in workers:
                worker.stop()
            return pool.shutdown()


def _outcome(job: Job, error: str | None) -> str:
    """Keep the error in the run's folder, or remove an old one, and return a line about the run."""
    if error is not None:
        with contextlib.suppress(OSError):
            replace_text(job.folder.error, error + "\n")
        return f"FAILED: {_gist(error)}"
    discard(job.folder.error)
    summary = job.folder.read_summary()
    if "score" in summary["eval"]:
        teams = summary["eval"]["teams"].items()
        each = ", ".join(f"{name} {digits(own['score'])}" for name, own in teams if "score" in own)
        return f"score {each or digits(summary['eval']['score'])} in {summary['train_seconds']:.0f} s"
    evaluator = evaluator_for(job.config.algo)
    scores = ", ".join(map(digits, np.atleast_1d(summary["eval"][evaluator.headline])))
    return f"{evaluator.headline_name} {scores} in {summary['train_seconds']:.0f} s"


def _gist(error: str) -> str:
    return error.strip().splitlines()[-1] if error.strip() else "no message"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    def interrupt(number: int, _: object) -> None:
        signal.signal(number, lambda *_: None)  # A launcher may send it twice, and that must not kill a save.
        raise Interrupted("Stopped.", number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
