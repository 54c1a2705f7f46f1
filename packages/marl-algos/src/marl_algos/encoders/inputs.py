"""From a frame to the numbers that a network reads."""

import torch
from torch import Tensor, nn

from marl_algos.core.interfaces import Frames, Task
from marl_algos.encoders.actions import ActionVectors
from marl_nets import ImageEncoder, RunningNorm


class Inputs(nn.Module):
    """Maps frames to vectors [..., X, size]: one for each agent, or else one for the whole team."""

    size: int
    per_agent = True
    norm: RunningNorm | None

    def __init__(self, normalised_size: int | None = None) -> None:
        super().__init__()
        self.norm = None if normalised_size is None else RunningNorm(normalised_size)

    def observe(self, rows: Frames) -> None:
        """Add frames [N, ...] to the running statistics, if there are any. Learners call it."""

    def standardised(self, values: Tensor) -> Tensor:
        values = values.to(torch.get_default_dtype())
        return values if self.norm is None else self.norm(values)


class AgentInputs(Inputs):
    """Joins an agent's vector, the features of its images and its previous action into [..., A, size]."""

    def __init__(self, task: Task, *, last_action: bool = True, normalise: bool = False) -> None:
        (vector_size,) = task.obs_shapes["obs"]
        super().__init__(vector_size if normalise else None)
        self.image_names = [name for name in task.obs_shapes if name != "obs"]
        fronts = [ImageEncoder(task.obs_shapes[name]) for name in self.image_names]
        self.fronts = nn.ModuleList(fronts)
        self.actions = ActionVectors(task) if last_action else None
        self.size = vector_size + sum(front.output_size for front in fronts)
        self.size += self.actions.size if self.actions else 0

    def observe(self, rows: Frames) -> None:
        if self.norm is not None:
            self.norm.update(rows["obs"], rows["alive"])

    def forward(self, frames: Frames) -> Tensor:
        """Read the observations and "last_action", which is blank at an agent's first step."""
        images = [front(frames[name]) for name, front in zip(self.image_names, self.fronts, strict=True)]
        parts = [self.standardised(frames["obs"]), *images]
        if self.actions is not None:
            parts.append(self.actions.previous(frames))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


class TeamInputs(AgentInputs):
    """Every agent's inputs in one vector [..., 1, size]."""

    per_agent = False

    def __init__(self, task: Task, *, last_action: bool, normalise: bool) -> None:
        super().__init__(task, last_action=last_action, normalise=normalise)
        self.size *= task.n_agents

    def forward(self, frames: Frames) -> Tensor:
        return super().forward(frames).flatten(-2).unsqueeze(-2)


class FieldInputs(Inputs):
    """One field of the frame that is a vector for the whole team, as [..., 1, size]."""

    per_agent = False

    def __init__(self, name: str, size: int, *, normalise: bool = False) -> None:
        super().__init__(size if normalise else None)
        self.name, self.size = name, size

    def observe(self, rows: Frames) -> None:
        if self.norm is not None:
            self.norm.update(rows[self.name])

    def forward(self, frames: Frames) -> Tensor:
        return self.standardised(frames[self.name]).unsqueeze(-2)


def normalising_inputs(network: nn.Module) -> list[Inputs]:
    """Return the modules in `network` whose running statistics a learner must keep up."""
    return [module for module in network.modules() if isinstance(module, Inputs) and module.norm is not None]
