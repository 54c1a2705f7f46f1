"""Losses, element by element. The caller masks and averages them, and detaches what must stay fixed."""

import torch
from torch import Tensor


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, *, clip: float) -> Tensor:
    """Return PPO's gain min(R A, clamp(R, 1 - clip, 1 + clip) A) as [...], where R = exp(`log_ratio`)."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def value_loss(
    value: Tensor,
    target: Tensor,
    *,
    huber_delta: float | None = None,
    bounds: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Return (value - target)^2 as [...], which beyond an error of `huber_delta` grows only linearly.

    With `bounds`, as in PPO's value clipping, a value gains nothing from moving outside them.
    """
    if bounds is not None:
        free, held = (value_loss(v, target, huber_delta=huber_delta) for v in (value, value.clamp(*bounds)))
        return torch.maximum(free, held)
    if huber_delta is None:
        return (value - target).square()
    return 2 * torch.nn.functional.huber_loss(value, target, reduction="none", delta=huber_delta)


def soft_value(log_probs: Tensor, values: Tensor, *, alpha: Tensor | float) -> Tensor:
    """Return sum_a pi(a) (Q(a) - alpha log pi(a)) as [...], from `log_probs` and `values` [..., U].

    It is the target of a soft critic, and its negative is the loss of a soft actor.
    """
    return (log_probs.exp() * (values - alpha * log_probs)).sum(-1)


def envelope_loss(error: Tensor, preference: Tensor, *, beta: float) -> Tensor:
    """Return (1 - beta) mean(d^2) + beta (w . d)^2 as [...], for errors d and preferences w [..., K]."""
    return error.square().mean(-1).lerp((error * preference).sum(-1).square(), beta)
