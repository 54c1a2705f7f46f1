"""Runs programs, one at a time, on one core."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from marl_bench.peers import KEEP_BYTECODE, OFFLINE, PEERS, install
from marl_bench.sides.protocol import JOB, RESULT, Json
from marl_runner import RunFailure

SIDES = Path(__file__).parent / "sides"
QUIET_AND_ALONE = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"),
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "TQDM_DISABLE": "1",
}


@dataclass(frozen=True)
class Bench:
    core: int
    out: Path
    """An absolute path, for what outlasts a process: the peers' environments, and recordings."""

    def python(self, peer: str | None) -> str:
        """Return the interpreter of the peer's environment, which is installed if need be, or else ours."""
        return str(install(PEERS[peer], self.out / "environments" / peer)) if peer else sys.executable

    def run(self, job: Json) -> Json:
        """Return the result of the job's `side`, in the environment of its `peer` or else in ours."""
        python, gpus = self.python(job.get("peer")), os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        variables = {"CUDA_VISIBLE_DEVICES": gpus} if job.get("sees_gpu") else {}
        with _workplace() as folder:
            (folder / JOB).write_text(json.dumps(job | {"launched": time.monotonic()}))
            process = self._wait_for([python, "-m", f"sides.{job['side']}"], folder, variables)
            return json.loads((folder / RESULT).read_text()) | {"process": process}

    def time(self, command: Sequence[str | Path], variables: Mapping[str, str]) -> Json:
        """Return the CPU and wall seconds of a whole process."""
        with _workplace() as folder:
            return self._wait_for(command, folder, variables)

    def _wait_for(self, command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]) -> Json:
        transcript, started = folder / "output.txt", time.monotonic()
        with transcript.open("w") as output:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **OFFLINE, **KEEP_BYTECODE, **QUIET_AND_ALONE, **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: os.sched_setaffinity(0, {self.core}),  # Before a library counts cores.
            )
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except BaseException:
            child.kill()
            child.wait()
            raise
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            last_lines = "\n".join(transcript.read_text(errors="replace").splitlines()[-20:])
            raise RunFailure(f"{' '.join(map(str, command))} ended with {child.returncode}:\n{last_lines}")
        return {"cpu": usage.ru_utime + usage.ru_stime, "wall": time.monotonic() - started}


@contextmanager
def _workplace() -> Iterator[Path]:
    """Yield a working folder with a copy of the sides. What a library writes there is thrown away."""
    with tempfile.TemporaryDirectory(prefix="marl-bench-") as name:
        shutil.copytree(SIDES, Path(name, "sides"), ignore=shutil.ignore_patterns("__pycache__"))
        yield Path(name)
