"""When to collect, update and evaluate."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from marl_algos import Learner, Needs, Policy
from marl_morl import RoundLearner
from marl_runner.settings.schema import Config


class Phases(Protocol):
    """What a schedule may ask of a `Trainer`."""

    config: Config
    step: int
    updates: int

    def collect(self, steps: int | None) -> tuple[float, float]: ...
    def can_update(self) -> bool: ...
    def update(self, count: int) -> None: ...
    def evaluate(self) -> None: ...
    def returns_at(self, policy: Policy, preferences: np.ndarray) -> np.ndarray: ...
    def stop(self) -> None: ...


class Schedule(Protocol):
    """Drives a trainer's phases. A checkpoint can fall between any two iterations."""

    def iterate(self, trainer: Phases) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


def passed(interval: int, before: int, now: int) -> bool:
    """Say whether a multiple of `interval` lies in (before, now]."""
    return now // interval > before // interval


class ReplaySchedule:
    """Step every copy once, make the updates that this earned, and evaluate if it is time."""

    def __init__(self) -> None:
        self._earned = 0.0

    def iterate(self, trainer: Phases) -> None:
        config, before = trainer.config, trainer.step
        steps, episodes = trainer.collect(config.collect.envs)
        if trainer.step >= config.replay.warmup and trainer.can_update():
            if config.algo.needs.data == "episodes":
                self._earned += episodes * config.update.per_episode
            else:
                self._earned += steps / config.update.every
            if count := int(self._earned + 1e-9):  # Thirds must add up to one.
                self._earned -= count
                trainer.update(count)
        self._after_updates(trainer, before)
        if passed(config.eval.every, before, trainer.step):
            trainer.evaluate()

    def state_dict(self) -> dict[str, Any]:
        return {"earned": self._earned}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._earned = state["earned"]

    def _after_updates(self, trainer: Phases, before: int) -> None:
        """Do what must come before the evaluation. `before` is the step at which the iteration began."""


class RoundSchedule(ReplaySchedule):
    """The same, in the rounds of a learner's outer loop. The run ends if that has converged."""

    def __init__(self, learner: RoundLearner) -> None:
        super().__init__()
        self._learner = learner

    def iterate(self, trainer: Phases) -> None:
        if not self._learner.converged:
            super().iterate(trainer)
        if self._learner.converged:
            trainer.stop()

    def _after_updates(self, trainer: Phases, before: int) -> None:
        if trainer.updates and passed(self._learner.round_steps, before, trainer.step):
            self._learner.end_round(trainer.returns_at)


class RolloutSchedule:
    """Collect a rollout, learn from it, and evaluate if it is time."""

    def iterate(self, trainer: Phases) -> None:
        config, before = trainer.config, trainer.step
        trainer.collect(config.rollout_length and config.rollout_length * config.collect.envs)
        trainer.update(1)
        if passed(config.eval.every, before, trainer.step):
            trainer.evaluate()

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Nothing is left over from one iteration to the next."""


def schedule_for(learner: Learner, needs: Needs) -> Schedule:
    if needs.is_on_policy:
        return RolloutSchedule()
    return RoundSchedule(learner) if isinstance(learner, RoundLearner) else ReplaySchedule()
