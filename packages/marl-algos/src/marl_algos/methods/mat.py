"""The multi-agent transformer (Wen et al. 2022): each agent acts knowing what those before it have chosen."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from marl_algos.core.interfaces import Task
from marl_algos.parts import (
    MAX_WIDTH,
    ActionVectors,
    Actor,
    Critic,
    Distribution,
    Head,
    MessageEncoder,
    PolicyGradientSettings,
    Sizes,
    make_actor_head,
    make_encoder,
    setting,
)
from marl_nets import MLP, Attention

MOST_AGENTS = 1000
"""Acting takes a pass for each agent, and each pass attends from every agent to every other."""


def normed(values: Tensor) -> Tensor:
    return nn.functional.layer_norm(values, values.shape[-1:])


class EncoderBlock(nn.Module):
    """Each agent attends to all that are alive. It maps features [..., A, H] to their representations."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.attention, self.layers = Attention(size, heads=heads), MLP([size] * 3, activation="gelu")

    def forward(self, features: Tensor, alive: Tensor) -> Tensor:
        features = normed(features + self.attention(features, features, alive.unsqueeze(-2)))
        return normed(features + self.layers(features))


class InTurn(Distribution):
    """`given` maps a joint action to each agent's distribution, which reads only the actions before its own.

    The entropy is that after the actions which were last chosen or rated.
    """

    def __init__(self, given: Callable[[Tensor | None], Distribution], n_agents: int) -> None:
        self._given, self._n_agents = given, n_agents
        self._actions: Tensor | None = None

    def choose(self, draws: Tensor | None) -> Tensor:
        """Each pass settles one more agent, and those before it repeat their choices from the same draws."""
        actions = None
        for _ in range(self._n_agents):
            self._each = self._given(actions)
            self._actions = actions = self._each.choose(draws)
        assert actions is not None
        return actions

    def log_prob(self, actions: Tensor) -> Tensor:
        if actions is not self._actions:
            self._each, self._actions = self._given(actions), actions
        return self._each.log_prob(actions)

    def entropy(self) -> Tensor:
        return self._each.entropy()

    def metrics(self) -> dict[str, Tensor]:
        return self._each.metrics()


class DecoderHead(Head):
    """A causal decoder of the earlier agents' actions, which the representations query, under a `head`."""

    earlier: Tensor

    def __init__(self, head: Head, task: Sizes, size: int, heads: int) -> None:
        super().__init__()
        self.head, self.n_draws, self.vectors = head, head.n_draws, ActionVectors(task)
        self.embed = MLP([self.vectors.size, size], init="kaiming")
        # The first is the start token. The others say whose action a token is.
        self.places = nn.Parameter(0.1 * torch.randn(task.n_agents, size))
        self.among_actions, self.to_actions = Attention(size, heads=heads), Attention(size, heads=heads)
        self.layers = MLP([size] * 3, activation="gelu")
        self.register_buffer("earlier", torch.ones(task.n_agents, task.n_agents).tril().bool(), False)

    def forward(self, features: Tensor, mask: Tensor, epsilon: Tensor | None = None) -> InTurn:
        def given(actions: Tensor | None) -> Distribution:
            tokens = self.places.expand_as(features)
            if actions is not None:
                shifted = nn.functional.pad(self.embed(self.vectors(actions))[:, :-1], (0, 0, 1, 0))
                tokens = tokens + shifted
            tokens = normed(tokens)
            tokens = normed(tokens + self.among_actions(tokens, tokens, self.earlier))
            decoded = normed(features + self.to_actions(features, tokens, self.earlier))
            return self.head(normed(decoded + self.layers(decoded)), mask, epsilon)

        return InTurn(given, len(self.earlier))

    def playable(self, drawn: Tensor) -> Tensor:
        return self.head.playable(drawn)


@dataclass(frozen=True, kw_only=True)
class MAT(PolicyGradientSettings):
    """PPO on a transformer over the agents. It reads every observation, so it is not decentralised."""

    name = "mat"
    learns_apart = False
    unused_settings = ("critic_encoder", "critic_hidden")

    hidden: tuple[int, ...] = (64,)
    """The layers that embed each observation. The last one's width is the transformer's."""
    last_action: bool = False
    attention_heads: int = setting(1, 1, MAX_WIDTH)
    """The heads of each attention. The transformer's width must be a multiple of it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_changes(*MAT.unused_settings, why="is not used, as the critic shares mat's encoder")

    @property
    def result_labels(self) -> dict[str, str]:
        return {"execution": "central"}

    def _idle(self, task: Task | None) -> dict[str, str]:
        reasons = dict.fromkeys(MAT.unused_settings, "the critic shares mat's encoder")
        if task is not None and task.n_agents == 1:
            reasons["attention_heads"] = "a lone agent has nobody else to attend to"
        return super()._idle(task) | reasons

    def make_networks(self, task: Sizes) -> tuple[Actor, Critic]:
        if task.n_agents > MOST_AGENTS:
            raise ValueError(f"mat takes up to {MOST_AGENTS:,} agents, not {task.n_agents:,}. Use mappo.")
        agents, heads = make_encoder(self, task), self.attention_heads
        if (size := agents.output_size) % heads:
            raise ValueError(f"attention_heads={heads} must divide the encoder's width, which is {size}.")
        encoder = MessageEncoder(agents, EncoderBlock(size, heads))
        head = DecoderHead(make_actor_head(self, task, encoder.features), task, size, heads)
        values = MLP([size, size, 1], activation="gelu", norm="layer")
        return Actor(encoder, head), Critic(encoder, values, per_agent=True)
