"""What the agents of a team tell each other. Features are [..., A, H]."""

import torch
from torch import Tensor, nn

from marl_nets.checks import choose
from marl_nets.layers import MLP


def mean_of_others(values: Tensor, alive: Tensor) -> Tensor:
    """Return for each agent the mean of the other living agents' `values` [..., A, H], or 0 with none."""
    present = alive.unsqueeze(-1).to(values.dtype)
    sent = values * present
    return (sent.sum(-2, keepdim=True) - sent) / (present.sum(-2, keepdim=True) - present).clamp(min=1)


def attend(scores: Tensor, values: Tensor, heard: Tensor) -> Tensor:
    """Weigh `values` [..., A, H] by a softmax of the `scores` [..., A, A] that are `heard`, or return 0."""
    return (scores.masked_fill(~heard, -1e9).softmax(-1) * heard) @ values


class Attention(nn.Module):
    """Scaled dot-product attention with several `heads`, from features of this `size` to others of it.

    With `copies` above 1, each agent has weights of its own.
    """

    def __init__(self, size: int, *, heads: int = 1, copies: int = 1) -> None:
        super().__init__()
        if size % heads:
            raise ValueError(f"size={size} must be a multiple of heads={heads}.")
        self.queries, self.keys_and_values = (MLP([size, n * size], copies=copies) for n in (1, 2))
        self._heads = heads

    def forward(self, askers: Tensor, senders: Tensor, heard: Tensor) -> Tensor:
        """Return [..., A, size], where asker i hears sender j if `heard` [..., A or 1, A] is set at i, j."""
        queries, keys, values = (
            part.unflatten(-1, (self._heads, -1)).transpose(-2, -3)
            for part in (self.queries(askers), *self.keys_and_values(senders).chunk(2, -1))
        )
        scores = queries @ keys.mT * keys.shape[-1] ** -0.5
        return attend(scores, values, heard.unsqueeze(-3)).transpose(-2, -3).flatten(-2)


class Messages(nn.Module):
    """One round of messages: h becomes tanh(h + H h + C c). An absent agent sends nothing.

    For the `kind` "mean", c is the mean of the other agents' h, as in CommNet (Sukhbaatar et al. 2016). For
    "attention" it is what the agent attends to among all of them, as in TarMAC (Das et al. 2019).
    """

    def __init__(self, size: int, kind: str = "mean", *, copies: int = 1) -> None:
        super().__init__()
        attends = choose({"mean": False, "attention": True}, kind, "kind of messages")
        self.attention = Attention(size, copies=copies) if attends else None
        self.update = MLP([2 * size, size], copies=copies)

    def forward(self, features: Tensor, alive: Tensor) -> Tensor:
        """Map `features` [..., A, size] and `alive` [..., A] to new features."""
        if self.attention is None:
            received = mean_of_others(features, alive)
        else:
            received = self.attention(features, features, alive.unsqueeze(-2))
        return (features + self.update(torch.cat([features, received], -1))).tanh()
