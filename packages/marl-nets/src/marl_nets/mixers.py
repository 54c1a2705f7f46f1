"""Team values from the agents' values of the actions they took.

A mixer maps `values` [..., A], `alive` [..., A] and `state` [..., S] to the team's value [...].
An absent agent adds nothing and gets no gradient.
"""

import torch
from torch import Tensor, nn

from marl_nets.layers import MLP


class VDNMixer(nn.Module):
    """The sum of the agents' values (Sunehag et al. 2018). It ignores the state."""

    def forward(self, values: Tensor, alive: Tensor, state: Tensor | None = None) -> Tensor:
        return torch.where(alive, values, 0.0).sum(-1)


class StateBias(nn.Module):
    """A value [...] of the state [..., S] alone: the bias of DCG-S, and the last one of QMIX."""

    def __init__(self, state_size: int, *, width: int = 32) -> None:
        super().__init__()
        self.layers = MLP([state_size, width, 1])

    def forward(self, state: Tensor) -> Tensor:
        return self.layers(state).squeeze(-1)


class QMixer(nn.Module):
    """QMIX (Rashid et al. 2018): ELU(values @ |W1(s)| + b1(s)) . |w2(s)| + b2(s).

    The weights are never negative, so each agent's best action is also the team's.
    `width` is the size of the mixing layer, and `hyper_width` that of the networks behind W1 and w2.

    The gain is the mean of dQ/dq_i over the agents, which is 1 for a sum. It magnifies the noise in their
    values, the maximum in a target turns that noise into a bias, and fitting the bias raises the gain again.
    `max_gain` breaks that circle: in a state where the gain could pass it, w2 is scaled down.
    """

    def __init__(
        self,
        n_agents: int,
        state_size: int,
        *,
        width: int = 32,
        hyper_width: int = 64,
        max_gain: float | None = None,
    ) -> None:
        super().__init__()
        self._max_gain = max_gain
        self.first_weights = MLP([state_size, hyper_width, n_agents * width])
        self.first_bias = MLP([state_size, width])
        self.second_weights = MLP([state_size, hyper_width, width])
        self.second_bias = StateBias(state_size, width=width)

    def forward(self, values: Tensor, alive: Tensor, state: Tensor) -> Tensor:
        values = torch.where(alive, values, 0.0)
        first = self.first_weights(state).abs().unflatten(-1, (values.shape[-1], -1))
        second = self.second_weights(state).abs()
        if self._max_gain is not None:
            gain = (first.mean(-2) * second).sum(-1, keepdim=True)  # The slope of ELU is at most 1.
            second = second / (gain / self._max_gain).clamp(min=1)
        hidden = nn.functional.elu((values.unsqueeze(-1) * first).sum(-2) + self.first_bias(state))
        return (hidden * second).sum(-1) + self.second_bias(state)
