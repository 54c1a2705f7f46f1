"""The resident memory of the default run, made longer, from when its replay is full to its end."""

import resource
import sys
import tempfile
from typing import Any

import psutil
import tyro

import marl_runner
from marl_runner import Callback, Trainer


class Meter(Callback):
    def __init__(self) -> None:
        self.megabytes: dict[int, float] = {}

    def on_eval_end(self, trainer: Trainer, row: dict[str, Any]) -> None:
        self.megabytes[trainer.step] = psutil.Process().memory_info().rss / 1e6


def main(times: int = 10, seed: int = 0) -> None:
    """Train for `times` the default number of steps."""
    config, meter = marl_runner.load_config(), Meter()
    with tempfile.TemporaryDirectory() as folder:
        marl_runner.train(config, steps=times * config.steps, seed=seed, out=folder, callbacks=[meter])
    marks = [min(step for step in meter.megabytes if step >= (n + 1) * config.steps) for n in range(times)]
    for step in marks:
        print(f"{step:>12,} steps: {meter.megabytes[step]:,.0f} MB")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Last over first: {meter.megabytes[marks[-1]] / meter.megabytes[marks[0]]:.3f}")
    print(f"Peak, checkpoints included: {peak / 1e6:,.0f} MB")


if __name__ == "__main__":
    tyro.cli(main)
