"""A step of torch.optim that is clipped, refuses non-finite numbers, and can be saved without a pickle."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from marl_algos.core.released import moments_by_name
from marl_algos.core.schedules import Schedule


class NonFiniteGradient(FloatingPointError):
    """The loss was finite, but its gradient was not."""


@dataclass(frozen=True, kw_only=True)
class Descent:
    """How a learner follows its gradient. A `weight_decay` of None is torch's default for the `kind`."""

    kind: str = "adam"
    lr: Schedule
    max_grad_norm: float | None = None
    max_grad_value: float | None = None
    weight_decay: float | None = None
    adam_eps: float = 1e-8

    def torch_optimiser(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        common: dict[str, Any] = {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        if self.kind == "rmsprop":
            return torch.optim.RMSprop(parameters, alpha=0.99, eps=1e-5, foreach=True, **common)
        if self.kind == "radam":
            return torch.optim.RAdam(parameters, eps=self.adam_eps, foreach=True, **common)
        adam = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[self.kind]
        return adam(parameters, eps=self.adam_eps, fused=True, **common)


class Optimiser:
    """Trains those parameters of `module` that a loss reaches.

    Attributes:
        add_up: Sums a tensor in place over the processes whose gradients are to be averaged.
    """

    def __init__(self, module: nn.Module, descent: Descent) -> None:
        self._named = dict(module.named_parameters())
        self._parameters = list(self._named.values())
        self._descent, self._optimiser = descent, descent.torch_optimiser(self._parameters)
        self.add_up: Callable[[Tensor], object] | None = None
        self.schedule(0)

    def schedule(self, progress: int) -> None:
        """Set the learning rate for this point of its schedule."""
        self._optimiser.param_groups[0]["lr"] = self._descent.lr(progress)

    def step(self, loss: Tensor) -> float:
        """Descend on `loss` and return the gradient's norm before clipping.

        If the loss or that norm is not finite, raise `FloatingPointError` and change nothing.
        """
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        if self.add_up is not None:
            loss, _ = average_gradients(self._parameters, loss, self.add_up)
        return self._descend(loss)

    def steps_of_others(self) -> Iterator[None]:
        """Take each step that only other processes still have data for, and yield after it."""
        while self.add_up is not None:
            loss, senders = average_gradients(self._parameters, None, self.add_up)
            if not senders:
                return
            with contextlib.suppress(NonFiniteGradient):  # The senders skip that step too.
                self._descend(loss)
            yield

    @torch.no_grad()
    def _descend(self, loss: Tensor) -> float:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        total = nn.utils.get_total_norm(gradients, foreach=True)
        norm = total.item()
        if not math.isfinite(norm + loss.item()):
            kind = NonFiniteGradient if loss.isfinite() else FloatingPointError
            raise kind(f"The loss is {loss.item()} and its gradient's norm is {norm}")
        if (most := self._descent.max_grad_norm) and norm > most:
            nn.utils.clip_grads_with_norm_(self._parameters, most, total, foreach=True)
        if (most := self._descent.max_grad_value) and norm > most:  # No element can exceed the norm.
            nn.utils.clip_grad_value_(self._parameters, most, foreach=True)
        self._optimiser.step()
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Return the moments, by parameter name. Rates and flags come from the settings."""
        state = self._optimiser.state
        return {name: state[parameter] for name, parameter in self._named.items() if parameter in state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        places = {name: place for place, name in enumerate(self._named)}
        moments = {
            places[name]: {key: values.clone() for key, values in saved.items()}
            for name, saved in moments_by_name(state, list(self._named)).items()
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})


def average_gradients(
    parameters: list[nn.Parameter], loss: Tensor | None, add_up: Callable[[Tensor], object]
) -> tuple[Tensor, int]:
    """Average the gradients over the processes that have a loss. Return its mean, and their count."""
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
        parameter.grad = torch.empty_like(parameter).copy_(mean.view_as(parameter)) if is_reached else None
    return message[1] / max(senders, 1), senders
