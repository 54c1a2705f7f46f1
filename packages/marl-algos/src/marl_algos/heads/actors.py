"""An encoder and a head: from sequences of frames to distributions over joint actions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marl_algos.core.frames import Sequences
from marl_algos.core.interfaces import Memory
from marl_algos.encoders.base import Encoder
from marl_algos.heads.base import AuxiliaryLoss, Distribution, Head


class ActorOutput(NamedTuple):
    distribution: Distribution
    """In each of the N real frames."""
    memory: Memory
    """After the last frame, by name."""
    features: Tensor
    """[N, A, ...]."""


class Actor(nn.Module):
    """The `head` chooses from the `encoder`'s features. The `auxiliary` losses are added to the actor's."""

    def __init__(self, encoder: Encoder, head: Head, auxiliary: Iterable[AuxiliaryLoss] = ()) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.auxiliary: Any = nn.ModuleList(auxiliary)

    def nodes(self, n_agents: int) -> Tensor:
        """Return a key for each of the random numbers that one joint action takes, as [n_nodes]."""
        return torch.arange(n_agents * self.head.n_draws)

    def forward(self, sequences: Sequences) -> ActorOutput:
        frames, memory, lengths = sequences
        features, hidden = self.encoder(frames, memory.get("hidden"), lengths)
        features, mask = sequences.rows(features), sequences.rows(frames[self.head.mask_field])
        return ActorOutput(self.head(features, mask, sequences.epsilon()), {"hidden": hidden}, features)
