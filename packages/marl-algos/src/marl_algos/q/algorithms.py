"""The settings of the Q-learners. Each method adds only how its team value is built."""

import copy
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from marl_algos.graphs import ReadsGraphs
from marl_algos.interfaces import Learner, Needs, Policy, Sizes, Task
from marl_algos.q.learner import QLearner
from marl_algos.q.policy import QPolicy
from marl_algos.q.values import GraphValue, MixedValue, TeamValue
from marl_algos.settings import MAX_WIDTH, Neural
from marl_nets import CoordinationGraph, QMixer, StateBias, VDNMixer, make_edges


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
    def _target_mode(self) -> str: ...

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

    def _mixed_value(self, task: Task, feature_size: int, mixer: nn.Module | None) -> TeamValue:
        return MixedValue(self._build_head(Sizes.of(task), feature_size), mixer)


@dataclass(frozen=True, kw_only=True)
class IQL(QLearning, ReadsGraphs):
    """Independent Q-learning: each agent learns alone from the team's reward. With one agent, DQN."""

    name = "iql"

    def _build_value(self, task: Task, feature_size: int) -> TeamValue:
        return self._mixed_value(task, feature_size, None)


@dataclass(frozen=True, kw_only=True)
class ValueMixing(QLearning, ReadsGraphs):
    """Q-learning with a mixer of the agents' values. To add one, set `name` and define `make_mixer`."""

    _reads_state = True

    @abstractmethod
    def make_mixer(self, task: Task) -> nn.Module:
        """Return a module from values [N, A], alive [N, A] bool and state [N, S] to the team's value [N].

        Each agent takes its own best action, so the result must never fall when a value rises. An absent
        agent must add nothing, and a row may have nobody alive.
        """

    def _build_value(self, task: Task, feature_size: int) -> TeamValue:
        mixer = self.make_mixer(task)
        _check_mixer(self.name, mixer, task)
        return self._mixed_value(task, feature_size, mixer)


def _check_mixer(name: str, mixer: object, task: Task) -> None:
    """Refuse results that would spoil the loss: a spare axis broadcasts, and an empty team may give NaN."""
    if not isinstance(mixer, nn.Module):
        raise ValueError(f"make_mixer of {name} returned a {type(mixer).__name__}. Return a torch module.")
    alive = torch.tensor([[True], [False]]).repeat(1, task.n_agents)
    # On a copy, so that neither the weights nor the random stream depend on this check.
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        team = copy.deepcopy(mixer)(torch.ones(alive.shape), alive, torch.ones(2, task.state_size))
    if team.shape != (2,):
        raise ValueError(
            f"The mixer of {name} returned {list(team.shape)} for 2 rows. Return one value a row."
        )
    if not team.isfinite().all():
        raise ValueError(
            f"The mixer of {name} returned {team.tolist()} for a full and an empty team. Keep both finite."
        )


@dataclass(frozen=True, kw_only=True)
class VDN(ValueMixing):
    """Value decomposition: the team's value is the sum of the agents'."""

    name = "vdn"
    _reads_state = False

    def make_mixer(self, task: Task) -> nn.Module:
        return VDNMixer()


@dataclass(frozen=True, kw_only=True)
class QMIX(ValueMixing):
    """The team's value is a monotone mix of the agents', with weights that depend on the state."""

    name = "qmix"

    mixer_width: int = 32
    """Width of the mixing layer."""
    hyper_width: int = 64
    """Width of the networks that turn the state into mixing weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["mixer_width", "hyper_width"], 1, MAX_WIDTH)

    def make_mixer(self, task: Task) -> nn.Module:
        return QMixer(task.n_agents, task.state_size, width=self.mixer_width, hyper_width=self.hyper_width)


@dataclass(frozen=True, kw_only=True)
class GraphLearning(QLearning):
    """What Q-learners on a coordination graph have in common."""

    graph: Literal["full", "cycle", "line", "star", "empty"] | int | tuple[tuple[int, ...], ...] = "full"
    """full, cycle, line, star, empty, a number of random edges, or pairs of agent indices."""
    rank: int | None = None
    """Rank of the payoff head's tables; none is full rank."""
    rounds: int = 4
    """Rounds of max-plus."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["rank"], 1, MAX_WIDTH)
        self._check_range(["rounds"], 0)

    def _build_graph(
        self, task: Task, feature_size: int, edges: Tensor, hidden: tuple[int, ...] = ()
    ) -> CoordinationGraph:
        return CoordinationGraph(
            feature_size,
            task.n_agents,
            task.n_actions,
            edges,
            rank=self.rank,
            hidden=hidden,
            shared=self.sharing != "none",
            init=self.init,
        )


@dataclass(frozen=True, kw_only=True)
class DCG(GraphLearning):
    """Deep coordination graph: utilities plus pairwise payoffs, maximised by message passing."""

    name = "dcg"

    def _build_value(self, task: Task, feature_size: int) -> TeamValue:
        graph = self._build_graph(task, feature_size, make_edges(self.graph, task.n_agents), self.head_hidden)
        return GraphValue(graph, self.rounds, StateBias(task.state_size) if self._reads_state else None)


@dataclass(frozen=True, kw_only=True)
class DCGS(DCG):
    """DCG plus a bias that depends on the state. The state is needed only in training."""

    name = "dcg-s"
    _reads_state = True
