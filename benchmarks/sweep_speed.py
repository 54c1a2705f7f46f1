"""How much faster `marl sweep` is on two cores than on one, from the command's start to its end."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import safetensors.numpy
import tyro


def timed_sweep(jobs: int, steps: int) -> tuple[float, dict[str, bytes]]:
    """Return the wall seconds of eight DCG runs, and all their weights."""
    with tempfile.TemporaryDirectory() as out:
        line = f"-m marl_runner sweep --seeds 1-8 --steps {steps} --jobs {jobs} --out"
        started = time.perf_counter()
        subprocess.run([sys.executable, *line.split(), out], check=True, capture_output=True)
        seconds = time.perf_counter() - started
        return seconds, {
            f"{file.parent.name}/{name}": array.tobytes()
            for file in Path(out).glob("*/policy.safetensors")
            for name, array in safetensors.numpy.load_file(file).items()
        }


def main(steps: int = 50_000) -> None:
    """Time the two in turn. Nothing else should be running."""
    timed_sweep(2, 32)  # Compiles the kernels, and brings the libraries into memory.
    (one, weights), (two, other_weights) = (timed_sweep(jobs, steps) for jobs in (1, 2))
    print(f"One core {one:.1f} s, two cores {two:.1f} s: {one / two:.2f} times as fast")
    print("The weights are", "identical" if weights and weights == other_weights else "DIFFERENT")


if __name__ == "__main__":
    tyro.cli(main)
