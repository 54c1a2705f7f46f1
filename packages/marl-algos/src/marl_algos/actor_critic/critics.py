"""Values for training. A critic gives X values for each frame: one for each agent, or one for the team."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from marl_algos.actor_critic.actors import Sequences
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Sizes
from marl_nets import MLP, RunningNorm

if TYPE_CHECKING:
    from marl_algos.actor_critic.settings import ActorCritic

Frames = Mapping[str, Tensor]


class StateInputs(nn.Module):
    """The state and, with `last_actions`, the previous joint action, as [..., 1, size]."""

    def __init__(self, task: Sizes, *, last_actions: bool, normalise: bool) -> None:
        super().__init__()
        self.norm = RunningNorm(task.state_size) if normalise else None
        self._n_actions = task.n_actions if last_actions else 0
        self.size = task.state_size + task.n_agents * self._n_actions

    def observe(self, rows: Frames) -> None:
        """Add frames [N, ...] to the running statistics, if there are any."""
        if self.norm is not None:
            self.norm.update(rows["state"])

    def forward(self, frames: Frames) -> Tensor:
        state = frames["state"].to(torch.get_default_dtype())
        last_actions = _one_hot(frames["last_action"], self._n_actions).flatten(-2)
        return torch.cat([state if self.norm is None else self.norm(state), last_actions], -1).unsqueeze(-2)


class CounterfactualInputs(nn.Module):
    """For each agent: the state, its own observation, all previous actions and the others' current ones."""

    def __init__(self, task: Sizes, *, normalise_state: bool, normalise_obs: bool) -> None:
        super().__init__()
        self.state = StateInputs(task, last_actions=True, normalise=normalise_state)
        self.own = AgentInputs(task, last_action=False, normalise=normalise_obs)
        self._n_actions = task.n_actions
        self.size = self.state.size + self.own.size + task.n_agents * task.n_actions

    def forward(self, frames: Frames) -> Tensor:
        own, actions = self.own(frames), _one_hot(frames["action"], self._n_actions)
        others = 1 - torch.eye(own.shape[-2], device=own.device).unsqueeze(-1)
        state = self.state(frames).expand(*own.shape[:-1], -1)
        return torch.cat([state, own, (actions.unsqueeze(-3) * others).flatten(-2)], -1)


class Critic(nn.Module, ABC):
    per_agent: bool

    @abstractmethod
    def forward(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Return values [T, B, X, outputs], and the memory [T, B, ..., M] after each frame."""


class UnitCritic(Critic):
    """Each agent's value from its own view of the graph, or the team's: their mean, from the whole graph."""

    def __init__(self, settings: "ActorCritic", task: Sizes, *, per_agent: bool) -> None:
        super().__init__()
        whole = {} if per_agent else {"execution": "central", "history": 0}
        self.inputs, self.encoder = settings._build_front(task, **whole)
        sizes = [self.encoder.output_size, *settings.critic_hidden, 1]
        self.head, self.per_agent = MLP(sizes, activation=settings.activation), per_agent

    def forward(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        frames, memory, lengths = sequences
        features, memories = self.encoder(
            self.inputs(frames), frames["first"], memory.get("critic"), lengths, every_memory=True
        )
        values, alive = self.head(features[..., 0, :]), frames["alive"].unsqueeze(-1)
        if self.per_agent:
            return values, memories
        return (values * alive).sum(-2, keepdim=True) / alive.sum(-2, keepdim=True).clamp(min=1), memories


class FlatCritic(Critic):
    """An encoder and a head on `inputs` [..., X, size]. With several `outputs` it values each action."""

    def __init__(
        self,
        settings: "ActorCritic",
        inputs: AgentInputs | StateInputs | CounterfactualInputs,
        n_values: int,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        self.inputs, self.per_agent = inputs, not isinstance(inputs, StateInputs)
        self.encoder = settings._build_encoder(
            inputs.size,
            n_values,
            kind=settings.critic_encoder or settings.encoder,
            hidden=settings.critic_hidden or settings.hidden,
            agent_id=settings.agent_id and self.per_agent,
        )
        sizes = [self.encoder.output_size, *settings.head_hidden, outputs]
        self.head = MLP(sizes, copies=settings._head_copies(n_values), init=settings.init)

    def forward(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        frames, memory, lengths = sequences
        first = frames["first"] if self.per_agent else sequences.episode_starts()
        features, memories = self.encoder(
            self.inputs(frames), first, memory.get("critic"), lengths, every_memory=True
        )
        return self.head(features), memories


def _one_hot(actions: Tensor, n_actions: int) -> Tensor:
    """Unlike torch's, it gives zeros for `NO_ACTION`."""
    flags = actions.unsqueeze(-1) == torch.arange(n_actions, device=actions.device)
    return flags.to(torch.get_default_dtype())
