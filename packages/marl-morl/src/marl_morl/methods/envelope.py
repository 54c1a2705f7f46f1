"""The Q-learners whose one network takes the preference as input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from marl_algos import Policy, Task
from marl_algos.parts import (
    MAX_ROUNDS,
    MAX_WIDTH,
    POSITIVE,
    Features,
    Glimpse,
    Objective,
    QSettings,
    Sizes,
    TeamValue,
    idle_in_coordination,
    setting,
)
from marl_morl.objectives import Utility, VectorReturn
from marl_morl.policies import ConditionedPolicy
from marl_morl.units import unit_defaults
from marl_morl.values.conditioned import Conditioner, PreferenceValue
from marl_morl.values.energy import EnergyValue
from marl_morl.values.heads import CoordinationHead, SumHead
from marl_nets import CoordinationGraph, make_edges
from marl_ops import linear_schedule

MAX_PREFERENCES = 256
"""The envelope target scores every pair of them."""
MAX_TEMPERATURE = 1e6
LONG_RUN = 50_000


@dataclass(frozen=True, kw_only=True)
class ConditionedSettings(QSettings):
    """A learner of Q(s, a, w). Its `weights` are only its default preference."""

    multi_objective = True
    reads: ClassVar[tuple[str, ...]] = ()

    hidden: tuple[int, ...] = (128,)
    """Widths of the layers that see only the observation, and so run once for all preferences."""
    head_hidden: tuple[int, ...] = (128, 128)
    """Widths of the layers that see the preference too."""
    last_action: bool = False
    target_every: int = 20
    max_grad_norm: float | None = None
    max_grad_value: float | None = 1.0
    preferences: int = setting(8, 1, MAX_PREFERENCES)
    """Fresh preferences at which each update learns its whole batch."""
    sampling: Literal["half_normal", "dirichlet"] = "half_normal"
    """How preferences are drawn: half_normal favours the centre, and dirichlet is uniform."""
    bilinear: bool = setting(False, binds_weights=True)
    """The first of `head_hidden` also multiplies the features by the preference, and does not only add."""
    dueling: bool = True
    """Learn a value that all actions share, and each action's advantage."""
    objective_units: tuple[float, ...] | None = setting(None, POSITIVE, binds_weights=True)
    """Each objective is divided by its own in training. Preferences stay in the task's units."""

    def __post_init__(self) -> None:
        if not self.head_hidden:
            raise ValueError(
                f"head_hidden=[] must have a width from 1 to {MAX_WIDTH}, to take the preference."
            )
        super().__post_init__()

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        return unit_defaults(task, super().defaults_for(task))

    def search_ranges(self, run: Mapping[str, Any]) -> dict[str, Any]:
        return super().search_ranges(run) | {"algo.preferences": [2, 4, 8, 16]}

    def _read_by_networks(self) -> frozenset[str]:
        return super()._read_by_networks() | {"activation", "norm"}

    def bytes_per_step(self, policy: Policy, acting: float) -> float:
        conditioned = 4 * policy.task.n_agents * self.preferences * sum(self.head_hidden)
        if self.bilinear:
            conditioned += 4 * policy.task.n_agents * policy.task.n_objectives * self.head_hidden[0]
        return max(super().bytes_per_step(policy, acting), conditioned)

    def policy_options(self, task: Sizes) -> dict[str, Any]:
        own = {"sampling": self.sampling, "objective_units": self.objective_units}
        return super().policy_options(task) | own

    def _build_policy(self, task: Sizes) -> Policy:
        options = self.policy_options(task)
        return ConditionedPolicy(self, task, self.make_network(task), **options)


def make_conditioner(settings: ConditionedSettings, task: Sizes, features: Features) -> Conditioner:
    return Conditioner(
        features.size,
        task.n_objectives,
        settings.head_hidden,
        copies=task.n_agents if settings.sharing == "none" else 1,
        activation=settings.activation,
        norm=settings.norm,
        init=settings.init,
        bilinear=settings.bilinear,
    )


def make_sum_head(settings: ConditionedSettings, task: Sizes, n_outputs: int) -> SumHead:
    return SumHead(
        settings.head_hidden[-1],
        task.n_actions,
        n_outputs,
        dueling=settings.dueling,
        copies=task.n_agents if settings.sharing == "none" else 1,
        init=settings.init,
    )


def make_summed_value(
    settings: ConditionedSettings, task: Sizes, features: Features, n_outputs: int
) -> PreferenceValue:
    """Return a team value that is the sum of its agents', each `n_outputs` numbers long."""
    head = make_sum_head(settings, task, n_outputs)
    return PreferenceValue(make_conditioner(settings, task, features), head)


@dataclass(frozen=True, kw_only=True)
class Scalarised(ConditionedSettings):
    """Q(s, a, w) is one number: the value of the reward w . r."""

    name = "scalarised"

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        return make_summed_value(self, task, features, 1)

    def make_objective(self, policy: Any) -> Objective:
        return Utility(policy, self.preferences)


