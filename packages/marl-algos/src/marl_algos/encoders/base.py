"""What every encoder offers. T is time, B sequences, A agents, H features and M the size of a memory."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from marl_algos.core.batches import StepRows
from marl_algos.core.frames import MappedFrames, episode_starts, one_step, padded, real_rows
from marl_algos.core.interfaces import Frames
from marl_algos.encoders.inputs import Inputs


class Features(NamedTuple):
    """Describes what an encoder gives, for the parts that are built on it."""

    size: int
    """H."""
    per_target: bool = False
    """Whether they are [..., A, 1 + targets, H], with the agent's own entry first, and not [..., A, H]."""
    embed_units: Callable[[Frames], Tensor] | None = None
    """From a graph encoder: maps frames [N, ...] to an embedding [N, units, width] of every unit."""

    def own(self, features: Tensor) -> Tensor:
        """Return each agent's own features [..., A, H]."""
        return features[..., 0, :] if self.per_target else features


class Encoder(nn.Module):
    """Turns frames into each agent's features. A subclass sets `output_size`, and defines `encode`.

    One that remembers sets `recurrent` and `memory_size`, and defines `forward` instead.
    """

    fields: ClassVar[tuple[str, ...]] = ()
    """What it reads beyond the observations, "action_mask", "alive", "first" and "last_action"."""
    recurrent: ClassVar[bool] = False
    """Whether its memory reaches back to the start of an episode."""
    output_size: int
    memory_size = 0

    @property
    def features(self) -> Features:
        return Features(self.output_size)

    def encode(self, frames: Frames) -> Tensor:
        """Map single frames [N, ...] to features [N, A, H]."""
        raise NotImplementedError(f"{type(self).__name__} defines neither encode nor forward.")

    def forward(
        self,
        frames: Frames,
        memory: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        every_memory: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Encode sequences. To act, a policy passes sequences of one step and carries the memory along.

        Args:
            frames: [T, B, ...]. Where "first" [T, B, A] is set, that agent's memory starts afresh.
            memory: [B, A, M] from an earlier call; zeros if absent.
            lengths: [B] real steps in each sequence, if they are not all real. They are on the CPU.
            every_memory: Return the memory [T, B, A, M] after each step instead.

        Returns:
            Features [T, B, A, H], and the memory [B, A, M] after each sequence's last real step.
        """
        rows = MappedFrames(frames, lambda values: real_rows(values, lengths))
        features = padded(self.encode(rows), frames["first"].shape[:2], lengths)
        nothing = features.new_zeros(*features.shape[:3], 0)
        return features, nothing if every_memory else nothing[0]

    def _own_features(
        self, frames: Frames, memory: Tensor | None, lengths: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return what a critic needs: each agent's own features, and the memory after every step."""
        features, memories = self(frames, memory, lengths, every_memory=True)
        return self.features.own(features), memories


class NoEncoder(Encoder):
    """Gives no features, for a critic to which the state says it all."""

    output_size = 0

    def encode(self, frames: Frames) -> Tensor:
        return torch.zeros(*frames["alive"].shape, 0, device=frames["alive"].device)


class InputsEncoder(Encoder):
    """A `network` that is called as `marl_nets.Encoder` is, on the `inputs` of each agent or of the team."""

    def __init__(self, inputs: Inputs, network: nn.Module) -> None:
        super().__init__()
        self.inputs, self.network = inputs, network
        sizes: dict[str, int] = vars(network)
        self.output_size, self.memory_size = sizes["output_size"], sizes["memory_size"]

    def forward(
        self,
        frames: Frames,
        memory: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        every_memory: bool = False,
    ) -> tuple[Tensor, Tensor]:
        inputs = self.inputs
        first = frames["first"] if inputs.per_agent else episode_starts(frames)
        return self.network(inputs(frames), first, memory, lengths, every_memory=every_memory)


class TeamEncoder(Encoder):
    """Joins the features of all `n_agents` into those of one controller, [T, B, 1, A * H]."""

    def __init__(self, agents: Encoder, n_agents: int) -> None:
        super().__init__()
        self.agents = agents
        self.output_size, self.memory_size = n_agents * agents.output_size, agents.memory_size

    def forward(
        self,
        frames: Frames,
        memory: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        every_memory: bool = False,
    ) -> tuple[Tensor, Tensor]:
        features, memory = self.agents(frames, memory, lengths, every_memory=every_memory)
        return features.flatten(2).unsqueeze(2), memory


def encode_steps(encoder: Encoder, rows: StepRows) -> tuple[Tensor, Tensor | None]:
    """Return the features [N, A, ...] before each step and, if a memory gives them for free, after it."""
    if not encoder.memory_size:
        return encoder(one_step(rows.before))[0].squeeze(0), None
    features, _ = encoder(rows.frames, rows.first_memory(), rows.frame_counts())
    return rows.select(features[:-1]), rows.select(features[1:].detach())


def encode_next(encoder: Encoder, rows: StepRows) -> Tensor:
    """Return the features [N, A, ...] after each step."""
    if not encoder.memory_size:
        return encoder(one_step(rows.after))[0].squeeze(0)
    return rows.select(encoder(rows.frames, rows.first_memory(), rows.frame_counts())[0][1:])


def has_memory(network: nn.Module) -> bool:
    return any(getattr(module, "memory_size", 0) for module in network.modules())
