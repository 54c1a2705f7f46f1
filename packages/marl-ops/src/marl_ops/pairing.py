"""The probability of a joint action when a team splits into pairs, each of which may delegate (MACKRL)."""

import torch
from torch import Tensor

from marl_ops.sampling import coupled_probs


def pair_log_prob(controller: Tensor, actions: Tensor, own: Tensor) -> Tensor:
    """Return log(pi(a, b) + pi(delegate) pi_i(a) pi_j(b)) as [...]. The leading axes broadcast.

    Args:
        controller: [..., C, 1 + U * U] finite log-probabilities: delegate, then (a, b) at 1 + a * U + b.
            With C = 2 each member holds a copy of its own, and samples it with the number that both share.
        actions: [..., 2], a and b.
        own: [..., 2] the log-probability of each under its member's own controller.
    """
    n_actions = round((controller.shape[-1] - 1) ** 0.5)
    if controller.shape[-2:] not in ((1, 1 + n_actions**2), (2, 1 + n_actions**2)):
        raise ValueError(f"controller is {list(controller.shape)}, but must be [..., 1 or 2, 1 + U * U].")
    lower, higher = actions.unsqueeze(-1).unbind(-2)
    if controller.shape[-2] == 1:
        together = controller[..., 0, :].take_along_dim(1 + lower * n_actions + higher, -1).squeeze(-1)
        return torch.logaddexp(together, controller[..., 0, 0] + own.sum(-1))
    # The chance that each member plays its action, given what it drew from its copy.
    joint = torch.arange(n_actions**2, device=actions.device)
    plays = torch.stack([joint // n_actions == lower, joint % n_actions == higher], -2)
    plays = torch.cat([own.exp().unsqueeze(-1), plays.expand(*own.shape, -1)], -1)
    drawn = coupled_probs(*controller.exp().unbind(-2))
    probs = (torch.einsum("...k,...kl->...l", plays[..., 0, :], drawn) * plays[..., 1, :]).sum(-1)
    return probs.clamp(min=1e-30).log()


def partition_log_prob(selector: Tensor, groups: Tensor, uses: Tensor) -> Tensor:
    """Return log sum_z pi(z) prod_{g in z} P_g as [...].

    Args:
        selector: [..., Z] log-probabilities of the partitions.
        groups: [..., G] finite log-probabilities of each pair's, and each lone agent's, part of the action.
        uses: [Z, G] bool, the groups that each partition is made of.
    """
    return (selector + groups @ uses.T.to(groups.dtype)).logsumexp(-1)
