"""Deep coordination graphs (Boehmer, Kurin and Whiteson 2020)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from marl_algos.core.interfaces import Task
from marl_algos.families.idle import Reasons, idle_in_coordination
from marl_algos.parts import (
    MAX_ROUNDS,
    MAX_WIDTH,
    CoordinationValue,
    Features,
    QSettings,
    Sizes,
    TeamValue,
    setting,
)
from marl_nets import CoordinationGraph, StateBias, make_edges


@dataclass(frozen=True, kw_only=True)
class DCG(QSettings):
    """Deep coordination graph: utilities plus pairwise payoffs, maximised by message passing."""

    name = "dcg"
    reads: ClassVar[tuple[str, ...]] = ()

    graph: Literal["full", "cycle", "line", "star", "empty"] | int | tuple[tuple[int, ...], ...] = "full"
    """full, cycle, line, star, empty, a number of random edges, or pairs of agent indices."""
    rank: int | None = setting(None, 1, MAX_WIDTH)
    """Rank of the payoff head's tables; none is full rank."""
    rounds: int = setting(4, 0, MAX_ROUNDS)
    """Rounds of max-plus."""

    def _idle(self, task: Task | None) -> Reasons:
        return super()._idle(task) | idle_in_coordination(self.graph, task)

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        graph = CoordinationGraph(
            features.size,
            task.n_agents,
            task.n_actions,
            make_edges(self.graph, task.n_agents),
            rank=self.rank,
            hidden=self.head_hidden,
            shared=self.sharing != "none",
            init=self.init,
        )
        return CoordinationValue(
            graph, self.rounds, StateBias(task.state_size) if "state" in self.reads else None
        )


@dataclass(frozen=True, kw_only=True)
class DCGS(DCG):
    """DCG plus a bias that depends on the state. The state is needed only in training."""

    name = "dcg-s"
    reads = ("state",)
