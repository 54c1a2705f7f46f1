"""The settings that all Q-learners have."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import nn

from marl_algos.interfaces import Learner, Needs, Policy, Sizes, Task
from marl_algos.q.learner import QLearner
from marl_algos.q.policy import QPolicy
from marl_algos.q.values import MixedValue, TeamValue
from marl_algos.settings import Neural


@dataclass(frozen=True, kw_only=True)
class ValueLearning(Neural):
    """A method that learns action values from replay. With a GRU or an LSTM, it trains on whole episodes."""

    normalise_reward: bool = False
    """Divide training rewards by their running root mean square."""
    lam: float = 0.0
    """Lambda of Peng's Q(lambda). 0 is the one-step target."""
    target_every: int = 100
    """Updates between copies to the target network."""
    tau: float | None = None
    """Instead of copying, move the target this share of the way after every update."""
    lr_updates: int = 10_000
    """Updates over which the rate moves to `lr_end`."""
    max_grad_value: float | None = None
    """Each element of the gradient is also clamped to this size."""

    _reads_state = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["lam"], 0, 1)
        self._check_range(["tau"], 1e-12, 1)
        self._check_range(["target_every"], 1)
        self._check_range(["lr_updates"], 0)
        self._check_range(["max_grad_value"], 1e-12)

    @property
    def needs(self) -> Needs:
        fields = ("state",) if self._reads_state else ()
        if self.encoder in ("gru", "lstm"):
            return Needs(data="episodes", fields=fields)
        return self._with_entities(Needs(data="sequences" if self.lam > 0 else "transitions", fields=fields))

    @property
    @abstractmethod
    def _target_mode(self) -> str:
        """One of the values of `QLearning.q_target`."""

    @property
    def _is_noisy(self) -> bool:
        return False

    @abstractmethod
    def _build_value(self, task: Sizes, feature_size: int) -> TeamValue: ...


@dataclass(frozen=True, kw_only=True)
class QLearning(ValueLearning):
    """What all Q-learners have in common."""

    q_target: Literal["none", "target", "double", "clipped"] = "double"
    """Which networks choose the next action and value it."""
    double_q: bool = True
    """False is short for `q_target` = target."""
    noisy: bool = False
    """Explore by learned noise on the weights of the heads and the mixer, instead of by epsilon."""
    epsilon_start: float = 1.0
    """Each agent's chance of a random legal action, at first."""
    epsilon_end: float = 0.05
    """The same at the end of the schedule."""
    epsilon_steps: int = field(default=50_000, metadata={"share_of_run": 0.4})
    """Environment steps over which that chance falls linearly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["epsilon_start", "epsilon_end"], 0, 1)
        self._check_range(["epsilon_steps"], 0)
        if self.q_target == "clipped" and not self.double_q:
            raise ValueError("q_target=clipped is a form of double Q. Remove double_q=false.")
        if self.q_target == "clipped" and self.multi_objective:
            raise ValueError("q_target=clipped takes the lower of two values, so it needs one objective.")

    @property
    def _target_mode(self) -> str:
        return "target" if self.q_target == "double" and not self.double_q else self.q_target

    @property
    def _is_noisy(self) -> bool:
        return self.noisy

    def _build_learner(self, policy: Any) -> Learner:
        return QLearner(policy)

    def _build_policy(self, task: Task) -> Policy:
        return QPolicy(self, task)

    def _mixed_value(self, task: Sizes, feature_size: int, mixer: nn.Module | None) -> TeamValue:
        return MixedValue(self._build_head(task, feature_size), mixer)
