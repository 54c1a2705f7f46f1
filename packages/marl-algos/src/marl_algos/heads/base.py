"""What every head offers. N is frames, A agents and X the factors of a joint action's probability."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from marl_algos.core.interfaces import Frames

Metrics = dict[str, Tensor]


class Distribution(ABC):
    """It has X factors, each with a policy gradient of its own: one for each agent, or one for the team."""

    @abstractmethod
    def choose(self, draws: Tensor | None) -> Tensor:
        """Return actions [N, A] from the actor's `draws` [N, n_nodes] in [0, 1), or greedily without any."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor:
        """Return [N, X] for `actions` [N, A]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return [N, X]."""

    def metrics(self) -> Metrics:
        """Return any numbers that are worth logging."""
        return {}


class Head(nn.Module, ABC):
    """Turns features into a distribution over the team's joint action."""

    mask_field = "action_mask"
    """The field of the frame that says which actions it may choose."""
    n_draws = 1
    """The random numbers that one agent's action takes."""

    @abstractmethod
    def forward(self, features: Tensor, mask: Tensor, epsilon: Tensor | None = None) -> Distribution:
        """Read features [N, A, ...], legal actions [N, A, U], and any share [N] of uniform exploration."""

    def playable(self, drawn: Tensor) -> Tensor:
        """Return the actions that a task gets for those that were `drawn`."""
        return drawn


class AuxiliaryLoss(nn.Module, ABC):
    """A further loss on the features of an actor or a critic. Acting never runs it."""

    def check(self, rows: Frames) -> None:
        """Refuse a rollout's steps [N, ...] if it cannot learn from them, before any weight changes.

        The `rows` are on the CPU, where reading them costs no wait.
        """

    @abstractmethod
    def loss(self, features: Tensor, rows: Frames) -> tuple[Tensor, Metrics]:
        """Return a loss and numbers to log, given the features [N, X, H] of frames [N, ...]."""
