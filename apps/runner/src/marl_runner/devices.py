"""Where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from marl_runner.errors import UsageError


def check_device(name: str) -> None:
    """Refuse a device that this machine cannot compute on. There is no silent fallback."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"device={name!r} is not a device. Use cpu, cuda or cuda:1.") from None
    if device.type == "cpu":
        return
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if (device.index or 0) >= count:
        raise UsageError(
            f"device={name!r} is not available: torch sees {count} of its kind. Use --device cpu."
        )


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let torch use `count` threads inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
