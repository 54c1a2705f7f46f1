"""The settings that Q-learners and actor-critics have in common."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

import torch
from torch import Tensor, nn

from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Algorithm, Learner, Needs, Policy, Sizes
from marl_nets import MLP, Encoder
from marl_ops import linear_schedule

MAX_WIDTH = 8192
EncoderKind = Literal["mlp", "gru", "lstm"]


@dataclass(frozen=True, kw_only=True)
class Neural(Algorithm):
    """A method that trains the agents' encoder, and whatever follows it, by gradient descent."""

    encoder: Literal["mlp", "gru", "lstm", "graph"] = "mlp"
    """gru and lstm put a memory after the dense layers. graph reads entities instead of observations."""
    hidden: tuple[int, ...] = (64, 64)
    """Widths of the encoder's dense layers. A memory has the width of the last."""
    head_hidden: tuple[int, ...] = ()
    """Widths of ReLU layers inside the heads that follow the encoder."""
    activation: Literal["relu", "elu", "gelu", "silu", "tanh", "mish"] = "relu"
    """After each dense layer of the encoder."""
    norm: Literal["none", "layer", "rms"] = "layer"
    """Before each activation of the encoder."""
    init: Literal["default", "orthogonal", "xavier", "kaiming"] = "default"
    """How the weights of the encoder and the heads start."""
    sharing: Literal["all", "heads", "none"] = "all"
    """What the agents share: everything, only the heads, or nothing."""
    agent_id: bool = True
    """Tell each agent which one it is."""
    last_action: bool = True
    """Show each agent its previous action."""
    normalise_obs: bool = False
    """Standardise vector observations and the state by running statistics."""
    optimiser: Literal["adam", "rmsprop"] = "adam"
    """RMSprop has alpha 0.99 and eps 1e-5."""
    lr: float = 1e-3
    """Learning rate."""
    lr_end: float | None = None
    """The rate moves linearly to this, which steadies the final policy; none keeps it constant."""
    max_grad_norm: float | None = 10.0
    """Larger gradients are scaled down to this norm."""

    _needs_hidden = True
    _reads_graphs = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, hint in get_type_hints(type(self)).items():
            value = getattr(self, name)
            if get_origin(hint) is Literal and value not in get_args(hint):
                raise ValueError(f"{name}={value!r} must be one of: {', '.join(get_args(hint))}.")
            if get_origin(hint) is tuple and not isinstance(value, tuple):
                raise ValueError(f"{name}={value!r} must be a list, such as [{value!r}].")
        if self.encoder == "graph" and not self._reads_graphs:
            able = sorted(name for name, kind in self.named.items() if getattr(kind, "_reads_graphs", False))
            raise ValueError(f"encoder=graph does not work with {self.name}. Use one of: {', '.join(able)}.")
        self._check_range(["hidden", "head_hidden"], 1, MAX_WIDTH)
        self._check_range(["lr_end"], 0)
        self._check_range(["lr", "max_grad_norm"], 1e-12)
        if not self.hidden and (self._needs_hidden or self.encoder != "mlp"):
            raise ValueError("hidden=[] must have at least one width, such as [64].")

    def make_learner(self, policy: Policy) -> Learner:
        if policy.algorithm != self:
            raise ValueError(
                "The policy was built with other settings. Use policy.algorithm.make_learner(policy)."
            )
        return self._build_learner(policy)

    @abstractmethod
    def _build_learner(self, policy: Any) -> Learner: ...

    def _refuse_changes(self, names: Iterable[str], why: str) -> None:
        """Refuse settings that would do nothing, unless they have their defaults."""
        defaults = {setting.name: setting.default for setting in fields(self)}
        for name in names:
            if getattr(self, name) != defaults[name]:
                raise ValueError(f"{name}={getattr(self, name)} {why}. Remove it.")

    def _lr_at(self, progress: int, duration: int) -> float:
        """Return the learning rate after `progress` of its schedule's `duration` steps or updates."""
        if self.lr_end is None:
            return self.lr
        return linear_schedule(progress, start=self.lr, end=self.lr_end, duration=duration)

    def _reward_weights(self, device: torch.device) -> Tensor:
        """Return the matrix [K, 1] that turns a vector reward into the one that is learned."""
        return torch.tensor(self.weights or [1], device=device).float().unsqueeze(-1)

    def _head_copies(self, n_agents: int) -> int:
        """Return how many sets of weights a head has."""
        return n_agents if self.sharing == "none" else 1

    def _with_entities(self, needs: Needs) -> Needs:
        """Add what the encoder needs."""
        return needs

    def _allowed(self, task: Sizes, mask: Tensor) -> Tensor:
        """Return those of the legal actions [..., U] that the agents may choose."""
        return mask

    def _team_sizes(self, task: Sizes, n_agents: int, n_units: int) -> Sizes:
        """Return the sizes that a policy built for `task` needs, given so many agents and entities."""
        return task

    def _build_front(self, task: Sizes, **changes: Any) -> tuple[Any, Any]:
        """Return a module from frames to the agents' inputs, and the encoder of those."""
        inputs = AgentInputs(task, last_action=self.last_action, normalise=self.normalise_obs)
        return inputs, self._build_encoder(inputs.size, task.n_agents, **changes)

    def _build_head(self, task: Sizes, feature_size: int, **options: Any) -> nn.Module:
        """Return a module from the encoder's features to a score for each action."""
        copies = self._head_copies(task.n_agents)
        return MLP([feature_size, *self.head_hidden, task.n_actions], copies=copies, init=self.init)

    def _build_encoder(self, input_size: int, n_agents: int, **changes: Any) -> Encoder:
        """Return the agents' encoder, or with `changes` to its arguments another of the same make."""
        arguments: dict[str, Any] = {
            "kind": self.encoder,
            "hidden": self.hidden,
            "shared": self.sharing == "all",
            "agent_id": self.agent_id,
            "activation": self.activation,
            "norm": self.norm,
            "init": self.init,
        }
        return Encoder(input_size, n_agents, **arguments | changes)
