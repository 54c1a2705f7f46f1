"""Belief-grounded networks (Nguyen et al. 2020) and their baselines, which differ only in settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import torch
from torch import Tensor

from marl_algos.actor_critic.actors import Actor, Sequences
from marl_algos.actor_critic.critics import Critic
from marl_algos.actor_critic.learner import ActorCriticLearner
from marl_algos.actor_critic.rollouts import Rollout
from marl_algos.actor_critic.settings import ActorCritic
from marl_algos.belief.networks import ActorInput, ReadsBeliefs, Trunk, TrunkActor, TrunkCritic, belief_target
from marl_algos.interfaces import Arrays, Learner, Needs, Sizes

CriticInput = Literal["history", "belief", "state", "history+state", "state+belief", "window"]


@dataclass(frozen=True, kw_only=True)
class BGN(ActorCritic, ReadsBeliefs):
    """A recurrent actor and critic that must both predict the exact belief, which only training needs.

    Its baselines are the same class with other `actor_input`, `critic_input` and `belief_weight`.
    """

    name = "bgn"
    _defining = ("actor_input", "critic_input", "belief_weight", "n_reactive")

    # Repeated from `ReadsBeliefs`, or the defaults that `ActorCritic` inherits would win.
    encoder: Literal["gru", "lstm"] = "gru"
    hidden: tuple[int, ...] = (64,)
    critic_input: CriticInput = "history"
    """What the critic reads. The state alone gives a history actor a biased baseline."""
    belief_weight: float = 1.0
    """Of each trunk's cross-entropy against the belief; 0 leaves out the loss and its heads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["belief_weight"], 0)
        self._refuse_changes(["critic_encoder"], "is not used here: critic_input says what the critic reads")

    @property
    def needs(self) -> Needs:
        fields = [name for name in ("state", "belief") if name in self._inputs]
        if self.belief_weight and "belief" not in fields:
            fields.append("belief")
        return replace(
            super().needs,
            fields=tuple(fields),
            to_act=("belief",) if self.actor_input == "belief" else (),
            optional=("belief.target",) if self.belief_weight else (),
            true_state=True,
        )

    @property
    def _inputs(self) -> tuple[str, ...]:
        return (self.actor_input, *self.critic_input.split("+"))

    def _build_actor(self, task: Sizes) -> Actor:
        if "belief" in self.needs.fields and "belief" not in task.extra_shapes:
            raise ValueError(f"{self.name} learns from belief, which the task's extra_shapes lack.")
        return TrunkActor(self, task, self.action_gain, self._n_beliefs(task))

    def _build_critic(self, task: Sizes) -> Critic:
        trunk = Trunk(self, task, self.critic_input.split("+"), self.critic_hidden or self.hidden)
        return TrunkCritic(self, trunk, self._n_beliefs(task))

    def _build_learner(self, policy: Any) -> Learner:
        return BeliefLearner(policy)

    def _n_beliefs(self, task: Sizes) -> int:
        return math.prod(task.extra_shapes[belief_target(task.extra_shapes)]) if self.belief_weight else 0


@dataclass(frozen=True, kw_only=True)
class AhCh(BGN):
    """The actor and the critic each read the history."""

    name = "ah-ch"
    belief_weight: float = 0.0


@dataclass(frozen=True, kw_only=True)
class AhCb(AhCh):
    """The critic reads the belief."""

    name = "ah-cb"
    critic_input: CriticInput = "belief"


@dataclass(frozen=True, kw_only=True)
class AbCb(AhCb):
    """Both read the belief."""

    name = "ab-cb"
    actor_input: ActorInput = "belief"


@dataclass(frozen=True, kw_only=True)
class AhCs(AhCh):
    """The critic reads the state."""

    name = "ah-cs"
    critic_input: CriticInput = "state"


@dataclass(frozen=True, kw_only=True)
class AhChs(AhCh):
    """The critic reads the history and the state."""

    name = "ah-chs"
    critic_input: CriticInput = "history+state"


@dataclass(frozen=True, kw_only=True)
class AhCsb(AhCh):
    """The critic reads the state and the belief."""

    name = "ah-csb"
    critic_input: CriticInput = "state+belief"


@dataclass(frozen=True, kw_only=True)
class AfCf(AhCh):
    """Both read the last `n_reactive` frames."""

    name = "af-cf"
    actor_input: ActorInput = "window"
    critic_input: CriticInput = "window"


class BeliefLearner(ActorCriticLearner):
    """Adds each trunk's cross-entropy against the belief before the action, averaged over the steps."""

    settings: BGN

    def _value_of(self, outputs: Tensor, frames: Mapping[str, Tensor]) -> Tensor:
        return outputs[..., 0]

    def _policy_loss(self, distribution: Any, part: Sequences) -> Tensor:
        loss, head = super()._policy_loss(distribution, part), cast(TrunkActor, self.policy.actor).belief_head
        return loss if head is None else loss + self._belief_loss("actor", head(distribution.features), part)

    def _value_loss(self, outputs: Tensor, part: Sequences) -> Tensor:
        loss = super()._value_loss(outputs, part)
        if not self.settings.belief_weight:
            return loss
        return loss + self._belief_loss("critic", part.rows(outputs)[..., 1:], part)

    def _belief_loss(self, trunk: str, logits: Tensor, part: Sequences) -> Tensor:
        name = belief_target(self.policy.task.extra_shapes)
        belief = part.rows(part.frames[name]).flatten(1).to(logits.dtype)
        cross_entropy = -(belief * logits.squeeze(1).log_softmax(-1)).sum(-1).mean()
        # The cross-entropy itself never reaches 0, so the log has what lies above the belief's own entropy.
        entropy = -(belief * belief.clamp(min=1e-30).log()).sum(-1).mean()
        self._note(**{f"{trunk}_belief_kl": cross_entropy.detach() - entropy})
        return self.settings.belief_weight * cross_entropy

    def _read(self, batch: Arrays) -> Rollout:
        rollout = super()._read(batch)
        if self.settings.belief_weight:
            name = belief_target(self.policy.task.extra_shapes)
            belief = rollout.before[name].flatten(1)
            if belief.min() < 0 or not torch.allclose(belief.sum(1), belief.new_ones(1), atol=1e-3):
                raise FloatingPointError(
                    f"{name!r} is not a distribution: its least entry is {belief.min():g}, and its sums run "
                    f"from {belief.sum(1).min():g} to {belief.sum(1).max():g}. "
                    'Normalise it, or give one to predict as "belief.target".'
                )
        return rollout
