"""Networks from sequences of frames to distributions over joint actions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from marl_algos.actor_critic.distributions import Distribution, Independent, Joint
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Memory, Sizes
from marl_algos.settings import Neural
from marl_nets import MLP, UnitHead

if TYPE_CHECKING:
    from marl_algos.actor_critic.settings import ActorCritic

MAX_JOINT_ACTIONS = 20_000


class Sequences(NamedTuple):
    """B runs of consecutive frames. Networks return a row for each real frame, with time as the slow axis."""

    frames: Mapping[str, Tensor]
    """[T, B, ...]."""
    memory: Mapping[str, Tensor]
    """[B, ...] before the first frame, by name. A missing one is zeros."""
    lengths: Tensor | None = None
    """[B] real frames in each, if they are not all real."""

    def rows(self, values: Tensor) -> Tensor:
        """Map [T, B, ...] to the real rows [N, ...]."""
        if self.lengths is None:
            return values.flatten(0, 1)
        return values[torch.arange(len(values), device=values.device).unsqueeze(1) < self.lengths]

    def episode_starts(self, count: int = 1) -> Tensor:
        """Return [T, B, count] flags that clear the memory of what belongs to no single agent."""
        return self.frames["first"].all(-1, keepdim=True).expand(-1, -1, count)

    def epsilon(self, level: int = 0) -> Tensor | None:
        """Return [N], the share of uniform exploration with which a level acted, if there was any."""
        return self.rows(self.frames["epsilon"])[:, level] if "epsilon" in self.frames else None


class Actor(nn.Module, ABC):
    def nodes(self, n_agents: int) -> Tensor:
        """Return a key for each of the random numbers that one joint action takes, as [n_nodes]."""
        return torch.arange(n_agents)

    @abstractmethod
    def forward(self, sequences: Sequences) -> tuple[Distribution, Memory]:
        """Return the distribution in each real frame, and the memories after the last."""


def build_head(settings: Neural, feature_size: int, n_outputs: int, gain: float) -> MLP:
    """Return a head whose last layer starts `gain` times as large as usual."""
    head = MLP([feature_size, *settings.head_hidden, n_outputs], init=settings.init)
    scale_weights(head[-1], gain)
    return head


@torch.no_grad()
def scale_weights(module: nn.Module, gain: float) -> None:
    for parameter in module.parameters():
        parameter.mul_(gain)


class OwnActor(Actor):
    """Each agent acts on its own history. `as_team` treats their actions as one in the update."""

    def __init__(self, settings: "ActorCritic", task: Sizes, *, as_team: bool) -> None:
        super().__init__()
        self.inputs, self.encoder = settings._build_front(task)
        self.head = settings._build_head(task, self.encoder.output_size)
        for part in self.head.modules():
            if isinstance(part, MLP):  # A `UnitHead` has two that give logits.
                scale_weights(part[-1], settings.action_gain)
        self._as_team = as_team

    def forward(self, sequences: Sequences) -> tuple[Independent, Memory]:
        frames, memory, lengths = sequences
        features, hidden = self.encoder(self.inputs(frames), frames["first"], memory.get("hidden"), lengths)
        features, mask = sequences.rows(features), sequences.rows(frames["action_mask"])
        logits = self.head(features, mask) if isinstance(self.head, UnitHead) else self.head(features)
        return Independent(logits, mask, sequences.epsilon(), as_team=self._as_team), {"hidden": hidden}


class JointActor(Actor):
    """One controller for the whole team. It reads every agent's input, or only their `common` knowledge."""

    def __init__(self, settings: "ActorCritic", task: Sizes, *, common: bool) -> None:
        super().__init__()
        if task.n_actions ** min(task.n_agents, 64) > MAX_JOINT_ACTIONS:
            raise ValueError(
                f"{settings.name} would score all {task.n_actions}^{task.n_agents} joint actions, and the "
                f"limit is {MAX_JOINT_ACTIONS:,}. For a team of this size, use mackrl or mappo."
            )
        self.inputs: AgentInputs | None = None
        if common:
            (size,) = task.extra_shapes["common.team"]
        else:
            self.inputs = AgentInputs(
                task, last_action=settings.last_action, normalise=settings.normalise_obs
            )
            size = task.n_agents * self.inputs.size
        self.encoder = settings._build_encoder(size, 1, agent_id=False)
        n_joint = task.n_actions**task.n_agents
        self.head = build_head(settings, self.encoder.output_size, n_joint, settings.action_gain)

    def forward(self, sequences: Sequences) -> tuple[Joint, Memory]:
        frames, memory, lengths = sequences
        if self.inputs is None:
            inputs, mask = frames["common.team"], frames["common.team_mask"]
        else:
            inputs, mask = self.inputs(frames).flatten(-2), frames["action_mask"]
        first = sequences.episode_starts()
        features, hidden = self.encoder(inputs.unsqueeze(-2), first, memory.get("hidden"), lengths)
        logits = self.head(sequences.rows(features).squeeze(-2))
        return Joint(logits, sequences.rows(mask), sequences.epsilon()), {"hidden": hidden}
