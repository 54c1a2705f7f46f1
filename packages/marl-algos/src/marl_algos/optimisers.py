"""A gradient step that is clipped, refuses non-finite numbers, and can be saved without a pickle."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

OPTIMISERS: dict[str, Callable[[list[nn.Parameter], float, float], torch.optim.Optimizer]] = {
    "adam": lambda parameters, lr, eps: torch.optim.Adam(parameters, lr, eps=eps, fused=True),
    "rmsprop": lambda parameters, lr, _: torch.optim.RMSprop(
        parameters, lr, alpha=0.99, eps=1e-5, foreach=True
    ),
}


class NonFiniteGradient(FloatingPointError):
    """The loss was finite, but its gradient was not."""


class Optimiser:
    def __init__(
        self,
        module: nn.Module,
        kind: str,
        lr: float,
        max_grad_norm: float | None,
        max_grad_value: float | None = None,
        *,
        adam_eps: float = 1e-8,
    ) -> None:
        self._parameters = list(module.parameters())
        self._inner = OPTIMISERS[kind](self._parameters, lr, adam_eps)
        self._max_grad_norm = max_grad_norm or math.inf
        self._max_grad_value = max_grad_value or math.inf
        self.add_up: Callable[[Tensor], object] | None = None
        """Sums a tensor in place over the processes whose gradients are to be averaged."""

    def set_lr(self, lr: float) -> None:
        self._inner.param_groups[0]["lr"] = lr

    def step(self, loss: Tensor) -> float:
        """Descend on `loss` and return the gradient's norm before clipping.

        If the loss or that norm is not finite, raise `FloatingPointError` and change nothing.
        """
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        return self._descend(loss if self.add_up is None else self._average(self.add_up, loss)[0])

    def follow_others(self) -> bool:
        """Take a step that only other processes have data for. Say whether there was one left."""
        if self.add_up is None:
            return False
        loss, senders = self._average(self.add_up, None)
        if senders:
            with contextlib.suppress(NonFiniteGradient):  # The sender skips that step too.
                self._descend(loss)
        return senders > 0

    def _average(self, add_up: Callable[[Tensor], object], loss: Tensor | None) -> tuple[Tensor, int]:
        """Average the gradients over the processes that have a loss. Return its mean, and their count."""
        parameters = self._parameters
        grads = [None if loss is None else parameter.grad for parameter in parameters]
        # A parameter that no process reached must stay without a gradient, or its momentum would move it.
        head = [loss is not None, 0 if loss is None else loss.item(), *(grad is not None for grad in grads)]
        parts = [torch.zeros_like(p) if g is None else g for p, g in zip(parameters, grads, strict=True)]
        add_up(flat := torch.cat([parameters[0].new_tensor(head), *(part.flatten() for part in parts)]))
        senders, reached = int(flat[0]), flat[2 : len(head)].tolist()
        means = (flat[len(head) :] / max(senders, 1)).split([part.numel() for part in parts])
        for parameter, mean, is_reached in zip(parameters, means, reached, strict=True):
            parameter.grad = (
                torch.empty_like(parameter).copy_(mean.view_as(parameter)) if is_reached else None
            )
        return flat[1] / max(senders, 1), senders

    def _descend(self, loss: Tensor) -> float:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        if not math.isfinite(norm.item() + loss.item()):
            kind = NonFiniteGradient if loss.isfinite() else FloatingPointError
            raise kind(f"The loss is {loss.item()} and its gradient's norm is {norm.item()}")
        if norm > self._max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, norm, foreach=True)
        if norm > self._max_grad_value:  # No element can exceed the norm.
            nn.utils.clip_grad_value_(self._parameters, self._max_grad_value, foreach=True)
        self._inner.step()
        return norm.item()

    def state_dict(self) -> dict[str, Any]:
        """Return the moments only. Rates and flags come from the settings, not from torch's version."""
        return {str(index): moments for index, moments in self._inner.state_dict()["state"].items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        moments = {int(index): {k: v.clone() for k, v in saved.items()} for index, saved in state.items()}
        self._inner.load_state_dict({**self._inner.state_dict(), "state": moments})


def generator_for(network: nn.Module) -> torch.Generator:
    """Return a learner's source of randomness. It is seeded by the first weights, and so by the run."""
    return torch.Generator().manual_seed(hash(next(network.parameters()).sum().item()) % 2**63)
