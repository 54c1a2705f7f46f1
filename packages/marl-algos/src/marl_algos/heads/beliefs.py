"""The loss of belief-grounded networks (Nguyen et al. 2020)."""

import torch
from torch import Tensor, nn

from marl_algos.core.interfaces import Frames
from marl_algos.heads.base import AuxiliaryLoss, Metrics


class BeliefPrediction(nn.Linear, AuxiliaryLoss):
    """Logits of the belief in the frame's `field`. Their cross-entropy counts `share` times in the loss."""

    def __init__(self, feature_size: int, n_beliefs: int, field: str, share: float) -> None:
        super().__init__(feature_size, n_beliefs)
        self.field, self.share = field, share

    def check(self, rows: Frames) -> None:
        belief = rows[self.field].flatten(1)
        if belief.min() < 0 or not torch.allclose(belief.sum(1), belief.new_ones(1), atol=1e-3):
            raise FloatingPointError(
                f"{self.field!r} is not a distribution: its least entry is {belief.min():g}, and its sums "
                f"run from {belief.sum(1).min():g} to {belief.sum(1).max():g}. "
                'Normalise it, or give one to predict as "belief.target".'
            )

    def loss(self, features: Tensor, rows: Frames) -> tuple[Tensor, Metrics]:
        belief = rows[self.field].flatten(1).to(features.dtype)
        cross_entropy = -(belief * self(features).squeeze(1).log_softmax(-1)).sum(-1).mean()
        # The cross-entropy itself never reaches 0, so the log has what lies above the belief's own entropy.
        entropy = -(belief * belief.clamp(min=1e-30).log()).sum(-1).mean()
        return self.share * cross_entropy, {"belief_kl": cross_entropy.detach() - entropy}
