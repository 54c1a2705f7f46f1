"""A critic gives X values for each frame: one for each agent, one for the team, or one for each objective."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marl_algos.core.frames import Sequences
from marl_algos.core.interfaces import Frames
from marl_algos.encoders.base import Encoder
from marl_algos.heads.base import AuxiliaryLoss
from marl_algos.values.team import chosen


class CriticOutput(NamedTuple):
    outputs: Tensor
    """[T, B, X, 1]; or [T, B, 1, K] for several objectives, or [T, B, A, U] if it values each action."""
    memories: Tensor
    """[T, B, ..., M] after each frame."""
    features: Tensor
    """[T, B, X, H]."""


class Critic(nn.Module):
    """A `head` on the features of an `encoder`, which may read the history, the state, a belief or actions.

    Args:
        encoder, head: The head maps features [..., H] to outputs.
        per_agent: Whether each agent has a value of its own. If not, and the encoder gives each agent
            features, the team's value is the mean over the living. If so, and the encoder gives the team one
            row of features, the head has an output for each agent.
        per_action: Whether the head values each of an agent's actions, as COMA's does, and not the frame.
        auxiliary: Losses that are added to the critic's.
    """

    def __init__(
        self,
        encoder: Encoder,
        head: nn.Module,
        *,
        per_agent: bool,
        per_action: bool = False,
        auxiliary: Iterable[AuxiliaryLoss] = (),
    ) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.auxiliary: Any = nn.ModuleList(auxiliary)
        self.per_agent, self.per_action = per_agent, per_action

    def forward(self, sequences: Sequences) -> CriticOutput:
        frames, memory, lengths = sequences
        features, memories = self.encoder._own_features(frames, memory.get("critic"), lengths)
        return CriticOutput(self._outputs(features, frames), memories, features)

    def _outputs(self, features: Tensor, frames: Frames) -> Tensor:
        outputs = self.head(features)
        if not self.per_agent and outputs.shape[-2] > 1:
            alive = frames["alive"].unsqueeze(-1)
            outputs = (outputs * alive).sum(-2, keepdim=True) / alive.sum(-2, keepdim=True).clamp(min=1)
        elif self.per_agent and not self.per_action and outputs.shape[-1] > 1:
            outputs = outputs.transpose(-1, -2)
        return outputs

    def values(self, outputs: Tensor, frames: Frames) -> Tensor:
        """Map its `outputs` in some `frames` to the values [..., X] of those frames, or of their "action"."""
        return chosen(outputs, frames["action"]) if self.per_action else outputs.flatten(-2)


class SharedCritic(Critic):
    """A head on the actor's own encoder, which it trains too.

    It reads H + 1 numbers: each agent's features and whether it lives or, for the team, their means over
    the agents' slots.
    """

    def on_actor_features(self, features: Tensor, frames: Frames) -> Tensor:
        """Map the `features` [N, A, ...] that the actor has found in `frames` to outputs [N, X, 1]."""
        return self._outputs(self.encoder.features.own(features), frames)

    def _outputs(self, features: Tensor, frames: Frames) -> Tensor:
        alive = frames["alive"].unsqueeze(-1).to(features.dtype)
        read = torch.cat([features * alive, alive], -1)
        return self.head(read if self.per_agent else read.mean(-2, keepdim=True))
