"""Q-learners whose mixers read the graph of units, so that they too fit any team."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from marl_algos.graphs import MAX_LAYERS, ReadsGraphs
from marl_algos.interfaces import Sizes, Task
from marl_algos.q.policy import QPolicy
from marl_algos.q.settings import QLearning
from marl_algos.q.values import MixedValue, Rows, TeamValue
from marl_algos.settings import MAX_WIDTH
from marl_nets import GraphMixer, HierarchicalMixer, Units

MAX_GROUPS = 64


class UnitMixedValue(MixedValue):
    """The agents' values under a mixer of units.

    Attributes:
        read: Maps frames to the mixer's units, and to the embeddings that replace their features, if any.
    """

    mixer: nn.Module
    read: Callable[[Rows], tuple[Units, Tensor | None]]

    def forward(self, features: Tensor, actions: Tensor, rows: Rows) -> Tensor:
        units, nodes = self.read(rows)
        return self.mixer(self.chosen(features, actions), units, features[..., 0, :], nodes).unsqueeze(-1)

    @torch.no_grad()
    def metrics(self, features: Tensor, rows: Rows) -> dict[str, float]:
        if not isinstance(self.mixer, HierarchicalMixer):
            return {}
        totals = self.mixer.membership(features[..., 0, :], Units.of(rows)).sum((0, 1))
        shares = (totals / totals.sum().clamp(min=1e-12)).tolist()
        return {f"group_{group}_share": share for group, share in enumerate(shares)}


class UnitMixedPolicy(QPolicy):
    algorithm: "GraphQMIX"
    value: UnitMixedValue

    def __init__(self, algorithm: "GraphQMIX", task: Task) -> None:
        super().__init__(algorithm, task)
        self.value.read = self._mixer_inputs

    def _mixer_inputs(self, rows: Rows) -> tuple[Units, Tensor | None]:
        units, settings = self.inputs(rows), self.algorithm
        nodes = self.encoder.nodes(units, rows["alive"].shape[-1]) if settings.mixer_embeddings else None
        if not settings.mixer_enemies:
            units = units._replace(alive=units.alive & units.ally)
        return units, nodes


@dataclass(frozen=True, kw_only=True)
class GraphQMIX(QLearning, ReadsGraphs):
    """The team's value is the sum of w_i Q_i + v_i, where graph networks give each agent's w >= 0 and v."""

    name = "graph-qmix"

    encoder: Literal["graph"] = "graph"
    mixer_width: int = 16
    """Of a unit's embedding in the mixer's networks."""
    mixer_hidden: tuple[int, ...] = (32,)
    """Hidden widths of their MLPs."""
    mixer_layers: int = 1
    """Their layers, which are of the encoder's kind."""
    mixer_positive: Literal["abs", "softplus"] = "softplus"
    """What keeps the weights from being negative."""
    mixer_mean: bool = True
    """Divide by the team's size, so that the value's scale does not depend on it."""
    mixer_embeddings: bool = False
    """Let the mixer read the encoder's embeddings, from a pass over all units, instead of their features."""
    mixer_enemies: bool = True
    """With false, the mixer reads the allies alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["mixer_width", "mixer_hidden"], 1, MAX_WIDTH)
        self._check_range(["mixer_layers"], 1, 1 if self.graph_layer == "pair" else MAX_LAYERS)

    def _build_policy(self, task: Task) -> QPolicy:
        return UnitMixedPolicy(self, task)

    def _build_value(self, task: Sizes, feature_size: int) -> TeamValue:
        size = self.graph_width if self.mixer_embeddings else task.extra_shapes["entity.features"][-1]
        own = {
            "width": self.mixer_width,
            "hidden": self.mixer_hidden,
            "layers": self.mixer_layers,
            "positive": self.mixer_positive,
            "mean": self.mixer_mean,
        }
        mixer = self._build_mixer(size, feature_size, self._graph_network() | own)
        return UnitMixedValue(self._build_head(task, feature_size), mixer)

    def _build_mixer(self, node_size: int, feature_size: int, arguments: dict[str, Any]) -> nn.Module:
        return GraphMixer(node_size, **arguments)


@dataclass(frozen=True, kw_only=True)
class GraphHQMIX(GraphQMIX):
    """Agents join groups, each with a graph mixer of its own, under a mixer of the groups."""

    name = "graph-hqmix"

    groups: int = 3
    """Their number."""
    grouping: Literal["soft", "hard"] = "soft"
    """Whether an agent belongs to each by a share, or to one alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["groups"], 1, MAX_GROUPS)

    def _build_mixer(self, node_size: int, feature_size: int, arguments: dict[str, Any]) -> nn.Module:
        return HierarchicalMixer(
            node_size, feature_size, groups=self.groups, grouping=self.grouping, **arguments
        )
