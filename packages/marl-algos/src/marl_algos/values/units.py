"""A team value whose mixer reads the graph of units, so that it fits any team."""

import torch
from torch import Tensor, nn

from marl_algos.core.interfaces import Frames
from marl_algos.encoders.base import Features
from marl_algos.encoders.inputs import Inputs
from marl_algos.values.team import MixedValue, chosen
from marl_nets import HierarchicalMixer


class UnitMixedValue(MixedValue):
    """The agents' values under a `GraphMixer` or a `HierarchicalMixer`.

    With `embeddings` the mixer reads the encoder's embeddings of the units in place of their features.
    Without `enemies` it reads the allies alone.
    """

    mixer: nn.Module

    def __init__(
        self,
        head: nn.Module,
        mixer: nn.Module,
        inputs: Inputs,
        features: Features,
        *,
        embeddings: bool,
        enemies: bool,
    ) -> None:
        super().__init__(head, mixer)
        self.inputs, self._features, self._enemies = inputs, features, enemies
        self._embed = features.embed_units if embeddings else None

    def forward(self, features: Tensor, actions: Tensor, rows: Frames) -> Tensor:
        units, nodes = self.inputs(rows), None if self._embed is None else self._embed(rows)
        if not self._enemies:
            units = units.allies()
        values = chosen(self.head(features), actions)
        return self.mixer(values, units, self._features.own(features), nodes).unsqueeze(-1)

    @torch.no_grad()
    def metrics(self, features: Tensor, rows: Frames) -> dict[str, Tensor]:
        if not isinstance(self.mixer, HierarchicalMixer):
            return {}
        totals = self.mixer.membership(self._features.own(features), self.inputs(rows)).sum((0, 1))
        shares = totals / totals.sum().clamp(min=1e-12)
        return {f"group_{group}_share": share for group, share in enumerate(shares)}
