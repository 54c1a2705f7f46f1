"""The Q-learners, each a choice of team value."""

import copy
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from marl_algos.graphs import ReadsGraphs
from marl_algos.interfaces import Sizes, Task
from marl_algos.q.settings import QLearning
from marl_algos.q.values import CoordinationValue, TeamValue
from marl_algos.settings import MAX_WIDTH
from marl_nets import CoordinationGraph, QMixer, StateBias, VDNMixer, make_edges


@dataclass(frozen=True, kw_only=True)
class IQL(QLearning, ReadsGraphs):
    """Independent Q-learning: each agent learns alone from the team's reward. With one agent, DQN."""

    name = "iql"

    def _build_value(self, task: Sizes, feature_size: int) -> TeamValue:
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

    def _build_value(self, task: Sizes, feature_size: int) -> TeamValue:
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
class CoordinationLearning(QLearning):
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
class DCG(CoordinationLearning):
    """Deep coordination graph: utilities plus pairwise payoffs, maximised by message passing."""

    name = "dcg"

    def _build_value(self, task: Sizes, feature_size: int) -> TeamValue:
        graph = self._build_graph(task, feature_size, make_edges(self.graph, task.n_agents), self.head_hidden)
        bias = StateBias(task.state_size) if self._reads_state else None
        return CoordinationValue(graph, self.rounds, bias)


@dataclass(frozen=True, kw_only=True)
class DCGS(DCG):
    """DCG plus a bias that depends on the state. The state is needed only in training."""

    name = "dcg-s"
    _reads_state = True
