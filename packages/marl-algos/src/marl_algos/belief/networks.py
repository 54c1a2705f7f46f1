"""A trunk on any of history, a window of frames, belief and state; and the actor and critic made of one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from marl_algos.actor_critic.actors import Actor, Sequences, build_head, scale_weights
from marl_algos.actor_critic.critics import Critic
from marl_algos.actor_critic.distributions import Independent
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Memory, Sizes
from marl_algos.settings import MAX_WIDTH, Neural
from marl_nets import MLP, Encoder, Window

MAX_WINDOW = 256
MAX_TABLE = 2**28
"""Numbers in one embedding table."""
ActorInput = Literal["history", "belief", "window"]


@dataclass(frozen=True, kw_only=True)
class ReadsBeliefs(Neural):
    """The settings of such trunks. `hidden` has their dense layers, which come after any memory."""

    encoder: Literal["gru", "lstm"] = "gru"
    hidden: tuple[int, ...] = (64,)
    actor_input: ActorInput = "history"
    """What the actor reads. Only with belief does it need the filter after training."""
    embedding: int = 32
    """Width of the tables that embed actions, observations and states; 0 passes them on as they are."""
    memory_width: int = 64
    """Of the GRU or LSTM that reads the history."""
    n_reactive: int = 1
    """Frames in a window."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["embedding"], 0, MAX_WIDTH)
        self._check_range(["memory_width"], 1, MAX_WIDTH)
        self._check_range(["n_reactive"], 1, MAX_WINDOW)
        if "window" not in self._inputs:
            self._refuse_changes(["n_reactive"], f"is the length of af-cf's window, and {self.name} has none")

    @property
    def _inputs(self) -> tuple[str, ...]:
        """All that any of its trunks reads."""
        return (self.actor_input,)


class Table(nn.Module):
    """Embeds one-hot vectors, from a standard normal start. With a `width` of 0 it passes them on."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        if rows * width > MAX_TABLE:
            raise ValueError(f"embedding={width} makes a table of {rows:,} rows too large. Lower it.")
        self.weight = nn.Parameter(torch.randn(rows, width)) if width else None
        self.size = width or rows

    def forward(self, one_hot: Tensor) -> Tensor:
        values = one_hot.to(torch.get_default_dtype())
        return values if self.weight is None else values @ self.weight


class Trunk(nn.Module):
    """Joins what it `reads`, and passes that through dense layers. It shares nothing with any other."""

    def __init__(
        self, settings: ReadsBeliefs, task: Sizes, reads: list[str], hidden: tuple[int, ...]
    ) -> None:
        super().__init__()
        if task.n_agents > 1:
            raise ValueError(
                f"{settings.name} is for one agent, and this task has {task.n_agents}. Use mappo."
            )
        self.reads, size = reads, 0
        self.memory: Encoder | Window | None = None
        if "history" in reads or "window" in reads:
            self.inputs = AgentInputs(task, last_action=False, normalise=settings.normalise_obs)
            self._n_actions = task.n_actions if settings.last_action else 0
            self.actions = Table(self._n_actions + 1, settings.embedding)
            self.observations = Table(self.inputs.size, settings.embedding)
            size = self.actions.size + self.observations.size
            if "window" in reads:  # It remembers frames before they are embedded, so that none goes stale.
                self.memory = Window(self._n_actions + 1 + self.inputs.size, settings.n_reactive)
                size *= settings.n_reactive
            else:
                self.memory = Encoder(
                    size,
                    n_agents=1,
                    kind=settings.encoder,
                    hidden=(),
                    agent_id=False,
                    init=settings.init,
                    memory_width=settings.memory_width,
                )
                size = self.memory.output_size
        if "state" in reads:
            self.states = Table(task.state_size, settings.embedding)
            size += self.states.size
        if "belief" in reads:
            size += math.prod(task.extra_shapes["belief"])
        self.layers = MLP(
            [size, *hidden],
            activation=settings.activation,
            norm=settings.norm,
            init=settings.init,
            activate_last=True,
        )
        scale_weights(self.layers, _gain(settings))
        self.output_size = hidden[-1]

    def forward(self, sequences: Sequences, name: str, every_memory: bool = False) -> tuple[Tensor, Tensor]:
        """Return features [T, B, 1, H], and the memory that is kept under `name`."""
        frames, memories, lengths = sequences
        first, parts = frames["first"], []
        if self.memory is None:
            leading = first.shape if every_memory else first.shape[1:]
            memory = torch.zeros(*leading, 0, device=first.device)
        else:
            numbers = torch.arange(-1, self._n_actions, device=first.device)  # -1 is "none yet".
            action = frames["last_action"].clamp(max=self._n_actions - 1).unsqueeze(-1) == numbers
            frame = torch.cat([action, self.inputs(frames)], -1)
            inputs = frame if isinstance(self.memory, Window) else self._embed(frame)
            past, memory = self.memory(inputs, first, memories.get(name), lengths, every_memory=every_memory)
            if isinstance(self.memory, Window):
                past = self._embed(past.unflatten(-1, (-1, frame.shape[-1]))).flatten(-2)
            parts.append(past)
        if "state" in self.reads:
            parts.append(self.states(frames["state"]).unsqueeze(2))
        if "belief" in self.reads:
            parts.append(frames["belief"].flatten(2).unsqueeze(2).to(torch.get_default_dtype()))
        return self.layers(torch.cat(parts, -1)), memory

    def _embed(self, frame: Tensor) -> Tensor:
        action, observation = frame.tensor_split([self._n_actions + 1], -1)
        return torch.cat([self.actions(action), self.observations(observation)], -1)


class Grounded(Independent):
    """Also has the `features` [N, 1, H] from which the belief is predicted."""

    features: Tensor


class TrunkActor(Actor):
    """With `n_beliefs`, it has a head that predicts the belief. Acting never runs that."""

    def __init__(self, settings: ReadsBeliefs, task: Sizes, gain: float, n_beliefs: int = 0) -> None:
        super().__init__()
        self.trunk = Trunk(settings, task, [settings.actor_input], settings.hidden)
        self.head = build_head(settings, self.trunk.output_size, task.n_actions, gain)
        self.belief_head = nn.Linear(self.trunk.output_size, n_beliefs) if n_beliefs else None

    def forward(self, sequences: Sequences) -> tuple[Grounded, Memory]:
        features, hidden = self.trunk(sequences, "hidden")
        features, mask = sequences.rows(features), sequences.rows(sequences.frames["action_mask"])
        distribution = Grounded(self.head(features), mask, sequences.epsilon(), as_team=False)
        distribution.features = features
        return distribution, {"hidden": hidden}


class TrunkCritic(Critic):
    """Its outputs are the value and then, with `n_beliefs`, the logits of the belief."""

    per_agent = False

    def __init__(self, settings: ReadsBeliefs, trunk: Trunk, n_beliefs: int) -> None:
        super().__init__()
        self.trunk, self.head = trunk, build_head(settings, trunk.output_size, 1, _gain(settings))
        self.belief_head = nn.Linear(trunk.output_size, n_beliefs) if n_beliefs else None

    def forward(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        features, memories = self.trunk(sequences, "critic", every_memory=True)
        heads = [self.head] if self.belief_head is None else [self.head, self.belief_head]
        return torch.cat([head(features) for head in heads], -1), memories


def belief_target(fields: Mapping[str, object]) -> str:
    """Return the name of the distribution to predict: the belief, unless the task has a target of its own."""
    return "belief.target" if "belief.target" in fields else "belief"


def _gain(settings: ReadsBeliefs) -> float:
    return 2**0.5 if settings.init == "orthogonal" else 1.0
