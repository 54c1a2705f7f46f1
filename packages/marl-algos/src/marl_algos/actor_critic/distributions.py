"""What an actor makes of N frames: a distribution over the team's joint action in each."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from marl_ops import bounded_log_softmax, inverse_cdf


def pick(log_probs: Tensor, draws: Tensor | None) -> Tensor:
    """Sample `log_probs` [..., U] with `draws` [...]. Without them, take the first of the likeliest."""
    return log_probs.argmax(-1) if draws is None else inverse_cdf(log_probs.exp(), draws)


def entropy_of(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


class Distribution(ABC):
    """It has X factors, each with a policy gradient of its own: one for each agent, or one for the team."""

    @abstractmethod
    def choose(self, draws: Tensor | None) -> Tensor:
        """Return actions [N, A] from the actor's `draws` [N, n_nodes] in [0, 1), or greedily without any."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return [N, X] for `actions` [N, A]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return [N, X]."""

    def metrics(self) -> dict[str, Tensor]:
        """Return any numbers that are worth logging."""
        return {}


class Independent(Distribution):
    """Each agent chooses alone. With `as_team`, their product is the only factor."""

    def __init__(self, logits: Tensor, mask: Tensor, epsilon: Tensor | None, *, as_team: bool) -> None:
        self.log_probs = bounded_log_softmax(logits, mask, None if epsilon is None else epsilon[:, None])
        self._as_team = as_team

    def choose(self, draws: Tensor | None) -> Tensor:
        return pick(self.log_probs, draws)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._factors(self.log_probs.gather(-1, actions.unsqueeze(-1)).squeeze(-1))

    def entropy(self) -> Tensor:
        return self._factors(entropy_of(self.log_probs))

    def _factors(self, values: Tensor) -> Tensor:
        return values.sum(-1, keepdim=True) if self._as_team else values


class Joint(Distribution):
    """One softmax over all U^A joint actions, with agent 0's action as the leading digit."""

    def __init__(self, logits: Tensor, mask: Tensor, epsilon: Tensor | None) -> None:
        _, n_agents, self._n_actions = mask.shape
        self._digits = self._n_actions ** torch.arange(n_agents - 1, -1, -1, device=mask.device)
        self.log_probs = bounded_log_softmax(logits, joint_mask(mask), epsilon)

    def choose(self, draws: Tensor | None) -> Tensor:
        index = pick(self.log_probs, None if draws is None else draws[:, 0])
        return index.unsqueeze(-1) // self._digits % self._n_actions

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(-1, (actions * self._digits).sum(-1, keepdim=True))

    def entropy(self) -> Tensor:
        return entropy_of(self.log_probs).unsqueeze(-1)


def joint_mask(mask: Tensor) -> Tensor:
    """Map each agent's legal actions [..., A, U] to the legal joint actions [..., U^A]."""
    legal, *others = mask.unbind(-2)
    for own in others:
        legal = torch.logical_and(legal.unsqueeze(-1), own.unsqueeze(-2)).flatten(-2)
    return legal
