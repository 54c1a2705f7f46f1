"""Discrete soft actor-critic for each agent, on the team's reward. The critics are the Q-learner's."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from marl_algos.batches import StepRows, fill_absent
from marl_algos.graphs import ReadsGraphs
from marl_algos.inputs import usable_mask
from marl_algos.interfaces import Arrays, Decision, Learner, Memory, Sizes, Task, Update
from marl_algos.optimisers import Optimiser
from marl_algos.q.learner import QLearner
from marl_algos.q.policy import ValuePolicy
from marl_algos.q.settings import ValueLearning
from marl_algos.q.values import MixedValue, Rows, TeamValue
from marl_ops import bounded_log_softmax, inverse_cdf


@dataclass(frozen=True, kw_only=True)
class GraphAC(ValueLearning, ReadsGraphs):
    """Soft actor-critic in which the actor and each critic have a graph encoder of their own."""

    name = "graph-ac"
    _shares_encoder = False
    _defining = ("twin_critics",)

    encoder: Literal["graph"] = "graph"
    tau: float | None = 0.05
    twin_critics: bool = True
    """Train two critics, and trust the lower."""
    hierarchical_actor: bool = False
    """First choose between moving, holding and attacking, and then among those actions."""
    actor_lr: float = 1e-3
    """The actor's learning rate; `lr` is the critics'. With `lr_end` it falls in proportion."""
    alpha: float = 0.01
    """The first weight of the entropy in values and in the actor's loss."""
    alpha_lr: float = 3e-3
    """The rate at which the weight's logarithm is tuned; 0 keeps it fixed."""
    target_entropy: float = 0.3
    """The entropy that it is tuned for, as a share of the most that the legal actions allow."""
    critic_warmup: int = 5
    """Updates that train the critics alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["actor_lr", "alpha"], 1e-12)
        self._check_range(["alpha_lr", "critic_warmup"], 0)
        self._check_range(["target_entropy"], 0, 1)

    @property
    def _target_mode(self) -> str:
        return "clipped" if self.twin_critics else "target"

    def _build_policy(self, task: Task) -> "SoftPolicy":
        return SoftPolicy(self, task)

    def _build_learner(self, policy: Any) -> Learner:
        return SoftLearner(policy)

    def _build_front(self, task: Sizes, **changes: Any) -> tuple[Any, Any]:
        # A critic serves only training, so unless the actor shares its encoder it reads every unit.
        if not self._shares_encoder:
            changes.setdefault("execution", "central")
        return super()._build_front(task, **changes)

    def _build_value(self, task: Sizes, feature_size: int) -> TeamValue:
        return MixedValue(self._build_head(task, feature_size), None)


@dataclass(frozen=True, kw_only=True)
class GraphSharedAC(GraphAC):
    """The same with one encoder, which the critic alone trains. The actor reads its features."""

    name = "graph-shared-ac"
    _shares_encoder = True

    twin_critics: bool = False


class SoftPolicy(ValuePolicy):
    """The first critic, and an actor."""

    algorithm: GraphAC

    def __init__(self, algorithm: GraphAC, task: Task) -> None:
        super().__init__(algorithm, task)
        self.actor = nn.ModuleDict()
        if not algorithm._shares_encoder:
            self.actor["encoder"] = algorithm._build_front(self.task, execution=algorithm.execution)[1]
        self.actor["head"] = algorithm._build_head(
            self.task, self.encoder.output_size, hierarchical=algorithm.hierarchical_actor
        )

    def actor_features(
        self, frames: Rows, memory: Tensor | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        encoder = self.encoder if self.algorithm._shares_encoder else self.actor["encoder"]
        return encoder(self.inputs(frames), frames["first"], memory, lengths)

    def log_probs(self, features: Tensor, mask: Tensor) -> Tensor:
        return bounded_log_softmax(self.actor["head"](features, mask), mask)

    @torch.no_grad()
    def act(
        self,
        frame: Arrays,
        memory: Memory | None = None,
        *,
        explore_at: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Decision:
        rows, features, hidden = self._observe(frame, memory, self.actor_features)
        log_probs = self.log_probs(features, rows["action_mask"])
        if explore_at is None:
            return self._decision(log_probs.argmax(-1), rows, hidden)
        device = self.device if generator is None else generator.device
        draws = torch.rand(log_probs.shape[:-1], generator=generator, device=device).to(self.device)
        return self._decision(inverse_cdf(log_probs.exp(), draws), rows, hidden)


class SoftLearner(QLearner):
    """After each step of the critics, takes one for the actor and one for the weight of its entropy."""

    policy: SoftPolicy
    settings: GraphAC

    def __init__(self, policy: SoftPolicy) -> None:
        super().__init__(policy)
        settings = self.settings
        self.log_alpha = nn.ParameterList([torch.tensor(math.log(settings.alpha), device=policy.device)])
        self._optimisers = {
            "actor": Optimiser(policy.actor, settings.optimiser, settings.actor_lr, settings.max_grad_norm),
            "alpha": Optimiser(self.log_alpha, settings.optimiser, settings.alpha_lr, None),
        }
        self._scores: list[Tensor] = []
        """Each critic's values [N, A, U] in this update."""

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        self._scores = []
        lr = self._lr()  # Before the critics' step moves the schedule on.
        update = super().update(batch, priorities=priorities)
        update.metrics.update(self._update_actor(self.settings.actor_lr * lr / self.settings.lr))
        return update

    def share_gradients(self, add_up: Callable[[Tensor], object]) -> None:
        for optimiser in (self.optimiser, *self._optimisers.values()):
            optimiser.add_up = add_up

    def state_dict(self) -> dict[str, Any]:
        own = {name: optimiser.state_dict() for name, optimiser in self._optimisers.items()}
        return {**super().state_dict(), **own, "log_alpha": self.log_alpha.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.log_alpha.load_state_dict(state["log_alpha"])
        for name, optimiser in self._optimisers.items():
            optimiser.load_state_dict(state[name])

    @property
    def _alpha(self) -> Tensor:
        return self.log_alpha[0].detach().exp()

    def _update_actor(self, lr: float) -> dict[str, float]:
        """Step the actor and the entropy's weight, on what `_estimate` kept of the critics' pass."""
        alive, mask = self._rows.before["alive"], self._rows.before["action_mask"]
        mask = self.policy.allowed(usable_mask(mask, alive))
        log_probs, alpha = self.policy.log_probs(self._actor_features, mask), self._alpha
        probs, values = log_probs.exp(), torch.stack(self._scores).amin(0)
        loss = (probs * (alpha * log_probs - values)).sum(-1)[alive].mean()
        entropy = -(probs * log_probs).detach().sum(-1)[alive].mean()
        wanted = self.settings.target_entropy * mask.sum(-1).log()[alive].mean()
        if self.n_updates > self.settings.critic_warmup:
            self._optimisers["actor"].set_lr(lr)
            self._optimisers["actor"].step(loss)
            self._optimisers["alpha"].step(self.log_alpha[0] * (entropy - wanted))
        return {"actor_loss": loss.item(), "entropy": entropy.item(), "alpha": alpha.item()}

    def _build_twin(self) -> ValuePolicy:
        return ValuePolicy(self.settings, self.policy.task)

    def _estimate(self, network: ValuePolicy, rows: StepRows) -> tuple[Tensor, Tensor | None]:
        features, next_features = self._encode(network.features, rows)
        if network is self.policy:
            self._rows, self._actor_features = rows, features.detach()
            if not self.settings._shares_encoder:
                self._actor_features, next_features = self._encode(self.policy.actor_features, rows)
        scores = _action_values(network, features)
        self._scores.append(scores.detach())
        actions = rows.select(rows.steps["action"]).long()
        return scores.gather(-1, actions.unsqueeze(-1)).squeeze(-1), next_features

    def _bootstrap(self, rows: StepRows, next_features: Tensor | None, valuers: list[ValuePolicy]) -> Tensor:
        """Return each agent's soft value [N, A]. One that is gone takes the mean of those who are left."""
        if next_features is None:
            next_features = self._encode_after(self.policy.actor_features, rows)
        log_probs = self.policy.log_probs(next_features, rows.after["action_mask"])
        scores = [_action_values(valuer, self._encode_after(valuer.features, rows)) for valuer in valuers]
        values = (log_probs.exp() * (torch.stack(scores).amin(0) - self._alpha * log_probs)).sum(-1)
        return fill_absent(values, rows.after["alive"])

    def _compare(self, prediction: Tensor, target: Tensor, rows: StepRows) -> tuple[Tensor, Tensor]:
        losses, errors = super()._compare(prediction, target, rows)
        alive = rows.before["alive"].to(losses.dtype)
        return losses * alive / alive.mean().clamp(min=1e-12), errors * alive


def _action_values(critic: ValuePolicy, features: Tensor) -> Tensor:
    """Return each agent's value [N, A, U] of all its actions."""
    return cast(MixedValue, critic.value).head(features)
