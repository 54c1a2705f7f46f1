"""The settings of the learners whose one network takes the preference as input."""

from dataclasses import dataclass, field
from typing import Any, Literal

from marl_algos import Learner, Policy, Task
from marl_algos.q.algorithms import CoordinationLearning
from marl_algos.q.settings import QLearning
from marl_algos.settings import MAX_WIDTH
from marl_morl.q.heads import CoordinationHead, SumHead
from marl_morl.q.learner import ScalarisedLearner, VectorLearner
from marl_morl.q.policy import ConditionedPolicy
from marl_morl.q.values import Conditioner, PreferenceValue
from marl_nets import make_edges
from marl_ops import linear_schedule

MAX_PREFERENCES = 256
"""The envelope target scores every pair of them."""


@dataclass(frozen=True, kw_only=True)
class MultiObjective(QLearning):
    """What all multi-objective Q-learners have in common. `weights` is only their default preference."""

    multi_objective = True

    last_action: bool = False
    """Show each agent its previous action."""
    target_every: int = 20
    """Updates between copies to the target network."""

    def _check_objectives(self, n_objectives: int) -> None:
        if n_objectives < 2:
            raise ValueError(
                f"{self.name} trades off several objectives, but the task has one. "
                "Choose a scalar algorithm such as vdn, or give the task a reward_space and a vector reward "
                "at every step."
            )
        if self.weights is not None:
            super()._check_objectives(n_objectives)


@dataclass(frozen=True, kw_only=True)
class InRounds(MultiObjective):
    """What the learners with an outer loop over corner weights have in common."""

    round_steps: int = field(default=10_000, metadata={"share_of_run": 0.05, "least_default": 1000})
    """Environment steps in each round."""
    max_corners: int = 200
    """Corner weights that a round may consider. Above that it takes a sample."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["round_steps", "max_corners"], 1)


@dataclass(frozen=True, kw_only=True)
class Conditioned(MultiObjective):
    """What the learners of Q(s, a, w) have in common. A team's value is the sum of its agents'."""

    _needs_hidden = False

    hidden: tuple[int, ...] = (128,)
    """Widths of the layers that see only the observation, and so run once for all preferences."""
    head_hidden: tuple[int, ...] = (128, 128)
    """Widths of the layers that see the preference too."""
    preferences: int = 8
    """Fresh preferences at which each update learns its whole batch."""
    sampling: Literal["half_normal", "dirichlet"] = "half_normal"
    """How preferences are drawn: half_normal favours the centre, and dirichlet is uniform."""
    dueling: bool = True
    """Learn a value that all actions share, and each action's advantage."""
    max_grad_norm: float | None = None
    """Larger gradients are scaled down to this norm."""
    max_grad_value: float | None = 1.0
    """Each element of the gradient is then clamped to this size."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["preferences"], 1, MAX_PREFERENCES)
        if not self.head_hidden:
            raise ValueError(
                f"head_hidden=[] must have a width from 1 to {MAX_WIDTH}, to take the preference."
            )

    def _build_policy(self, task: Task) -> Policy:
        return ConditionedPolicy(self, task)

    def _conditioner(self, task: Task, feature_size: int) -> Conditioner:
        return Conditioner(
            feature_size,
            task.n_objectives,
            self.head_hidden,
            copies=self._head_copies(task.n_agents),
            activation=self.activation,
            norm=self.norm,
            init=self.init,
        )

    def _summed_value(self, task: Task, feature_size: int, n_outputs: int) -> PreferenceValue:
        head = SumHead(
            self.head_hidden[-1],
            task.n_actions,
            n_outputs,
            dueling=self.dueling,
            copies=self._head_copies(task.n_agents),
            init=self.init,
        )
        return PreferenceValue(self._conditioner(task, feature_size), head)


@dataclass(frozen=True, kw_only=True)
class Scalarised(Conditioned):
    """Q(s, a, w) is one number: the value of the reward w . r."""

    name = "scalarised"

    def _build_value(self, task: Task, feature_size: int) -> PreferenceValue:
        return self._summed_value(task, feature_size, 1)

    def _build_learner(self, policy: Any) -> Learner:
        return ScalarisedLearner(policy)


@dataclass(frozen=True, kw_only=True)
class VectorLearning(Conditioned):
    """What the learners of a vector Q(s, a, w) have in common."""

    beta: float = 0.01
    """The loss's first weight on the error in utility; the rest is on the error in each objective."""
    homotopy: Literal["exponential", "linear", "constant"] = "exponential"
    """How that weight rises to 1."""
    homotopy_steps: int = field(default=200_000, metadata={"share_of_run": 1.0})
    """Environment steps over which it does so."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["beta"], 0, 1)
        self._check_range(["homotopy_steps"], 0)

    def beta_at(self, step: int) -> float:
        """Return the weight on the error in utility after `step` environment steps."""
        progress = linear_schedule(step, start=0, end=1, duration=self.homotopy_steps)
        if self.homotopy == "constant" or progress == 0:
            return self.beta
        if self.homotopy == "linear" or self.beta >= 0.999:  # From there up the exponential form would fall.
            return self.beta + (1 - self.beta) * progress
        return self.beta + (1000 * (1 - self.beta)) ** progress / 1000

    @property
    def _searches_preferences(self) -> bool:
        return False

    def _build_value(self, task: Task, feature_size: int) -> PreferenceValue:
        return self._summed_value(task, feature_size, task.n_objectives)

    def _build_learner(self, policy: Any) -> Learner:
        return VectorLearner(policy)


@dataclass(frozen=True, kw_only=True)
class Envelope(VectorLearning):
    """Envelope Q-learning: Q(s, a, w) is a vector of returns, and one preference can learn from another's."""

    name = "envelope"

    target: Literal["envelope", "per_preference"] = "envelope"
    """Take the best next value under any of the update's preferences, or under the preference's own."""

    @property
    def _searches_preferences(self) -> bool:
        return self.target == "envelope"


@dataclass(frozen=True, kw_only=True)
class MOVDN(Envelope):
    """Envelope Q-learning of a sum of the agents' vectors. It is what `Envelope` does when given a team."""

    name = "mo-vdn"


@dataclass(frozen=True, kw_only=True)
class MODCG(Envelope, CoordinationLearning):
    """Envelope Q-learning of vector utilities and payoffs: scalarise them, then run max-plus."""

    name = "mo-dcg"

    dueling: bool = False
    """Not available on a graph."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dueling:
            raise ValueError("dueling=true is not available on a coordination graph. Set it to false.")

    def _build_value(self, task: Task, feature_size: int) -> PreferenceValue:
        edges = make_edges(self.graph, task.n_agents)
        graphs = [self._build_graph(task, self.head_hidden[-1], edges) for _ in range(task.n_objectives)]
        return PreferenceValue(self._conditioner(task, feature_size), CoordinationHead(graphs), self.rounds)
