"""The entity view of a battle, and the graph that it defines."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marl_nets.relational.batches import GraphBatch

N_RELATIONS = 4
N_FLAGS = 2
LENGTH_SCALE = 10.0
"""Map units to one unit of an edge's geometry: about a sight range."""


def read_fields(frame: Mapping[str, Any], family: str, names: Sequence[str], task: str) -> list[Tensor]:
    """Return each field FAMILY.NAME as a tensor. `task` describes one that has them, for the error."""
    keys = [f"{family}.{name}" for name in names]
    if missing := [key for key in keys if key not in frame]:
        raise ValueError(f"The frame lacks {', '.join(missing)}. Use a task {task}.")
    return [torch.as_tensor(frame[key]) for key in keys]


class Units(NamedTuple):
    """N units, with any leading axes. The first A rows are the agents' slots, the other E the targets'.

    Either group may hold padding: rows that are not alive and belong to neither team. The features,
    position, visibility and range of a row that is not alive are never used, and may even be NaN.

    Attributes:
        features: [..., N, F].
        position: [..., N, 2], in map units.
        ally, enemy: [..., N] bool, unchanged by death.
        alive: [..., N] bool.
        visible: [..., N, N] bool: whether i sees j.
        in_range: [..., N, N] bool: whether i can attack j.
    """

    features: Tensor
    position: Tensor
    ally: Tensor
    enemy: Tensor
    alive: Tensor
    visible: Tensor
    in_range: Tensor

    @classmethod
    def of(cls, frame: Mapping[str, Any]) -> "Units":
        """Read the tensors or arrays named "entity.features", "entity.position" and so on."""
        return cls(*read_fields(frame, "entity", cls._fields, "with an entity view"))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Units":
        """Apply `function` to every field, for example to index or add leading axes."""
        return Units(*(function(field) for field in self))

    def check(self, feature_size: int) -> None:
        """Refuse fields that do not fit `alive`, or features of another size."""
        rows = list(self.alive.shape)
        last_axes = {"features": [feature_size], "position": [2], "visible": rows[-1:], "in_range": rows[-1:]}
        for name, field in zip(self._fields, self, strict=True):
            if list(field.shape) != (expected := rows + last_axes.get(name, [])):
                raise ValueError(f"The units' {name} is {list(field.shape)}, but must be {expected}.")
            if name not in ("features", "position") and field.dtype != torch.bool:
                raise ValueError(f"The units' {name} is {field.dtype}, but must be torch.bool.")

    def inputs(self) -> Tensor:
        """Return the node inputs x = [features, ally, enemy] as [..., N, F + 2], with zeros if not alive."""
        flags = torch.stack([self.ally, self.enemy], -1).to(self.features.dtype)
        return torch.where(self.alive.unsqueeze(-1), torch.cat([self.features, flags], -1), 0.0)

    def allies(self) -> "Units":
        """Return the units with all but the allies switched off."""
        return self._replace(alive=self.alive & self.ally)

    def scaled_position(self) -> Tensor:
        """Return the positions [..., N, 2] in tens of map units, with zeros if not alive."""
        return torch.where(self.alive.unsqueeze(-1), self.position / LENGTH_SCALE, 0.0)

    def graph(self) -> GraphBatch:
        """Return the graphs of units with one leading axis. Allies have type 0 and enemies type 1.

        The relations, among the living, are: ally to ally (itself too), enemy to ally, ally to enemy,
        and enemy to an ally that has it in range.
        """
        allies, enemies = self.ally & self.alive, self.enemy & self.alive
        from_enemies = allies.unsqueeze(-1) & enemies.unsqueeze(-2)
        among_allies = allies.unsqueeze(-1) & allies.unsqueeze(-2)
        adjacency = torch.stack(
            [among_allies, from_enemies, from_enemies.mT, from_enemies & self.in_range], 1
        )
        return GraphBatch(adjacency, self.alive, self.enemy.long(), self.scaled_position())

    def seen(self, n_agents: int) -> Tensor:
        """Return [..., A, N] flags: both are alive, and the agent sees the unit or is that unit."""
        itself = torch.eye(n_agents, self.alive.shape[-1], dtype=torch.bool, device=self.alive.device)
        return self.both_alive(n_agents) & (self.visible[..., :n_agents, :] | itself)

    def both_alive(self, n_agents: int) -> Tensor:
        """Return [..., A, N] flags: the agent and the unit are alive."""
        return self.alive[..., :n_agents, None] & self.alive.unsqueeze(-2)
