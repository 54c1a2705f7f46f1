"""Discrete soft actor-critic for each agent, on the team's reward."""

import math
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from marl_algos.core.batches import StepRows, fill_absent
from marl_algos.core.interfaces import Arrays, Update
from marl_algos.core.optimiser import Descent, Optimiser, Report
from marl_algos.encoders.base import encode_next, encode_steps
from marl_algos.heads.categorical import entropy_of
from marl_algos.learners.base import update_of
from marl_algos.learners.values import ValueLearner, lowest
from marl_algos.policies.value import SoftPolicy, ValueNetwork
from marl_algos.values.team import MixedValue, chosen
from marl_ops import soft_value


@dataclass(frozen=True, kw_only=True)
class Temperature:
    """The entropy's weight starts at `alpha`, and is tuned for a `target_entropy` share of the most."""

    alpha: float
    target_entropy: float
    descent: Descent


class SoftLearner(ValueLearner):
    """Steps the critics and, after `warmup` updates, the actor and the weight of its entropy."""

    policy: SoftPolicy

    def __init__(
        self, *arguments: Any, actor: Descent, temperature: Temperature, warmup: int, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._target_entropy, self._warmup = temperature.target_entropy, warmup
        self.log_alpha = nn.ParameterList(
            [torch.tensor(math.log(temperature.alpha), device=self.policy.device)]
        )
        self._actor = Optimiser(self.policy.actor, actor)
        self._alpha = Optimiser(self.log_alpha, temperature.descent)
        self.parts |= {"actor": self._actor, "alpha": self._alpha, "log_alpha": self.log_alpha}

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        rows, reward = self.read(batch)
        mask, alpha = rows.before["action_mask"], self.log_alpha[0].detach().exp()
        target = self._target(rows, reward, alpha)
        with self.modes.training():
            features = [encode_steps(critic.encoder, rows)[0] for critic in self.online]
            values = [_action_values(critic, own) for critic, own in zip(self.online, features, strict=True)]
            if self.policy.actor_encoder is self.policy.encoder:  # Then the critic alone trains it.
                seen = features[0].detach()
            else:
                seen = encode_steps(self.policy.actor_encoder, rows)[0]
            log_probs = self.policy.actor["head"](seen, mask).log_probs

        predictions = [chosen(own, rows.select(rows.steps["action"])) for own in values]
        loss = torch.stack([self._critic_loss(own, target, rows) for own in predictions]).sum()
        living = rows.host.before["alive"]
        actor_loss = -soft_value(log_probs, lowest(values).detach(), alpha=alpha)[living].mean()
        entropy = entropy_of(log_probs.detach())[living].mean()
        wanted = self._target_entropy * mask.sum(-1).log()[living].mean()

        prediction = predictions[0].detach()
        report: Report = {
            "loss": loss,
            "value_mean": prediction.mean(),
            "actor_loss": actor_loss,
            "entropy": entropy,
            "alpha": alpha,
            "priorities": self._errors(prediction, target, rows) if priorities else None,
        }
        self._actor.schedule(self.n_updates)
        others = {self._actor: actor_loss, self._alpha: self.log_alpha[0] * (entropy - wanted)}
        self.optimiser.fetch_with_step(report)
        report["grad_norm"] = self.descend(loss, rows, others if self.n_updates >= self._warmup else {})
        return update_of(report, prediction=prediction, target=target)

    @torch.no_grad()
    def priorities(self, batch: Arrays) -> Tensor:
        rows, reward = self.read(batch, learning=False)
        critic = self.online[0]
        prediction = critic.value(
            encode_steps(critic.encoder, rows)[0], rows.select(rows.steps["action"]), rows.before
        )
        return self._errors(prediction, self._target(rows, reward, self.log_alpha[0].exp(), [critic]), rows)

    @torch.no_grad()
    def _target(
        self, rows: StepRows, reward: Tensor, alpha: Tensor, critics: list[ValueNetwork] | None = None
    ) -> Tensor:
        """Return each agent's soft return [N, A]. One that is gone takes the mean value of the rest."""
        policy, after = self.policy, rows.after
        log_probs = policy.actor["head"](
            encode_next(policy.actor_encoder, rows), after["action_mask"]
        ).log_probs
        values = [
            _action_values(critic, encode_next(critic.encoder, rows)) for critic in critics or self.targets
        ]
        next_value = fill_absent(soft_value(log_probs, lowest(values), alpha=alpha), after["alive"])
        gamma, lam = self.bootstrapping.gamma, self.bootstrapping.lam
        if lam:  # Where the trace goes on, a return stands in for the soft value, and lacks its entropy.
            entropy = fill_absent(entropy_of(log_probs), after["alive"])
            reward = reward + torch.where(rows.continues().unsqueeze(-1), gamma * lam * alpha * entropy, 0.0)
        return rows.returns(reward, next_value, gamma=gamma, lam=lam)

    def _critic_loss(self, prediction: Tensor, target: Tensor, rows: StepRows) -> Tensor:
        """Return the mean loss of the living."""
        losses, _ = self.objective.compare(prediction, target, rows, self.env_steps)
        alive = rows.before["alive"].to(losses.dtype)
        return rows.weighted_mean(losses * alive / alive.mean().clamp(min=1e-12))

    def _errors(self, prediction: Tensor, target: Tensor, rows: StepRows) -> Tensor:
        _, errors = self.objective.compare(prediction, target, rows, self.env_steps)
        return rows.sequence_means(errors * rows.before["alive"])


def _action_values(critic: ValueNetwork, features: Tensor) -> Tensor:
    """Return each agent's value [N, A, U] of all its actions."""
    return cast(MixedValue, critic.value).head(features)
