"""Deep coordination graphs (Boehmer, Kurin and Whiteson 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from marl_algos.core.interfaces import Task
from marl_algos.families.idle import Reasons, idle, idle_in_coordination
from marl_algos.families.networks import layers_setting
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
    utility_hidden: tuple[int, ...] | None = layers_setting(None)
    """Widths of ReLU layers inside the utility head; none means those of head_hidden."""
    payoff_hidden: tuple[int, ...] | None = layers_setting(None)
    """The same for the payoff head."""

    def search_ranges(self, run: Mapping[str, Any]) -> dict[str, Any]:
        return super().search_ranges(run) | {"algo.rounds": [1, 2, 4, 8]}

    def _idle(self, task: Task | None) -> Reasons:
        reasons = idle_in_coordination(self.graph, task)
        if no_edges := reasons.get("rank"):
            reasons["payoff_hidden"] = no_edges
        is_replaced = self.utility_hidden is not None and (no_edges or self.payoff_hidden is not None)
        reasons |= idle("utility_hidden and payoff_hidden take its place", "head_hidden", when=is_replaced)
        return super()._idle(task) | reasons

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        graph = CoordinationGraph(
            features.size,
            task.n_agents,
            task.n_actions,
            make_edges(self.graph, task.n_agents),
            rank=self.rank,
            hidden=self.head_hidden if self.utility_hidden is None else self.utility_hidden,
            payoff_hidden=self.head_hidden if self.payoff_hidden is None else self.payoff_hidden,
            shared=self.sharing != "none",
            init=self.init,
        )
        return CoordinationValue(graph, self.rounds, self._make_bias(task) if "state" in self.reads else None)

    def _make_bias(self, task: Sizes) -> StateBias:
        return StateBias(task.state_size)


@dataclass(frozen=True, kw_only=True)
class DCGS(DCG):
    """DCG plus a bias that depends on the state. The state is needed only in training."""

    name = "dcg-s"
    reads = ("state",)

    bias_width: int = setting(32, 1, MAX_WIDTH)
    """The width of the hidden layer of the state's bias."""

    def _make_bias(self, task: Sizes) -> StateBias:
        return StateBias(task.state_size, width=self.bias_width)
