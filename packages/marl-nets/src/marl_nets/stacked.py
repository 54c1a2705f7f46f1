"""Run the copies of a network side by side, on tensors [C, rows, size] with the copies first.

In this layout each layer is one batched matrix product, however many copies there are.
"""

from typing import cast

import torch
from torch import Tensor, nn

from marl_nets.layers import MLP, Dense


def stacked_affine(layer: Dense) -> tuple[Tensor, Tensor]:
    """Return the layer's weight as [C, in, out] and its bias as [C, 1, out]."""
    weight, bias = layer.affine()
    return weight.view(layer.copies, *weight.shape[-2:]).mT, bias.view(layer.copies, 1, -1)


def run_stacked(mlp: MLP, inputs: Tensor) -> Tensor:
    """Map [C, rows, in] to [C, rows, out]."""
    for layer in mlp:
        if isinstance(layer, Dense) and layer.copies > 1:
            weight, bias = stacked_affine(layer)
            inputs = torch.baddbmm(bias, inputs, weight)
        else:
            inputs = layer(inputs)
    return inputs


def run_on_rows(mlps: nn.ModuleList, inputs: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Run network k only on the rows of `inputs` [C, rows, in] where `chosen[k]` [K, rows] is true.

    Returns:
        For the P true entries: their networks [P], their rows [P], and the outputs [C, P, out].
    """
    networks, rows = chosen.nonzero().unbind(1)
    parts = inputs.index_select(1, rows).split(chosen.sum(1).tolist(), 1)
    outputs = [run_stacked(cast(MLP, mlp), part) for mlp, part in zip(mlps, parts, strict=True)]
    return networks, rows, torch.cat(outputs, 1)


def run_on_all_rows(mlps: nn.ModuleList, inputs: Tensor, chosen: Tensor) -> Tensor:
    """Return the outputs of `run_on_rows` in place among zeros, as [C, K, rows, out].

    It does more arithmetic, but no shape depends on `chosen`, so it can be exported and never waits.
    """
    outputs = torch.stack([run_stacked(cast(MLP, mlp), inputs) for mlp in mlps], 1)
    return torch.where(chosen.unsqueeze(-1), outputs, 0.0)


def repeat_each(values: Tensor, count: int, axis: int) -> Tensor:
    """Return `values.repeat_interleave(count, axis)`, which is exported wrongly if `count` may vary."""
    shape = (*values.shape[: axis + 1], count, *values.shape[axis + 1 :])
    return values.unsqueeze(axis + 1).expand(shape).contiguous().flatten(axis, axis + 1)


def linear_maps(*shape: int) -> nn.Parameter:
    """Return matrices [..., in, out] without biases, initialised as torch's Linear is."""
    bound = shape[-2] ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class StackedNorm(nn.Module):
    """Layer normalisation of [C, rows, size], with a scale and a shift for each copy."""

    def __init__(self, size: int, copies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(copies, 1, size))
        self.bias = nn.Parameter(torch.zeros(copies, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addcmul(self.bias, nn.functional.layer_norm(inputs, inputs.shape[-1:]), self.weight)
