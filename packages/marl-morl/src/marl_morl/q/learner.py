"""Scalarised and Envelope Q-learning (Yang, Sun and Narasimhan 2019), as changes to the scalar update."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from marl_algos.batches import StepRows
from marl_algos.interfaces import Arrays
from marl_algos.q.learner import QLearner
from marl_algos.q.values import Rows
from marl_morl.q.policy import ConditionedPolicy

if TYPE_CHECKING:
    from marl_morl.q.algorithms import VectorLearning


class ConditionedLearner(QLearner):
    """Learns each of the N steps of a batch at W fresh preferences, whichever one it was played with."""

    policy: ConditionedPolicy

    def __init__(self, policy: ConditionedPolicy) -> None:
        super().__init__(policy)
        self._rng = np.random.default_rng(policy.seed)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "rng": self._rng.bit_generator.state, "env_steps": self.env_steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._rng.bit_generator.state, self.env_steps = state["rng"], state["env_steps"]

    def _read(self, batch: Arrays, *, learning: bool = True) -> StepRows:
        rows = super()._read(batch)
        n_sequences = rows.valid.shape[1]
        drawn = self._draw(n_sequences) if learning else self.policy._draw(n_sequences, self._rng)[:, None]
        if len(drawn) > 1:  # A sequence keeps its preferences, or its multi-step target would mix them.
            drawn = rows.select(drawn.expand(len(rows.valid), -1, -1, -1))
        rows.before["preferences"] = rows.after["preferences"] = drawn
        return rows

    def _draw(self, n_sequences: int) -> Tensor:
        """Return this update's preferences: [1, W, K] for the whole batch, or [B, W, K]."""
        return self.policy._draw(self.policy.algorithm.preferences, self._rng).unsqueeze(0)


class ScalarisedLearner(ConditionedLearner):
    """Regresses Q(s, a, w) on the return of the reward w . r, with a Huber loss."""

    def _reward(self, rows: StepRows) -> Tensor:
        """Return [N, W, 1]."""
        return rows.before["preferences"] @ rows.select(rows.steps["reward"]).float().unsqueeze(-1)

    def _compare(self, prediction: Tensor, target: Tensor, rows: StepRows) -> tuple[Tensor, Tensor]:
        losses = torch.nn.functional.huber_loss(prediction, target, reduction="none")
        return losses.squeeze(-1), (prediction.detach() - target).abs().squeeze(-1)


class VectorLearner(ConditionedLearner):
    """Regresses the vector Q(s, a, w) on a vector target. With the error d [N, W, K], the loss is

    (1 - beta) * mean(d ** 2) + beta * mean((w . d) ** 2).
    """

    settings: "VectorLearning"

    def _reward(self, rows: StepRows) -> Tensor:
        """Return [N, 1, K]."""
        return rows.select(rows.steps["reward"]).float().unsqueeze(1)

    def _next_value(self, chooser: Any, seen: Tensor, valuer: Any, features: Tensor, after: Rows) -> Tensor:
        if not self.settings._searches_preferences:
            return super()._next_value(chooser, seen, valuer, features, after)
        actions, sources = chooser.envelope(seen, after, after["preferences"])
        return valuer(features, actions, {**after, "preferences": sources})

    def _compare(self, prediction: Tensor, target: Tensor, rows: StepRows) -> tuple[Tensor, Tensor]:
        error = target - prediction
        utility_error = (error * rows.before["preferences"]).sum(-1)
        losses = error.square().mean(-1).lerp(utility_error.square(), self.settings.beta_at(self.env_steps))
        return losses, utility_error.detach().abs()
