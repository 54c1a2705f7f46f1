"""Bring many runs to their end, and train nothing that has been trained already."""

import json
import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import marl_runner
from marl_runner.errors import UsageError
from marl_runner.storage.folder import RunFolder


@dataclass(frozen=True)
class Job:
    folder: Path
    settings: Mapping[str, Any]
    """With dotted keys. If they hold "steps", a shorter run in the folder is extended."""

    @property
    def summary(self) -> dict[str, Any]:
        """The run's summary.json; empty if there is none yet."""
        path = RunFolder(self.folder).summary
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def distinct_seeds(seeds: Sequence[int], processes: int) -> tuple[int, ...]:
    """Check an app's --seeds and --jobs, and return the seeds without repeats."""
    if processes < 1 or not seeds:
        raise UsageError("Give --jobs at least 1, and --seeds at least one seed.")
    return tuple(dict.fromkeys(seeds))


def run_jobs(jobs: Sequence[Job], processes: int = 1) -> Iterator[Job]:
    """Finish every job, and yield each when it is done."""
    if processes == 1:
        yield from map(_finish, jobs)
        return
    pool = ProcessPoolExecutor(processes, mp_context=multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(_finish, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def finish_jobs(jobs: Sequence[Job], processes: int = 1) -> None:
    """Finish every job, and print a line as each is done."""
    for number, job in enumerate(run_jobs(jobs, processes), 1):
        print(f"[{number}/{len(jobs)}] {job.folder.name}", flush=True)


def _finish(job: Job) -> Job:
    saved, steps = job.summary, job.settings.get("steps")
    if saved and (saved["finished"] if steps is None else saved["steps"] >= steps):
        return job
    if RunFolder(job.folder).config.exists():
        marl_runner.resume(job.folder, steps=steps, progress=False)
    else:
        marl_runner.train(job.settings, out=job.folder, progress=False)
    return job
