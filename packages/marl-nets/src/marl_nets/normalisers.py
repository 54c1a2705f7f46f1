"""Running statistics that are saved and moved with the network that uses them."""

import torch
from torch import Tensor, nn


class RunningNorm(nn.Module):
    """Standardise [..., size] by the mean and variance of everything passed to `update` so far.

    Args:
        size: The number of features.
        centre: With False, only divide, by the root mean square. Rewards need that: a shift would
            change whether a long or a short episode is better.
        clip: Outputs are limited to this size, so a feature that has been constant cannot explode.

    Attributes:
        epsilon: Added to the variance. It must be small beside that of every feature.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, *, centre: bool = True, clip: float = 10.0) -> None:
        super().__init__()
        self.centre, self.clip, self.epsilon = centre, clip, 1e-8
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        """Add the rows of `values` [..., size] to the statistics."""
        if values.shape[-1:] != self.mean.shape:
            raise ValueError(f"values is {list(values.shape)}, but its last axis must be {len(self.mean)}.")
        if values.numel() == 0:
            return
        rows = values.reshape(-1, len(self.mean)).to(self.mean.dtype)
        self.count += len(rows)
        share = len(rows) / self.count
        mean = rows.mean(0)
        shift = mean - self.mean
        self.variance.lerp_((rows - mean).square().mean(0), share).add_(share * (1 - share) * shift.square())
        self.mean += share * shift

    def forward(self, values: Tensor) -> Tensor:
        if self.centre:
            scaled = (values - self.mean) * (self.variance + self.epsilon).rsqrt()
        else:
            scaled = values * (self.variance + self.mean.square() + self.epsilon).rsqrt()
        return scaled.clamp(-self.clip, self.clip)
