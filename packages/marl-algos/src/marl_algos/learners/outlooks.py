"""What an actor's play is worth to its critics: by a sum over its actions, by a draw, or as it stands."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marl_algos.core.interfaces import Frames
from marl_algos.heads.categorical import Independent, entropy_of
from marl_algos.heads.gaussian import Deterministic, Squashed
from marl_algos.learners.values import lowest
from marl_ops import soft_value


class Prospect(NamedTuple):
    """What an outlook is given, for N frames."""

    play: Any
    """What the actor's head has returned."""
    critics: Sequence[tuple[Any, Tensor]]
    """Each `ActionCritic`, with its features. The lowest value counts."""
    rows: Frames
    alpha: Tensor
    """The weight of the entropy."""
    generator: torch.Generator


SATURATED = 3.0
"""Beyond this, tanh passes hardly any gradient, so a deterministic actor is pulled back."""


class Worth(NamedTuple):
    value: Tensor
    """[N, X], with alpha times the `bonus` in it."""
    bonus: Tensor | None = None
    """[N, X or 1] the entropy that each value counts."""
    entropy: Tensor | None = None
    """[N, A] each agent's own."""


class Outlook(ABC):
    @abstractmethod
    def expected(self, prospect: Prospect) -> Worth:
        """Return the worth that a target bootstraps from."""

    def improvable(self, prospect: Prospect, taken: Tensor) -> Worth:
        """Return the worth that the actor climbs, in steps where the team played the actions `taken`."""
        return self.expected(prospect)

    def wanted_entropy(self, prospect: Prospect) -> Tensor:
        """Return [N, A], the entropy that a temperature is tuned for."""
        raise NotImplementedError


@dataclass(frozen=True)
class Summed(Outlook):
    """Discrete SAC sums over an agent's own actions. Those of the others are drawn, if a critic reads them.

    It wants a `share` of the most entropy that the legal actions allow.
    """

    share: float

    def expected(self, prospect: Prospect) -> Worth:
        play, critics, rows, alpha, generator = prospect
        assert isinstance(play, Independent)
        is_joint, actions = critics[0][0].is_joint, None
        with torch.no_grad():
            if is_joint:
                actions = play.choose(torch.rand(rows["alive"].shape, generator=generator).to(alpha.device))
            values = lowest([critic.each_action(features, actions, rows) for critic, features in critics])
        value, entropy = soft_value(play.log_probs, values, alpha=alpha), entropy_of(play.log_probs.detach())
        if not is_joint or critics[0][0].own_rewards:
            return Worth(value, entropy, entropy)
        bonus = (entropy * rows["alive"]).sum(-1, keepdim=True)
        return Worth(value + alpha * (bonus - entropy), bonus, entropy)

    def wanted_entropy(self, prospect: Prospect) -> Tensor:
        return self.share * prospect.rows["action_mask"].sum(-1).log()


@dataclass(frozen=True)
class Sampled(Outlook):
    """SAC draws real numbers, through which the gradient flows. It wants the entropy `each` for every one."""

    each: float

    def expected(self, prospect: Prospect) -> Worth:
        play, critics, rows, alpha, generator = prospect
        assert isinstance(play, Squashed)
        actions, log_density = play.sample(torch.randn(play.mean.shape, generator=generator).to(alpha.device))
        if critics[0][0].own_rewards and actions.requires_grad:  # No agent may move to please another.
            values = [
                _apart(critic, features, actions, actions.detach(), rows) for critic, features in critics
            ]
        else:
            values = [critic(features, actions, rows) for critic, features in critics]
        value = lowest(values)
        bonus = entropy = -log_density
        if critics[0][0].is_joint and not critics[0][0].own_rewards:
            bonus = (entropy * rows["alive"]).sum(-1, keepdim=True)
        return Worth(value + alpha * bonus, bonus, entropy.detach())

    def wanted_entropy(self, prospect: Prospect) -> Tensor:
        return self.each * prospect.play.real_mask.sum(-1).expand_as(prospect.rows["alive"])


@dataclass(frozen=True, kw_only=True)
class Greedy(Outlook):
    """DDPG values the actor's own action, and TD3 one near it.

    Attributes:
        noise, noise_clip: The spread of the noise on a target's action, and its largest size.
        apart: Each agent climbs through its own action alone, with the others' as they were replayed.
        penalty: The weight of the mean square of the actions, in what the actor climbs.
    """

    noise: float
    noise_clip: float
    apart: bool
    penalty: float

    def expected(self, prospect: Prospect) -> Worth:
        play, critics, rows, alpha, generator = prospect
        actions = play.actions
        if self.noise:
            noise = self.noise * torch.randn(actions.shape, generator=generator).to(alpha.device)
            actions = (actions + noise.clamp(-self.noise_clip, self.noise_clip)).clamp(-1, 1)
        return Worth(lowest([critic(features, actions, rows) for critic, features in critics]))

    def improvable(self, prospect: Prospect, taken: Tensor) -> Worth:
        play, ((critic, features), *_), rows, *_ = prospect
        assert isinstance(play, Deterministic)
        if self.apart and taken.shape[1] > 1:
            value = _apart(critic, features, play.actions, taken, rows)
        else:
            value = critic(features, play.actions, rows)
        costs = (play.unsquashed.abs() - SATURATED).relu().square()
        if self.penalty:
            costs = costs + self.penalty * play.actions.square()
        real = play.real_mask * rows["alive"].unsqueeze(-1)
        return Worth(value - (costs * real).sum() / real.sum())


def _apart(critic: Any, features: Tensor, own: Tensor, others: Tensor, rows: Frames) -> Tensor:
    """Return [N, A], each agent's value if it plays its part of `own` [N, A, R], and the rest `others`."""
    is_own = torch.eye(own.shape[1], dtype=torch.bool, device=own.device)[:, None, :, None]
    values = critic(features, own.where(is_own, others), rows)
    return values.squeeze(-1).T if values.shape[-1] == 1 else values.diagonal(dim1=0, dim2=2)
