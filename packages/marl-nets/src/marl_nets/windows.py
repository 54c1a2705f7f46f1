"""The simplest memory: the last few inputs."""

import torch
from torch import Tensor, nn

from marl_nets.checks import check_at_least


class Window(nn.Module):
    """Joins each agent's last `length` inputs, oldest first. It has no weights, and is called like `Encoder`.

    Where `first` is set, that input fills the whole window.
    """

    def __init__(self, input_size: int, length: int) -> None:
        super().__init__()
        check_at_least(1, length=length)
        self.length, self.output_size = length, length * input_size
        self.memory_size = self.output_size - input_size

    def forward(
        self,
        inputs: Tensor,
        first: Tensor,
        memory: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        every_memory: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Map inputs [T, B, A, D] to windows [T, B, A, length * D], and a memory as `Encoder` does."""
        _, batch, n_agents, size = inputs.shape
        past = inputs.new_zeros(batch, n_agents, self.memory_size) if memory is None else memory
        steps = []
        for now, starts in zip(inputs, first.unsqueeze(-1), strict=True):
            steps.append(torch.cat([now.repeat(1, 1, self.length - 1).where(starts, past), now], -1))
            past = steps[-1][..., size:]
        windows = torch.stack(steps)
        if every_memory:
            return windows, windows[..., size:]
        return windows, past if lengths is None else windows[lengths - 1, torch.arange(batch), :, size:]
