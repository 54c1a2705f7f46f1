"""Exploration among legal actions."""

import torch
from torch import Tensor

from marl_ops.masking import masked_argmax, masked_softmax

LOG_ZERO = -1e9


def _check_epsilon(epsilon: float) -> None:
    if not 0.0 <= epsilon <= 1.0:
        raise ValueError(f"epsilon={epsilon} is a probability and must lie in [0, 1].")


def epsilon_greedy(
    greedy: Tensor, mask: Tensor, epsilon: float, *, generator: torch.Generator | None = None
) -> Tensor:
    """Replace each greedy action, on a coin of its own, by a uniformly drawn legal one.

    Args:
        greedy: [...] actions, from `masked_argmax` or a joint search such as `max_plus`.
        mask: [..., U] legal actions.
        epsilon: The chance that each entry explores.
        generator: The source of the draws. It may live on another device than the tensors.

    Returns:
        [...] actions.
    """
    _check_epsilon(epsilon)
    if greedy.shape != mask.shape[:-1]:
        raise ValueError(f"Got actions {list(greedy.shape)} for a mask {list(mask.shape)}. Pass one per row.")
    device = mask.device if generator is None else generator.device
    draws = torch.rand(*greedy.shape, mask.shape[-1] + 1, generator=generator, device=device).to(mask.device)
    return torch.where(draws[..., 0] < epsilon, masked_argmax(draws[..., 1:], mask), greedy)


def bounded_softmax(logits: Tensor, mask: Tensor, epsilon: float) -> Tensor:
    """Return (1 - epsilon) * softmax + epsilon * uniform, both over the legal actions, as [..., U]."""
    _check_epsilon(epsilon)
    probs = masked_softmax(logits, mask)
    uniform = mask.to(probs.dtype) / mask.sum(-1, keepdim=True)
    return (1.0 - epsilon) * probs + epsilon * uniform


def bounded_log_softmax(logits: Tensor, mask: Tensor, epsilon: Tensor | None = None) -> Tensor:
    """Return the logarithm of `bounded_softmax`, with an `epsilon` [...] for each row, or none at all.

    Illegal actions get about -1e9 instead of minus infinity, so sums and `logsumexp` keep finite gradients.
    Every row must have a legal action; for speed, that is not checked.
    """
    log_probs = logits.where(mask, LOG_ZERO).log_softmax(-1)
    if epsilon is None:
        return log_probs
    epsilon = epsilon.unsqueeze(-1)
    log_kept = (1 - epsilon).log().clamp(min=LOG_ZERO)
    log_uniform = (epsilon / mask.sum(-1, keepdim=True)).log().clamp(min=LOG_ZERO)
    return torch.logaddexp(log_probs + log_kept, log_uniform).where(mask, LOG_ZERO)
