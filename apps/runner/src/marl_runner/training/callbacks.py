"""Hooks into a run."""

from collections.abc import Mapping
from typing import Any

from marl_algos import Update
from marl_runner.collection.episodes import Episode, PlayedStep
from marl_runner.training.trainer import Trainer

Metrics = Mapping[str, float] | None


class Callback:
    """Override the hooks that you need. Any of them may call `trainer.stop()` to end the run."""

    def on_start(self, trainer: Trainer) -> None:
        """Before the first step, and again when a run is resumed."""

    def on_step(self, trainer: Trainer, step: PlayedStep) -> None:
        """After each step of the training copies."""

    def on_episode_end(self, trainer: Trainer, episode: Episode) -> None:
        """After each training episode."""

    def on_update_start(self, trainer: Trainer, batch: dict[str, Any]) -> Metrics:
        """Before each update. Numbers that it returns are averaged into the log as "train/NAME"."""
        return None

    def on_update_end(self, trainer: Trainer, batch: dict[str, Any], update: Update) -> Metrics:
        """After it, likewise. `update.details` has predictions and targets, for each agent under IQL."""
        return None

    def on_updates_end(self, trainer: Trainer) -> None:
        """After each block of updates."""

    def on_eval_step(self, trainer: Trainer, step: PlayedStep) -> None:
        """After each step of an evaluation, with the copies that are still playing."""

    def on_eval_end(self, trainer: Trainer, row: dict[str, Any]) -> None:
        """After each evaluation, with its row of the log. Numbers added to `row` are logged too."""

    def on_iteration_end(self, trainer: Trainer) -> None:
        """After each round of the schedule, when the trainer's state is whole and can be saved."""

    def on_end(self, trainer: Trainer) -> None:
        """After the last evaluation of a run that was not interrupted."""
