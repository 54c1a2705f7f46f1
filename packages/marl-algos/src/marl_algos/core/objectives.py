"""What a learner maximises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_algos.core.accrual import ACCRUED, Accrual
from marl_algos.core.batches import StepRows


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


class EpisodeUtility(Objective):
    """The expected `utility` of an episode's return, where that maps returns [N, K] to N numbers.

    Each step pays what it adds to the utility of the reward so far. Undiscounted, those payments sum to the
    episode's utility less that of nothing, so any learner of a scalar reward maximises it.
    """

    def __init__(self, utility: Callable[[Any], list[float]], accrual: Accrual) -> None:
        self._utility, self._accrual = utility, accrual
        utility(np.zeros((1, len(accrual.norm.mean) - 1)))  # Every episode starts there, so try it now.

    def condition(self, rows: StepRows, *, learning: bool) -> None:
        rows.check_finite()
        before = rows.stored(ACCRUED)
        later = self._accrual.after(before, rows.steps["reward"], rows.frames["first"][1:])
        rows.extend(self._accrual.shown(rows.frames, torch.cat([before[:1], later])))
        if learning:  # This comes last, so that an actor learns on the inputs that it acted on.
            self._accrual.norm.update(rows.select(before))
        # The utility is of what was earned until the time limit, so nothing follows that.
        for own in (rows, rows.host):
            own.steps["terminated"] = own.steps["terminated"] | own.steps["truncated"]

    def reward(self, rows: StepRows) -> Tensor:
        """Return [N, 1]."""
        host = rows.host
        before, reward = host.select(host.stored(ACCRUED)), host.select(host.steps["reward"])
        after = self._accrual.after(before, reward, host.after["first"])
        # A user's function takes one return at a time, and a batch repeats many.
        returns, places = np.unique(torch.cat([before, after])[:, :-1].numpy(), axis=0, return_inverse=True)
        utilities = np.array(self._utility(returns.astype(np.float64)))[places].reshape(2, -1, 1)
        return torch.from_numpy(utilities[1] - utilities[0]).float().to(rows.valid.device)
