"""The settings, and the input, of an encoder that reads a graph of units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from marl_algos.interfaces import Needs, Sizes
from marl_algos.settings import MAX_WIDTH, Neural
from marl_nets import RunningNorm, UnitEncoder, UnitHead, Units

ENTITY_FIELDS = tuple(f"entity.{name}" for name in Units._fields)
MAX_HISTORY, MAX_LAYERS = 64, 16


class UnitInputs(nn.Module):
    """Reads a frame's entities."""

    def __init__(self, task: Sizes, *, normalise: bool) -> None:
        super().__init__()
        self.size = task.extra_shapes["entity.features"][-1]
        self.norm = RunningNorm(self.size) if normalise else None

    def forward(self, frame: Mapping[str, Tensor]) -> Units:
        units, dtype = Units.of(frame), torch.get_default_dtype()
        features = units.features.to(dtype) if self.norm is None else self.norm(units.features)
        return units._replace(features=features, position=units.position.to(dtype))

    def observe(self, rows: Mapping[str, Tensor]) -> None:
        """Add frames [N, ...] to the running statistics, if there are any."""
        if self.norm is not None:
            self.norm.update(rows["entity.features"][rows["entity.alive"]])


@dataclass(frozen=True, kw_only=True)
class ReadsGraphs(Neural):
    """A method that also works with the graph encoder, in which no weight depends on the team's size."""

    _reads_graphs = True

    execution: Literal["decentralised", "central"] = "decentralised"
    """Whether an agent reads only the units that it sees, or all of them."""
    graph_layer: Literal["pair", "attention", "relational"] = "pair"
    """One fast round of attention from agents to units, or a stack of either relational layer."""
    graph_width: int = 32
    """Of a unit's embedding."""
    graph_layers: int = 1
    """Layers in the stack."""
    graph_hidden: tuple[int, ...] = (64,)
    """Hidden widths of the MLPs inside each layer."""
    graph_heads: int = 2
    """Attention heads."""
    pooling: Literal["softmax", "relu"] = "softmax"
    """How attention turns scores into weights."""
    aggregate: Literal["sum", "mean"] = "sum"
    """Of a relational layer's messages, and of the units of a past frame."""
    shared_update: bool = False
    """Let allies and enemies share a layer's update network."""
    feed_inputs: bool = False
    """Show every relational layer the units' own features again."""
    history: int = 0
    """Past frames that a GRU sums up for each decision."""
    backend: Literal["dense", "dgl"] = "dense"
    """Of the relational layers. dgl is for large, sparse graphs."""
    targets: bool = True
    """The last actions aim at the entities that follow the agents, one action for each."""
    use_hold: bool = True
    """With false, a living agent never takes the last action that has no target, unless it must."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["graph_width", "graph_hidden", "graph_heads"], 1, MAX_WIDTH)
        self._check_range(["graph_layers"], 1, MAX_LAYERS)
        self._check_range(["history"], 0, MAX_HISTORY)
        if self.encoder != "graph":
            self._refuse_changes(ReadsGraphs.__annotations__, f"needs encoder=graph, not {self.encoder}")
        elif self.sharing != "all":
            raise ValueError(f"sharing={self.sharing} ties weights to agents. With encoder=graph, use all.")
        elif self.graph_layer == "pair" and self.graph_width % self.graph_heads:
            raise ValueError(
                f"graph_width={self.graph_width} must be a multiple of graph_heads={self.graph_heads}."
            )
        elif self.graph_layer == "pair" and (self.backend == "dgl" or self.graph_layers > 1):
            name = "backend=dgl" if self.backend == "dgl" else f"graph_layers={self.graph_layers}"
            raise ValueError(f"{name} needs graph_layer=attention or relational: pair is one dense layer.")

    def _with_entities(self, needs: Needs) -> Needs:
        if self.encoder != "graph":
            return needs
        fields, to_act = (*needs.fields, *ENTITY_FIELDS), (*needs.to_act, *ENTITY_FIELDS)
        history = 0 if needs.is_on_policy else self.history  # A rollout stores the encoder's memory instead.
        return replace(needs, fields=fields, to_act=to_act, history=history, any_team=True)

    def _build_front(self, task: Sizes, **changes: Any) -> tuple[Any, Any]:
        if self.encoder != "graph":
            return super()._build_front(task, **changes)
        inputs = UnitInputs(task, normalise=self.normalise_obs)
        own = {"layers": self.graph_layers, "history": self.history, "execution": self.execution}
        arguments: dict[str, Any] = self._graph_network() | own | changes
        try:
            return inputs, UnitEncoder(inputs.size, **arguments)
        except ImportError as error:
            raise ValueError(str(error)) from error

    def _build_head(self, task: Sizes, feature_size: int, **options: Any) -> nn.Module:
        if self.encoder != "graph":
            return super()._build_head(task, feature_size)
        n_plain = self._plain_actions(task)
        if n_plain < 1:
            raise ValueError(
                f"targets=true takes one action for each of the {task.n_actions - n_plain} entities that are "
                f"not agents, and at least one more, but the task has {task.n_actions}. "
                "If its actions aim at nothing, set it to false."
            )
        return UnitHead(
            feature_size,
            n_plain,
            hidden=self.head_hidden,
            activation=self.activation,
            targets=self.targets,
            **options,
        )

    def _graph_network(self) -> dict[str, Any]:
        """Return the arguments that the encoder and the mixers have in common."""
        return {
            "layer": self.graph_layer,
            "width": self.graph_width,
            "hidden": self.graph_hidden,
            "heads": self.graph_heads,
            "activation": self.activation,
            "pooling": self.pooling,
            "aggregate": self.aggregate,
            "shared_update": self.shared_update,
            "feed_inputs": self.feed_inputs,
            "backend": self.backend,
        }

    def _plain_actions(self, task: Sizes) -> int:
        """Return how many of the task's actions have no target."""
        return task.n_actions - self.targets * (task.extra_shapes["entity.features"][0] - task.n_agents)

    def _allowed(self, task: Sizes, mask: Tensor) -> Tensor:
        if self.use_hold:
            return mask
        others = mask.clone()
        others[..., self._plain_actions(task) - 1] = False
        return others | (mask & ~others.any(-1, keepdim=True))  # onnxruntime has no `where` of flags.

    def _team_sizes(self, task: Sizes, n_agents: int, n_units: int) -> Sizes:
        if self.encoder != "graph":
            return task
        shapes = {name: (n_units, *task.extra_shapes[name][1:]) for name in ENTITY_FIELDS}
        shapes |= dict.fromkeys(("entity.visible", "entity.in_range"), (n_units, n_units))
        n_actions = self._plain_actions(task) + self.targets * (n_units - n_agents)
        return Sizes(n_agents, n_actions, task.n_objectives, task.state_size, {}, shapes)
