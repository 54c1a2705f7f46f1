"""Discrete soft actor-critic for each agent, on the team's reward."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from marl_algos.core.interfaces import Learner, Policy, Task
from marl_algos.core.optimiser import Descent
from marl_algos.core.randomness import seeded
from marl_algos.families.idle import Reasons, idle
from marl_algos.families.networks import EncoderKind, built_by, graph_setting, make_descent
from marl_algos.families.q import ValueSettings
from marl_algos.learners.soft import SoftLearner, Temperature
from marl_algos.parts import (
    POSITIVE,
    CategoricalHead,
    MixedValue,
    Schedule,
    Sizes,
    make_encoder,
    make_head,
    setting,
)
from marl_algos.policies.value import SoftPolicy, ValueNetwork


@dataclass(frozen=True, kw_only=True)
class GraphAC(ValueSettings):
    """Soft actor-critic with an encoder, by default a graph, for the actor and for each critic."""

    name = "graph-ac"
    any_team = True
    defining_settings = ("twin_critics",)
    shares_encoder: ClassVar[bool] = False
    """Whether the actor reads the features of the first critic."""

    encoder: EncoderKind = "graph"
    tau: float | None = 0.05
    twin_critics: bool = True
    """Train two critics, and trust the lower."""
    hierarchical_actor: bool = graph_setting(False)
    """First choose between moving, holding and attacking, and then among those actions."""
    actor_lr: float = setting(1e-3, POSITIVE)
    """The actor's learning rate; `lr` is the critics'. With `lr_end` it falls in proportion."""
    alpha: float = setting(0.01, POSITIVE)
    """The first weight of the entropy in values and in the actor's loss."""
    alpha_lr: float = setting(3e-3, 0)
    """The rate at which the weight's logarithm is tuned; 0 keeps it fixed."""
    target_entropy: float = setting(0.3, 0, 1)
    """The entropy that the weight is tuned for, as a share of the most that the legal actions allow."""
    critic_warmup: int = setting(5, 0)
    """Updates that train the critics alone."""

    def _idle(self, task: Task | None) -> Reasons:
        reasons = super()._idle(task)
        reasons.pop("lr", None)  # The actor's last rate is in proportion to it.
        fixed = "with algo.alpha_lr=0 the entropy's weight is not tuned"
        return reasons | idle(fixed, "target_entropy", when=not self.alpha_lr)

    def make_network(self, task: Sizes) -> ValueNetwork:
        """Return a new critic. It only trains, so unless the actor shares its graph it reads every unit."""
        encoder = make_encoder(self, task, execution=self.execution if self.shares_encoder else "central")
        return ValueNetwork(encoder, MixedValue(make_head(self, task, encoder.features)))

    def _build_policy(self, task: Sizes) -> Policy:
        critic = self.make_network(task)
        encoder = None if self.shares_encoder else make_encoder(self, task)
        head = CategoricalHead(
            make_head(self, task, critic.encoder.features, hierarchical=self.hierarchical_actor)
        )
        return SoftPolicy(self, task, critic, encoder=encoder, head=head, **self.policy_options(task))

    def make_learner(self, policy: Policy) -> Learner:
        options: dict[str, Any] = self.learner_options(policy)
        if self.twin_critics:
            with seeded(built_by(self, policy).seed + 1):
                options["twin"] = self.make_network(policy.task)
        end = None if self.lr_end is None else self.actor_lr * self.lr_end / self.lr
        actor = replace(make_descent(self, self.lr_updates), lr=Schedule(self.actor_lr, end, self.lr_updates))
        tuning = Descent(kind=self.optimiser, lr=Schedule(self.alpha_lr), weight_decay=0.0)
        temperature = Temperature(alpha=self.alpha, target_entropy=self.target_entropy, descent=tuning)
        return SoftLearner(policy, actor=actor, temperature=temperature, warmup=self.critic_warmup, **options)


@dataclass(frozen=True, kw_only=True)
class GraphSharedAC(GraphAC):
    """Soft actor-critic with one encoder, which the critic alone trains. The actor reads its features."""

    name = "graph-shared-ac"
    shares_encoder = True

    twin_critics: bool = False
