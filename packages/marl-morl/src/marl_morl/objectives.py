"""Objectives under a preference (Yang, Sun and Narasimhan 2019).

N is steps, W preferences and K objectives.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_algos.parts import Objective, StepRows
from marl_morl.policies import TakesPreference
from marl_ops import envelope_loss


class PreferenceObjective(Objective):
    """Learns each step at `count` fresh preferences from the policy, whichever one it was played with."""

    def __init__(self, policy: TakesPreference, count: int) -> None:
        self.policy, self.count, self.rng = policy, count, np.random.default_rng(policy.seed)

    def draw(self, n_sequences: int) -> Tensor:
        """Return an update's preferences: [1, W, K] for the whole batch, or [B, W, K]."""
        return self.policy.draw_preferences(self.count, self.rng).unsqueeze(0)

    def condition(self, rows: StepRows, *, learning: bool) -> None:
        """Add "preferences" [N or 1, W, K]. A sequence that is only rated gets a single one."""
        n_sequences = rows.valid.shape[1]
        drawn = (
            self.draw(n_sequences)
            if learning
            else self.policy.draw_preferences(n_sequences, self.rng)[:, None]
        )
        if len(drawn) > 1:  # A sequence keeps its preferences, or its multi-step target would mix them.
            drawn = rows.select(drawn.expand(len(rows.valid), -1, -1, -1))
        rows.before["preferences"] = rows.after["preferences"] = self.policy.objective_units.preferences(
            drawn
        )

    def vector_reward(self, rows: StepRows) -> Tensor:
        """Return [N, K], in the units of the "preferences" of the `rows`."""
        return self.policy.objective_units.rewards(rows.select(rows.steps["reward"]).float())

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]


class Utility(PreferenceObjective):
    """One number is learned for each preference w: the return of the reward w . r, under a Huber loss."""

    def reward(self, rows: StepRows) -> Tensor:
        """Return [N, W, 1]."""
        return rows.before["preferences"] @ self.vector_reward(rows).unsqueeze(-1)

    def compare(
        self, prediction: Tensor, target: Tensor, rows: StepRows, env_steps: int
    ) -> tuple[Tensor, Tensor]:
        losses = torch.nn.functional.huber_loss(prediction, target, reduction="none")
        return losses.squeeze(-1), (prediction.detach() - target).abs().squeeze(-1)


class VectorReturn(PreferenceObjective):
    """The whole vector of returns is learned. `beta` gives the weight on the error in utility, by steps."""

    def __init__(self, policy: TakesPreference, count: int, beta: Callable[[int], float]) -> None:
        super().__init__(policy, count)
        self._beta = beta

    def reward(self, rows: StepRows) -> Tensor:
        """Return [N, 1, K]."""
        return self.vector_reward(rows).unsqueeze(1)

    def compare(
        self, prediction: Tensor, target: Tensor, rows: StepRows, env_steps: int
    ) -> tuple[Tensor, Tensor]:
        error, preferences = target - prediction, rows.before["preferences"]
        losses = envelope_loss(error, preferences, beta=self._beta(env_steps))
        return losses, (error.detach() * preferences).sum(-1).abs()
