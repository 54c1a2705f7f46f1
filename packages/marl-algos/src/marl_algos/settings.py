"""The settings that Q-learners and actor-critics have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from marl_algos.interfaces import Algorithm, Learner, Policy
from marl_nets import Encoder

MAX_WIDTH = 8192
EncoderKind = Literal["mlp", "gru", "lstm"]


@dataclass(frozen=True, kw_only=True)
class Neural(Algorithm):
    """A method that trains the agents' encoder, and whatever follows it, by gradient descent."""

    encoder: EncoderKind = "mlp"
    """gru and lstm put a memory after the dense layers."""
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

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, hint in get_type_hints(type(self)).items():
            value = getattr(self, name)
            if get_origin(hint) is Literal and value not in get_args(hint):
                raise ValueError(f"{name}={value!r} must be one of: {', '.join(get_args(hint))}.")
            if get_origin(hint) is tuple and not isinstance(value, tuple):
                raise ValueError(f"{name}={value!r} must be a list, such as [{value!r}].")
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
