"""Find the rows of a batch that repeat, so that a network can run once on each."""

import numpy as np
import torch
from torch import Tensor


def distinct_pairs(features: Tensor, preferences: Tensor) -> tuple[Tensor, Tensor]:
    """Group the N * W pairs of features [N, ...] and preferences [N or 1, W, K] that are equal bit for bit.

    Returns the index of one pair in each group [D], and each pair's group [N * W].
    """
    feature_ids = _row_ids(features.flatten(1))
    preference_ids = _row_ids(preferences.flatten(0, 1)).reshape(preferences.shape[:2])
    pair_ids = feature_ids[:, None] * preference_ids.size + preference_ids
    _, first, group = np.unique(pair_ids.ravel(), return_index=True, return_inverse=True)
    return torch.from_numpy(first), torch.from_numpy(group)


def _row_ids(rows: Tensor) -> np.ndarray:
    # As one opaque value, a row sorts many times faster than it does in `unique` along an axis.
    raw = rows.contiguous().view(torch.uint8).numpy()
    return np.unique(raw.view(f"V{raw.shape[1]}").ravel(), return_inverse=True)[1]
