"""From a frame to what each agent reads and may do."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from marl_algos.interfaces import Arrays, Task
from marl_nets import ImageEncoder, RunningNorm

NO_ACTION = -1


def as_tensors(arrays: Arrays, names: Iterable[str], device: torch.device) -> dict[str, Tensor]:
    """Return the named arrays as tensors on `device`, sharing memory where that is possible."""
    try:
        return {name: torch.as_tensor(arrays[name], device=device) for name in names}
    except KeyError as error:
        raise ValueError(f"The field {error} is missing; there are only {sorted(arrays)}.") from None


def one_step(rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Map frames [N, ...] to sequences of one step [1, N, ...], which is how an encoder takes them."""
    return {name: values.unsqueeze(0) for name, values in rows.items()}


def usable_mask(mask: Tensor, must_act: Tensor) -> Tensor:
    """Return `mask` [N, A, U] with action 0 as the no-op of agents that have no action and need none."""
    stuck = ~mask.any(-1)
    if torch.compiler.is_exporting():
        return mask | (stuck.unsqueeze(-1) & (torch.arange(mask.shape[-1], device=mask.device) == 0))
    if not stuck.any():
        return mask
    if (stuck & must_act).any():
        row, agent = (stuck & must_act).nonzero()[0].tolist()
        raise ValueError(
            f"Agent {agent} in row {row} must act, but its action_mask has no legal action. "
            "Keep a no-op legal."
        )
    mask = mask.clone()
    mask[..., 0] |= stuck
    return mask


class AgentInputs(nn.Module):
    """Joins an agent's vector, the features of its images and its previous action into [..., A, size]."""

    action_numbers: Tensor

    def __init__(self, task: Task, *, last_action: bool, normalise: bool) -> None:
        super().__init__()
        (vector_size,) = task.obs_shapes["obs"]
        self.norm = RunningNorm(vector_size) if normalise else None
        self.image_names = [name for name in task.obs_shapes if name != "obs"]
        fronts = [ImageEncoder(task.obs_shapes[name]) for name in self.image_names]
        self.fronts = nn.ModuleList(fronts)
        self.register_buffer(
            "action_numbers", torch.arange(task.n_actions if last_action else 0), persistent=False
        )
        self.size = vector_size + sum(front.output_size for front in fronts) + len(self.action_numbers)

    def observe(self, rows: Mapping[str, Tensor]) -> None:
        """Add frames [N, ...] to the running statistics, if there are any."""
        if self.norm is not None:
            self.norm.update(rows["obs"][rows["alive"]])

    def forward(self, frame: Mapping[str, Tensor]) -> Tensor:
        """Read the observations and "last_action" [..., A], which is `NO_ACTION` at an agent's first step."""
        dtype = torch.get_default_dtype()
        vector = frame["obs"].to(dtype)
        images = [front(frame[name]) for name, front in zip(self.image_names, self.fronts, strict=True)]
        parts = [vector if self.norm is None else self.norm(vector), *images]
        if len(self.action_numbers):
            parts.append((frame["last_action"].unsqueeze(-1) == self.action_numbers).to(dtype))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]
