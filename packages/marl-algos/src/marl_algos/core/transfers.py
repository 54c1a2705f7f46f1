"""Moving numbers between the host and the device that learns.

To read a number on an accelerator, the host must wait for all the work that is queued there. So a batch is
checked and indexed before it leaves the host, and all that a gradient step reports comes back together.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")


def to_device(values: Any, device: torch.device) -> Tensor:
    """Return an array or a tensor on `device`, sharing memory where that is possible.

    On the way to an accelerator, float64 becomes the type of the weights, as MPS cannot hold it.
    """
    if device.type == "cpu":
        return torch.as_tensor(values, device=device)
    tensor = torch.as_tensor(values)
    return tensor.to(device, torch.get_default_dtype() if tensor.dtype == torch.float64 else tensor.dtype)


def all_to_device(fields: Mapping[str, Any], device: torch.device) -> dict[str, Tensor]:
    return {name: to_device(values, device) for name, values in fields.items()}


def fetch(numbers: list[Any]) -> list[Any]:
    """Return `numbers` with their tensors on the CPU, at the cost of one wait however many there are."""
    away = {place: n for place, n in enumerate(numbers) if isinstance(n, Tensor) and not n.is_cpu}
    if not away:
        return numbers
    joined = torch.cat([tensor.detach().flatten() for tensor in away.values()]).cpu()
    parts = dict(zip(away, joined.split([tensor.numel() for tensor in away.values()]), strict=True))
    return [parts[place].view(n.shape) if place in away else n for place, n in enumerate(numbers)]


def as_floats(numbers: Mapping[str, Tensor | float]) -> dict[str, float]:
    return {name: n.item() if isinstance(n, Tensor) else n for name, n in numbers.items()}
