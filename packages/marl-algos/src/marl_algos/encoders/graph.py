"""The encoder that reads a graph of units, and the actions that aim at them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marl_algos.core.interfaces import Frames, Sizes
from marl_algos.encoders.base import Features, InputsEncoder
from marl_algos.encoders.inputs import Inputs
from marl_nets import UnitEncoder, Units

ENTITY_FIELDS = tuple(f"entity.{name}" for name in Units._fields)


class UnitInputs(Inputs):
    """Reads a frame's entities, as `Units` and not as a vector."""

    def __init__(self, task: Sizes, *, normalise: bool) -> None:
        size = task.extra_shapes["entity.features"][-1]
        super().__init__(size if normalise else None)
        self.size = size

    def observe(self, rows: Frames) -> None:
        if self.norm is not None:
            self.norm.update(rows["entity.features"], rows["entity.alive"])

    def forward(self, frames: Frames) -> Units:
        units = Units.of(frames)
        position = units.position.to(torch.get_default_dtype())
        return units._replace(features=self.standardised(units.features), position=position)


class GraphEncoder(InputsEncoder):
    """Gives each agent an entry for itself and one for each target, so no weight depends on their number.

    With a fixed number `n_targets` it joins an agent's entries into one vector, which any head can read.
    """

    fields = ENTITY_FIELDS
    network: UnitEncoder

    def __init__(self, inputs: UnitInputs, network: UnitEncoder, n_targets: int | None = None) -> None:
        super().__init__(inputs, network)
        self._joins = n_targets is not None
        self.output_size *= 1 + (n_targets or 0)

    @property
    def features(self) -> Features:
        return Features(self.output_size, not self._joins, self.embed_units)

    def embed_units(self, rows: Frames) -> Tensor:
        return self.network.nodes(self.inputs(rows), rows["alive"].shape[-1])

    def forward(
        self,
        frames: Frames,
        memory: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        every_memory: bool = False,
    ) -> tuple[Tensor, Tensor]:
        features, memory = super().forward(frames, memory, lengths, every_memory=every_memory)
        return features.flatten(-2) if self._joins else features, memory


def count_targets(task: Sizes) -> int:
    """Return how many of the task's entities are not agents."""
    return task.extra_shapes["entity.features"][0] - task.n_agents


@dataclass(frozen=True)
class UnitActions:
    """An agent has `n_plain` actions and then, with `targets`, one for each entity that is not an agent.

    Without `use_hold` it takes the last plain action only if it must.
    """

    n_plain: int
    targets: bool
    use_hold: bool

    def allowed(self, mask: Tensor) -> Tensor:
        """Return those of the legal actions [..., U] that the agents may choose."""
        if self.use_hold:
            return mask
        others = mask.clone()
        others[..., self.n_plain - 1] = False
        return others | (mask & ~others.any(-1, keepdim=True))  # onnxruntime has no `where` of flags.

    def resized(self, task: Sizes, n_agents: int, n_units: int) -> Sizes:
        """Return the sizes that `task` would have with so many agents and entities."""
        shapes = {name: (n_units, *task.extra_shapes[name][1:]) for name in ENTITY_FIELDS}
        shapes |= dict.fromkeys(("entity.visible", "entity.in_range"), (n_units, n_units))
        n_actions = self.n_plain + self.targets * (n_units - n_agents)
        return Sizes(n_agents, n_actions, task.n_objectives, task.state_size, {}, shapes)
