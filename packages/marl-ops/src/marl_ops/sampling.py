"""Draws that agents can make together: each holds a distribution, and all hold the same random number."""

import torch
from torch import Tensor


def inverse_cdf(probs: Tensor, draws: Tensor) -> Tensor:
    """Return the first index [...] of `probs` [..., U] whose cumulative sum exceeds `draws` [...] in [0, 1).

    If rounding leaves none, it is the last index that has any probability.
    """
    cumulative = probs.cumsum(-1)
    passed = (cumulative <= draws.unsqueeze(-1)) & (cumulative < cumulative[..., -1:])
    return passed.sum(-1)


def coupled_probs(first: Tensor, second: Tensor) -> Tensor:
    """Return the chance [..., U, U] that `inverse_cdf` gives (k, l) from two distributions and one number.

    It is the overlap of interval k of `first` [..., U] with interval l of `second` [..., U].
    """
    rows, columns = (torch.nn.functional.pad(probs.cumsum(-1), (1, 0)) for probs in (first, second))
    upper = torch.minimum(rows[..., 1:, None], columns[..., None, 1:])
    return (upper - torch.maximum(rows[..., :-1, None], columns[..., None, :-1])).relu()
