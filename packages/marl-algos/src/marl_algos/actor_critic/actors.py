"""Networks from sequences of frames to distributions over joint actions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from marl_algos.actor_critic.distributions import Distribution, Independent, Joint
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Memory, Sizes
from marl_nets import MLP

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
    nodes: Tensor
    """[n_nodes] a key for each of the random numbers that one joint action takes."""

    @abstractmethod
    def forward(self, sequences: Sequences) -> tuple[Distribution, Memory]:
        """Return the distribution in each real frame, and the memories after the last."""


def build_head(settings: "ActorCritic", feature_size: int, n_outputs: int, copies: int = 1) -> MLP:
    """Return a head of logits, whose last layer starts at `action_gain` times its usual size."""
    head = MLP([feature_size, *settings.head_hidden, n_outputs], copies=copies, init=settings.init)
    with torch.no_grad():
        for parameter in head[-1].parameters():
            parameter.mul_(settings.action_gain)
    return head


class OwnActor(Actor):
    """Each agent acts on its own history. `as_team` treats their actions as one in the update."""

    def __init__(self, settings: "ActorCritic", task: Sizes, *, as_team: bool) -> None:
        super().__init__()
        self.inputs = AgentInputs(task, last_action=settings.last_action, normalise=settings.normalise_obs)
        self.encoder = settings._build_encoder(self.inputs.size, task.n_agents)
        copies = task.n_agents if settings.sharing == "none" else 1
        self.head = build_head(settings, self.encoder.output_size, task.n_actions, copies)
        self.nodes, self._as_team = torch.arange(task.n_agents), as_team

    def forward(self, sequences: Sequences) -> tuple[Independent, Memory]:
        frames, memory, lengths = sequences
        features, hidden = self.encoder(self.inputs(frames), frames["first"], memory.get("hidden"), lengths)
        logits, mask = self.head(sequences.rows(features)), sequences.rows(frames["action_mask"])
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
        self.head = build_head(settings, self.encoder.output_size, task.n_actions**task.n_agents)
        self.nodes = torch.arange(1)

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
