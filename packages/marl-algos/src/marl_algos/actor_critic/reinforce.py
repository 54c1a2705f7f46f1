"""The plain policy gradient: an actor with no critic."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from marl_algos.actor_critic.algorithms import OwnActors
from marl_algos.actor_critic.learner import ActorCriticLearner
from marl_algos.actor_critic.rollouts import Rollout
from marl_algos.interfaces import Learner, Needs, Sizes
from marl_ops import td_lambda_return

CRITIC_SETTINGS = (
    "lam",
    "value_clip",
    "huber_delta",
    "value_weight",
    "td_steps",
    "target_every",
    "critic_encoder",
    "critic_hidden",
    "normalise_value",
)


@dataclass(frozen=True, kw_only=True)
class GraphPG(OwnActors):
    """A graph actor that follows the returns of whole episodes, less their mean."""

    name = "graph-pg"
    _unused = CRITIC_SETTINGS

    encoder: Literal["graph"] = "graph"
    update: Literal["ppo", "a2c"] = "a2c"
    entropy: float = 0.01
    normalise_value: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_changes(CRITIC_SETTINGS, "is for a critic, and graph-pg has none")

    @property
    def needs(self) -> Needs:
        return replace(super().needs, data="fresh_episodes")

    def _build_critic(self, task: Sizes) -> None:
        return None

    def _build_learner(self, policy: Any) -> Learner:
        return ReinforceLearner(policy)


class ReinforceLearner(ActorCriticLearner):
    """Its targets are whole returns, and its baseline is their mean."""

    def _learn_together(self, rollout: Rollout) -> None:
        rows = rollout.before
        nothing = torch.zeros_like(rows["reward"])
        rows["target"] = rollout.returns(td_lambda_return, nothing, gamma=self.settings.gamma, lam=1.0)
        rows["value"] = rows["target"].mean().expand_as(nothing)
        self._set_advantages(rollout, rows["target"])
        for part in self._minibatches(rollout):
            self._descend(self._actor_loss(part))
