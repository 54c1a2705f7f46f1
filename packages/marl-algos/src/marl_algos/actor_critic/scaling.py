"""Running scales for rewards and values, so that one learning rate suits many tasks."""

import torch
from torch import Tensor

from marl_algos.batches import StepRows
from marl_nets import RunningNorm

LEAST_VALUE_SCALE = 0.01


def standardised(values: Tensor, norm: RunningNorm | None) -> Tensor:
    """Map values in the units of the reward to a critic's outputs."""
    return values if norm is None else (values - norm.mean) / _spread(norm)


def restored(outputs: Tensor, norm: RunningNorm | None) -> Tensor:
    """Undo `standardised`."""
    return outputs if norm is None else outputs * _spread(norm) + norm.mean


def _spread(norm: RunningNorm) -> Tensor:
    return norm.variance.sqrt().clamp(min=LEAST_VALUE_SCALE)


def scale_rewards(
    rows: StepRows, reward: Tensor, norm: RunningNorm, running: Tensor | None, gamma: float
) -> tuple[Tensor, Tensor]:
    """Divide `reward` [N, 1] by the spread of g = gamma g + r, which restarts with each episode.

    `running` [B] is each environment's g after the previous rollout. The new one is returned too.
    """
    rewards, ended = rows.spread(reward.squeeze(-1)), rows.steps["terminated"] | rows.steps["truncated"]
    if running is None or running.shape != rewards.shape[1:]:
        running = torch.zeros_like(rewards[0])
    totals = []
    for now, is_real, is_last in zip(rewards, rows.valid, ended, strict=True):
        totals.append(gamma * running + now)
        running = totals[-1].masked_fill(is_last, 0.0).where(is_real, running)
    norm.update(rows.select(torch.stack(totals)).unsqueeze(-1))
    return (reward * (norm.variance + 1e-8).rsqrt()).clamp(-norm.clip, norm.clip), running
