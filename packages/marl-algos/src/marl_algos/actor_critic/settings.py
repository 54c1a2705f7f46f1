"""The settings that all actor-critics have."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from marl_algos.actor_critic.actors import Actor
from marl_algos.actor_critic.critics import Critic
from marl_algos.actor_critic.learner import ActorCriticLearner
from marl_algos.actor_critic.policy import ActorCriticPolicy
from marl_algos.interfaces import Learner, Needs, Policy, Sizes, Task
from marl_algos.settings import MAX_WIDTH, EncoderKind, Neural
from marl_ops import exponential_schedule, linear_schedule


@dataclass(frozen=True, kw_only=True)
class ActorCritic(Neural):
    """A method adds only its actor and its critic."""

    update: Literal["ppo", "a2c", "td"] = "ppo"
    """Clipped epochs; one plain step; or the critic first, and then one step on its TD error."""
    lam: float = 0.9
    """Lambda of the critic's TD(lambda) targets, and so of the advantages of ppo and a2c."""
    epochs: int = 2
    """Passes of ppo over a rollout."""
    minibatches: int = 4
    """Steps in each pass."""
    chunk_length: int = 10
    """The steps in a row on which ppo trains a memory."""
    clip: float = 0.2
    """How far from 1 ppo lets a probability ratio earn anything."""
    value_clip: float | None = None
    """The same for the change in a value."""
    huber_delta: float | None = None
    """Beyond this error the critic's loss is linear."""
    value_weight: float = 0.5
    """Of the critic's loss, for ppo and a2c."""
    entropy: float = 0.003
    """Of the bonus for each agent's entropy."""
    entropy_end: float | None = None
    """That weight falls to this, by the same factor at every step; none keeps it constant."""
    entropy_steps: int = field(default=200_000, metadata={"share_of_run": 1.0})
    """Environment steps over which it does so."""
    entropy_reward: float = 0.0
    """This share of the bonus is also paid as a reward, which makes agents stay alive and wander."""
    td_steps: int = 1
    """Rewards in the advantage of td, before the critic's value."""
    target_every: int = 200
    """The critic's steps between copies to its target, for td."""
    critic_encoder: EncoderKind | None = None
    """None is the actor's `encoder`."""
    critic_hidden: tuple[int, ...] = ()
    """The critic's dense layers; empty is the actor's `hidden`, or none after a graph."""
    action_gain: float = 0.01
    """Scales the first weights of every layer of logits. A small one starts the policy near uniform."""
    normalise_advantage: bool = True
    """Standardise the advantages of each rollout."""
    normalise_value: bool = True
    """Let the critic learn its targets standardised by running statistics."""
    normalise_reward: bool = False
    """Divide training rewards by the running spread of the discounted return."""
    reward_clip: float | None = None
    """Limit training rewards to this size first. It helps where a rare, huge penalty stops all exploring."""
    lr: float = 2e-3
    lr_end: float | None = 0.0001
    lr_steps: int = field(default=200_000, metadata={"share_of_run": 1.0})
    """Environment steps over which the rate moves to `lr_end`."""
    epsilon_start: float = 0.0
    """The share of each agent's policy that is uniform over its legal actions, at first."""
    epsilon_end: float = 0.0
    """The same at the end of the schedule."""
    epsilon_steps: int = field(default=50_000, metadata={"share_of_run": 0.1})
    """Environment steps over which that share falls."""
    epsilon_schedule: Literal["linear", "exp"] = "linear"
    """exp is epsilon_end ** (step / epsilon_steps), kept between the two values."""
    nan_inputs: Literal["error", "zero"] = "error"
    """Stop at NaN in an input, or read it as 0 and warn once."""

    _to_act: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["lam", "epsilon_start", "epsilon_end"], 0, 1)
        self._check_range(["epochs", "minibatches", "chunk_length", "td_steps", "target_every"], 1)
        self._check_range(
            ["clip", "value_clip", "huber_delta", "action_gain", "entropy_end", "reward_clip"], 1e-12
        )
        self._check_range(
            ["value_weight", "entropy", "entropy_reward", "entropy_steps", "lr_steps", "epsilon_steps"], 0
        )
        self._check_range(["critic_hidden"], 1, MAX_WIDTH)
        if self.entropy_end is not None and self.entropy == 0:
            raise ValueError(f"entropy_end={self.entropy_end} needs an entropy above 0 to fall from.")

    @property
    def needs(self) -> Needs:
        fields = ("state", *self._to_act) if self._reads_state else self._to_act
        allows_nan = self.nan_inputs == "zero"
        return self._with_entities(
            Needs(data="rollouts", fields=fields, to_act=self._to_act, allows_nan=allows_nan)
        )

    @property
    def _reads_state(self) -> bool:
        return False

    @property
    def _has_unit_critic(self) -> bool:
        return self.critic_encoder is None and self.encoder == "graph"

    def _entropy_weight(self, step: int) -> float:
        if self.entropy_end is None:
            return self.entropy
        return exponential_schedule(
            step, start=self.entropy, end=self.entropy_end, duration=self.entropy_steps
        )

    def _epsilons(self, step: int) -> list[float]:
        """Return the share of uniform exploration at each level of the actor."""
        return [self._epsilon(step, self.epsilon_start, self.epsilon_end, self.epsilon_steps)]

    def _epsilon(self, step: int, start: float, end: float, duration: int) -> float:
        if self.epsilon_schedule == "linear" or step >= duration:
            return linear_schedule(step, start=start, end=end, duration=duration)
        return min(end ** (step / duration), start)

    def _build_policy(self, task: Task) -> Policy:
        return ActorCriticPolicy(self, task)

    def _build_learner(self, policy: Any) -> Learner:
        return ActorCriticLearner(policy)

    @abstractmethod
    def _build_actor(self, task: Sizes) -> Actor: ...

    @abstractmethod
    def _build_critic(self, task: Sizes) -> Critic | None: ...
