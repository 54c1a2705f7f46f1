"""Train the curves that figures need, and nothing that has been trained already."""

import json
import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import marl_runner
from marl_dcg.figures import Curve


@dataclass(frozen=True)
class Job:
    curve: Curve
    seed: int
    steps: int
    folder: Path
    settings: Mapping[str, Any]


def run_folder(root: Path, curve: Curve, seed: int) -> Path:
    return root / f"{curve.name}-seed{seed}"


def run_jobs(jobs: Sequence[Job], processes: int) -> Iterator[Job]:
    """Finish every job, and yield each when it is done."""
    if processes == 1:
        yield from map(_finish, jobs)
        return
    pool = ProcessPoolExecutor(processes, mp_context=multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(_finish, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def _finish(job: Job) -> Job:
    summary = job.folder / "summary.json"
    saved = json.loads(summary.read_text()) if summary.exists() else {"steps": 0}
    if saved["steps"] >= job.steps:
        return job
    if (job.folder / "config.toml").exists():
        marl_runner.resume(job.folder, steps=job.steps, progress=False)
    else:
        marl_runner.train(
            algo=job.curve.algo,
            env=job.curve.env,
            seed=job.seed,
            steps=job.steps,
            settings={**dict(job.curve.changes), **job.settings},
            out=job.folder,
            progress=False,
        )
    return job
