"""The ways to assemble a team's value from its agents' features [N, A, H]."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from marl_nets import CoordinationGraph
from marl_ops import masked_argmax

Rows = Mapping[str, Tensor]
"""Frames with one leading axis N."""


class TeamValue(nn.Module, ABC):
    @abstractmethod
    def forward(self, features: Tensor, actions: Tensor, rows: Rows) -> Tensor:
        """Return the value of `actions` [N, A]: [N, 1] for the team, or [N, A] if agents learn apart."""

    @abstractmethod
    def greedy(self, features: Tensor, rows: Rows) -> Tensor:
        """Return the best legal joint action [N, A]. It never reads the state."""

    def metrics(self, features: Tensor, rows: Rows) -> dict[str, float]:
        """Return any numbers that are worth logging."""
        return {}


class MixedValue(TeamValue):
    """A value per agent and action, and a monotone `mixer` of the chosen ones.

    Without a mixer each agent keeps its own value. That includes an absent agent, whose no-op then
    carries the team's later reward, so that a useful sacrifice is not punished.
    """

    def __init__(self, head: nn.Module, mixer: nn.Module | None) -> None:
        super().__init__()
        self.head, self.mixer = head, mixer

    def chosen(self, features: Tensor, actions: Tensor) -> Tensor:
        """Return each agent's value [N, A] of its action."""
        return self.head(features).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def forward(self, features: Tensor, actions: Tensor, rows: Rows) -> Tensor:
        values = self.chosen(features, actions)
        if self.mixer is None:
            return values
        return self.mixer(values, rows["alive"], rows.get("state")).unsqueeze(-1)

    @torch.no_grad()
    def greedy(self, features: Tensor, rows: Rows) -> Tensor:
        return masked_argmax(self.head(features), rows["action_mask"])


class CoordinationValue(TeamValue):
    """Utilities and pairwise payoffs on a `graph`, plus an optional `bias` of the state."""

    def __init__(self, graph: CoordinationGraph, rounds: int, bias: nn.Module | None) -> None:
        super().__init__()
        self.graph, self.rounds, self.bias = graph, rounds, bias

    def forward(self, features: Tensor, actions: Tensor, rows: Rows) -> Tensor:
        value = self.graph(features, actions, rows["alive"])
        return (value if self.bias is None else value + self.bias(rows["state"])).unsqueeze(-1)

    def greedy(self, features: Tensor, rows: Rows) -> Tensor:
        return self.graph.greedy(features, rows["action_mask"], rows["alive"], rounds=self.rounds)