@dataclass(frozen=True, kw_only=True)
class VectorSettings(ConditionedSettings):
    """A learner of a vector Q(s, a, w), with a return for each objective."""

    beta: float = setting(0.01, 0, 1)
    """The loss's first weight on the error in utility; the rest is on the error in each objective."""
    homotopy: Literal["exponential", "linear", "constant"] = "exponential"
    """How that weight rises to 1."""
    homotopy_steps: int = setting(200_000, 0, share_of_run=1.0)
    """Environment steps over which that weight rises."""

    def _idle(self, task: Task | None) -> dict[str, str]:
        reasons = super()._idle(task)
        if self.homotopy == "constant":
            return reasons | {"homotopy_steps": "with algo.homotopy=constant the weight stays at algo.beta"}
        if not self.homotopy_steps:
            return reasons | {"beta": "with algo.homotopy_steps=0 the weight is 1 from the start"}
        if self.beta == 1:
            return reasons | dict.fromkeys(("homotopy", "homotopy_steps"), "algo.beta is 1 from the start")
        return reasons

    def beta_at(self, step: int) -> float:
        """Return the weight on the error in utility after `step` environment steps."""
        progress = linear_schedule(step, start=0, end=1, duration=self.homotopy_steps)
        if self.homotopy == "constant" or progress == 0:
            return self.beta
        if self.homotopy == "linear" or self.beta >= 0.999:  # From there up the exponential form would fall.
            return self.beta + (1 - self.beta) * progress
        return self.beta + (1000 * (1 - self.beta)) ** progress / 1000

    def make_objective(self, policy: Any) -> Objective:
        return VectorReturn(policy, self.preferences, self.beta_at)


@dataclass(frozen=True, kw_only=True)
class Envelope(VectorSettings):
    """Envelope Q-learning: Q(s, a, w) is a vector of returns, and one preference can learn from another's."""

    name = "envelope"

    target: Literal["envelope", "per_preference", "energy"] = "envelope"
    """Take the best next value under any of the update's preferences, under its own, or a softmax of all."""
    temperature: float = setting(1e-5, POSITIVE, MAX_TEMPERATURE)
    """That softmax divides utilities by this. Near 0 it is the envelope's maximum."""

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        """The envelope takes the best of many noisy values, and over a long run that error builds up.

        Traces, a slower target and even replay hold it down.
        """
        defaults = super().defaults_for(task)
        if task.steps < LONG_RUN or self.encoder != "mlp" or not task.leaves_replay_open:
            return defaults
        replay = {"replay.priority": "uniform", "replay.batch_size": 16, "replay.sequence_length": 4}
        steady = {"algo.lam": 0.6, "algo.target_every": 50, "algo.epsilon_end": 0.3}
        return defaults | replay | steady | task.falling_rate(2e-3, updates=task.steps // 32)

    def _idle(self, task: Task | None) -> dict[str, str]:
        if self.target == "energy":
            return super()._idle(task)
        hard = {"temperature": "only algo.target=energy takes a softmax"}
        alone = {"target": "with algo.preferences=1 there is no other preference to learn from"}
        return super()._idle(task) | hard | (alone if self.preferences == 1 else {})

    def bytes_per_step(self, policy: Policy, acting: float) -> float:
        pairs = 0 if self.target == "per_preference" else self.preferences**2
        searched = 4 * pairs * policy.task.n_agents * policy.task.n_actions
        return max(super().bytes_per_step(policy, acting), searched)

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        return self._value_with(make_sum_head(self, task, task.n_objectives), task, features)

    def _value_with(
        self, head: SumHead | CoordinationHead, task: Sizes, features: Features, rounds: int = 0
    ) -> PreferenceValue:
        conditioner = make_conditioner(self, task, features)
        if self.target == "energy":
            return EnergyValue(conditioner, head, rounds, self.temperature)
        return PreferenceValue(conditioner, head, rounds, envelope=self.target == "envelope")


@dataclass(frozen=True, kw_only=True)
class MOVDN(Envelope):
    """Envelope Q-learning of a sum of the agents' vectors. It is what `Envelope` does when given a team."""

    name = "mo-vdn"


@dataclass(frozen=True, kw_only=True)
class MODCG(Envelope):
    """Envelope Q-learning of vector utilities and payoffs: scalarise them, then run max-plus."""

    name = "mo-dcg"

    dueling: bool = False
    """Not available on a graph."""
    graph: Literal["full", "cycle", "line", "star", "empty"] | int | tuple[tuple[int, ...], ...] = "full"
    """The edges, as for `DCG`."""
    rank: int | None = setting(None, 1, MAX_WIDTH)
    """Rank of each objective's payoff tables; none is full rank."""
    rounds: int = setting(4, 0, MAX_ROUNDS)
    """Rounds of max-plus."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dueling:
            raise ValueError("dueling=true is not available on a coordination graph. Set it to false.")

    def _idle(self, task: Task | None) -> dict[str, str]:
        own = {"dueling": "a coordination graph has no dueling head"}
        return super()._idle(task) | own | idle_in_coordination(self.graph, task)

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        sizes = self.head_hidden[-1], task.n_agents, task.n_actions, make_edges(self.graph, task.n_agents)
        graphs = [
            CoordinationGraph(*sizes, rank=self.rank, shared=self.sharing != "none", init=self.init)
            for _ in range(task.n_objectives)
        ]
        return self._value_with(CoordinationHead(graphs), task, features, self.rounds)
