"""What a learner maximises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marl_algos.core.batches import StepRows
from marl_algos.core.interfaces import Policy


class Objective(ABC):
    """Turns a batch's rewards, and a network's predictions, into what is compared."""

    def condition(self, rows: StepRows, *, learning: bool) -> None:  # noqa: B027 (most objectives add none)
        """Add any inputs of its own to the frames of `rows`. Without `learning` they are only rated."""

    @abstractmethod
    def reward(self, rows: StepRows) -> Tensor:
        """Return the reward [N, ...] that is learned. It must broadcast against the predictions."""

    def compare(
        self, prediction: Tensor, target: Tensor, rows: StepRows, env_steps: int
    ) -> tuple[Tensor, Tensor]:
        """Return the losses [N, X], and the absolute errors [N, X] that become priorities."""
        losses = torch.nn.functional.mse_loss(prediction, target, reduction="none")
        return losses, (prediction.detach() - target).abs()

    def utility(self, values: Tensor, rows: StepRows) -> Tensor:
        """Return what an actor maximises of a critic's `values` [N, X]."""
        return values

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027 (most objectives have no state)
        """Carry on from `state`."""


class TeamReward(Objective):
    """The team's reward; with several objectives, their sum under the `weights` [K]."""

    def __init__(self, weights: Sequence[float] | None, device: torch.device) -> None:
        self.weights = torch.tensor(weights or [1], device=device).float()

    def reward(self, rows: StepRows) -> Tensor:
        """Return [N, 1]."""
        return rows.select(rows.steps["reward"]).float() @ self.weights.unsqueeze(-1)


class OwnReward(TeamReward):
    """Each agent's own reward, likewise."""

    def reward(self, rows: StepRows) -> Tensor:
        """Return [N, A]."""
        return rows.select(rows.steps["agent_reward"]).float() @ self.weights


def task_reward(weights: Sequence[float] | None, policy: Policy) -> TeamReward:
    """Return the team's reward, or each agent's own if the task of `policy` says so."""
    return (OwnReward if policy.task.own_rewards else TeamReward)(weights, policy.device)
