"""Q-learners whose mixers read the graph of units, so that they too fit any team."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from marl_algos.core.graphs import ENTITY_FIELDS, has_graphs
from marl_algos.core.interfaces import Task
from marl_algos.encoders.graph import make_unit_inputs
from marl_algos.families.idle import Reasons, idle
from marl_algos.families.making import graph_arguments
from marl_algos.families.networks import MAX_LAYERS, EncoderKind, graph_setting, layers_setting
from marl_algos.parts import MAX_WIDTH, Features, QSettings, Sizes, TeamValue, make_head, setting
from marl_algos.values.units import UnitMixedValue
from marl_nets import GraphMixer, HierarchicalMixer

MAX_GROUPS = 64


@dataclass(frozen=True, kw_only=True)
class GraphQMIX(QSettings):
    """The team's value is the sum of w_i Q_i + v_i, where graph networks give each agent's w >= 0 and v."""

    name = "graph-qmix"
    any_team, reads = True, ENTITY_FIELDS

    encoder: EncoderKind = "graph"
    mixer_width: int = setting(16, 1, MAX_WIDTH)
    """The width of a unit's embedding in the mixer's networks."""
    mixer_hidden: tuple[int, ...] = layers_setting((32,))
    """Hidden widths of the MLPs in those networks."""
    mixer_layers: int = setting(1, 1, MAX_LAYERS)
    """Layers in those networks, which are of the kind that `graph_layer` names."""
    mixer_positive: Literal["abs", "softplus"] = "softplus"
    """What keeps the weights from being negative."""
    mixer_mean: bool = True
    """Divide by the team's size, so that the value's scale does not depend on it."""
    mixer_embeddings: bool = graph_setting(False)
    """Let the mixer read the encoder's embeddings, from a pass over all units, instead of their features."""
    mixer_enemies: bool = True
    """With false, the mixer reads the allies alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.graph_layer == "pair" and self.mixer_layers > 1:
            raise ValueError(
                f"mixer_layers={self.mixer_layers} must be 1 with graph_layer=pair, which is one layer."
            )

    def _idle(self, task: Task | None) -> Reasons:
        why = "algo.graph_layer=pair is one layer; use attention or relational"
        return super()._idle(task) | idle(why, "mixer_layers", when=self.graph_layer == "pair")

    def _read_by_networks(self) -> frozenset[str]:
        return super()._read_by_networks() | {"activation", "normalise_obs"}

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        if "entity.features" not in task.extra_shapes and not has_graphs(task.extra_shapes):
            raise ValueError(f"The mixer of {self.name} reads entities, which the task's extra_shapes lack.")
        inputs = make_unit_inputs(task, normalise=self.normalise_obs, length_unit=self.length_unit)
        arguments = graph_arguments(self, task) | {
            "width": self.mixer_width,
            "hidden": self.mixer_hidden,
            "layers": self.mixer_layers,
            "positive": self.mixer_positive,
            "mean": self.mixer_mean,
        }
        mixer = self.make_unit_mixer(
            self.graph_width if self.mixer_embeddings else inputs.size, features, arguments
        )
        head = make_head(self, task, features)
        return UnitMixedValue(
            head, mixer, inputs, features, embeddings=self.mixer_embeddings, enemies=self.mixer_enemies
        )

    def make_unit_mixer(self, unit_size: int, features: Features, arguments: dict[str, Any]) -> nn.Module:
        """Return a mixer that is called as `GraphMixer` is, given the `arguments` of one."""
        return GraphMixer(unit_size, **arguments)


@dataclass(frozen=True, kw_only=True)
class GraphHQMIX(GraphQMIX):
    """Agents join groups, each with a graph mixer of its own, under a mixer of the groups."""

    name = "graph-hqmix"

    groups: int = setting(3, 1, MAX_GROUPS)
    """How many groups the agents are mixed in."""
    grouping: Literal["soft", "hard"] = "soft"
    """Whether an agent belongs to each group by a share, or to one alone."""

    def make_unit_mixer(self, unit_size: int, features: Features, arguments: dict[str, Any]) -> nn.Module:
        return HierarchicalMixer(
            unit_size, features.size, groups=self.groups, grouping=self.grouping, **arguments
        )
