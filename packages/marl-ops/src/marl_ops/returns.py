"""Multi-step targets. None of them carries a gradient.

All take time first and share these arguments:

    reward      [T, B, ...]  any trailing axes, such as agents or objectives, are kept apart
    next_value  [T, B, ...]  value of the true next state, before any reset
    terminated  [T, B] bool  the task ended, so nothing follows; it wins over `truncated`
    truncated   [T, B] bool  the episode was cut, so the target bootstraps and looks no further
    valid       [T, B] bool  optional; False on padding, which gets target 0 and affects nothing else

The last valid step of a sequence bootstraps, whatever its flags say about truncation.
"""

import torch
from torch import Tensor

from marl_ops.masking import masked_argmax


def _check_flags(reward: Tensor, terminated: Tensor, truncated: Tensor, valid: Tensor | None) -> None:
    leading = reward.shape[: terminated.ndim]
    for name, flags in {"terminated": terminated, "truncated": truncated, "valid": valid}.items():
        if flags is not None and (flags.dtype != torch.bool or flags.shape != leading):
            raise ValueError(
                f"{name} is {flags.dtype} {list(flags.shape)}, but must be torch.bool with the leading "
                f"axes of reward {list(reward.shape)}."
            )


def _align(flags: Tensor, values: Tensor) -> Tensor:
    """Give `flags` trailing axes of size 1, so that they broadcast against `values`."""
    return flags.view(*flags.shape, *[1] * (values.ndim - flags.ndim))


def _prepare(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, valid: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the bootstrap value, and `continues` and `valid` flags that broadcast against `reward`."""
    valid = torch.ones_like(terminated) if valid is None else valid
    if next_value.shape != reward.shape:
        raise ValueError(f"next_value {list(next_value.shape)} must match reward {list(reward.shape)}.")
    _check_flags(reward, terminated, truncated, valid)
    continues = valid & ~(terminated | truncated)
    continues[:-1] &= valid[1:]
    continues[-1] = False
    bootstrap = next_value.masked_fill(_align(terminated, reward), 0.0)
    return bootstrap, _align(continues, reward), _align(valid, reward)


def _accumulate(terms: Tensor, decay: Tensor, valid: Tensor) -> Tensor:
    """Return X_t = terms_t + decay_t * X_{t+1}, and 0 on the padding."""
    sums = terms.masked_fill(~valid, 0.0)  # First, since a decay of 0 would not hide a NaN there.
    steps, decays = sums.unbind(), decay.unbind()
    for t in reversed(range(len(steps) - 1)):
        steps[t].addcmul_(decays[t], steps[t + 1])
    return sums


@torch.no_grad()
def td_lambda_return(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    valid: Tensor | None = None,
) -> Tensor:
    """Return G_t = r_t + gamma * ((1 - lam) * V_{t+1} + lam * G_{t+1}) as [T, B, ...]."""
    bootstrap, continues, valid = _prepare(reward, next_value, terminated, truncated, valid)
    decay = gamma * lam * continues.to(torch.result_type(bootstrap, 1.0))
    return _accumulate(reward + (gamma - decay) * bootstrap, decay, valid)


@torch.no_grad()
def q_lambda_return(
    reward: Tensor,
    next_q: Tensor,
    next_mask: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    valid: Tensor | None = None,
) -> Tensor:
    """Return Peng's Q(lambda): TD(lambda) on the best legal entry of `next_q` [T, B, ..., U].

    Traces are not cut at exploratory actions. Where the greedy value comes from elsewhere (double Q,
    a mixer, max-plus), pass that value to `td_lambda_return` instead. `next_mask` may be empty on
    padding and after a termination, where no value is read.
    """
    _check_flags(reward, terminated, truncated, valid)
    if next_q.shape[:-1] != reward.shape or next_mask.shape != next_q.shape:
        raise ValueError(
            f"next_q {list(next_q.shape)} and next_mask {list(next_mask.shape)} must both be "
            f"reward {list(reward.shape)} with one more axis for the actions."
        )
    unread = terminated if valid is None else terminated | ~valid
    best = masked_argmax(next_q, next_mask.masked_fill(_align(unread, next_mask), True))
    next_value = next_q.gather(-1, best.unsqueeze(-1)).squeeze(-1)
    return td_lambda_return(reward, next_value, terminated, truncated, gamma=gamma, lam=lam, valid=valid)


@torch.no_grad()
def n_step_return(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    n: int,
    valid: Tensor | None = None,
) -> Tensor:
    """Return r_t + ... + gamma^(n-1) * r_{t+n-1} + gamma^n * V_{t+n}, cut short at an episode's end."""
    if n < 1:
        raise ValueError(f"n={n} must be at least 1, which gives the one-step target.")
    bootstrap, continues, valid = _prepare(reward, next_value, terminated, truncated, valid)
    returns = reward + gamma * bootstrap
    for _ in range(min(n, len(reward)) - 1):
        returns = reward + gamma * torch.where(continues, returns.roll(-1, 0), bootstrap)
    return returns.masked_fill(~valid, 0.0)


@torch.no_grad()
def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    lam: float,
    valid: Tensor | None = None,
) -> Tensor:
    """Return generalised advantages A_t = delta_t + gamma * lam * A_{t+1} as [T, B, ...].

    Here delta_t = r_t + gamma * V_{t+1} - V_t, and `value` [T, B, ...] is V_t.
    """
    if value.shape != reward.shape:
        raise ValueError(f"value {list(value.shape)} must match reward {list(reward.shape)}.")
    bootstrap, continues, valid = _prepare(reward, next_value, terminated, truncated, valid)
    deltas = reward + gamma * bootstrap - value
    return _accumulate(deltas, gamma * lam * continues.to(deltas.dtype), valid)
