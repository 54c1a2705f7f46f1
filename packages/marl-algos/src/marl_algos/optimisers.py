"""A gradient step that is clipped, refuses non-finite numbers, and can be saved without a pickle."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "rmsprop": ("square_avg",)}


class NonFiniteGradient(FloatingPointError):
    """The loss was finite, but its gradient was not."""


class Optimiser:
    """Adam or RMSprop, by torch's functions: its classes import its compiler, which takes a second."""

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
        self._kind, self._lr, self._adam_eps = kind, lr, adam_eps
        self._state: dict[int, dict[str, Tensor]] = {}
        """By parameter, from its first gradient on."""
        self._max_grad_norm = max_grad_norm or math.inf
        self._max_grad_value = max_grad_value or math.inf
        self.add_up: Callable[[Tensor], object] | None = None
        """Sums a tensor in place over the processes whose gradients are to be averaged."""

    def set_lr(self, lr: float) -> None:
        self._lr = lr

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
        reached = [grad is not None for grad in grads]
        header = [loss is not None, 0 if loss is None else loss.item(), *reached]
        parts = [torch.zeros_like(p) if g is None else g for p, g in zip(parameters, grads, strict=True)]
        message = torch.cat([parameters[0].new_tensor(header), *(part.flatten() for part in parts)])
        add_up(message)
        senders, reached = int(message[0]), message[2 : len(header)].tolist()
        means = (message[len(header) :] / max(senders, 1)).split([part.numel() for part in parts])
        for parameter, mean, is_reached in zip(parameters, means, reached, strict=True):
            parameter.grad = (
                torch.empty_like(parameter).copy_(mean.view_as(parameter)) if is_reached else None
            )
        return message[1] / max(senders, 1), senders

    @torch.no_grad()
    def _descend(self, loss: Tensor) -> float:
        gradients = {index: p.grad for index, p in enumerate(self._parameters) if p.grad is not None}
        total = nn.utils.get_total_norm(gradients.values(), foreach=True)
        norm = total.item()
        if not math.isfinite(norm + loss.item()):
            kind = NonFiniteGradient if loss.isfinite() else FloatingPointError
            raise kind(f"The loss is {loss.item()} and its gradient's norm is {norm}")
        if norm > self._max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._max_grad_norm, total, foreach=True)
        if norm > self._max_grad_value:  # No element can exceed the norm.
            nn.utils.clip_grad_value_(self._parameters, self._max_grad_value, foreach=True)
        if gradients:
            self._apply(gradients)
        return norm

    def _apply(self, gradients: Mapping[int, Tensor]) -> None:
        names = MOMENTS[self._kind]
        for index in sorted(gradients.keys() - self._state.keys()):
            zeros = {name: torch.zeros_like(self._parameters[index]) for name in names}
            self._adopt(index, {"step": torch.zeros((), dtype=torch.float32), **zeros})
        steps, *moments = ([self._state[index][name] for index in gradients] for name in ("step", *names))
        tensors: Any = [self._parameters[index] for index in gradients], list(gradients.values()), *moments
        shared: Any = {"state_steps": steps, "lr": self._lr, "weight_decay": 0}
        if self._kind == "adam":
            shared |= {"max_exp_avg_sqs": [], "amsgrad": False, "maximize": False, "fused": True}
            adam(*tensors, **shared, beta1=0.9, beta2=0.999, eps=self._adam_eps)
        else:
            shared |= {"grad_avgs": [], "momentum_buffer_list": [], "momentum": 0, "centered": False}
            shared["foreach"] = True
            rmsprop(*tensors, **shared, alpha=0.99, eps=1e-5)

    def _adopt(self, index: int, state: Mapping[str, Tensor]) -> None:
        parameter = self._parameters[index]
        moments = {name: torch.empty_like(parameter).copy_(state[name]) for name in MOMENTS[self._kind]}
        step = state["step"].to(parameter.device if self._kind == "adam" else "cpu", copy=True)
        self._state[index] = {"step": step, **moments}

    def state_dict(self) -> dict[str, Any]:
        """Return the moments only. Rates and flags come from the settings."""
        return {str(index): state for index, state in self._state.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._state = {}
        for index, saved in state.items():
            self._adopt(int(index), saved)


def generator_for(network: nn.Module) -> torch.Generator:
    """Return a learner's source of randomness. It is seeded by the first weights, and so by the run."""
    return torch.Generator().manual_seed(hash(next(network.parameters()).sum().item()) % 2**63)
