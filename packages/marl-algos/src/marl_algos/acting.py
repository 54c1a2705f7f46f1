"""Reading a frame, which every policy of this package does in the same way."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_algos.inputs import NO_ACTION, usable_mask
from marl_algos.interfaces import Algorithm, Arrays, Memory, Policy, Task, as_tensors


class FramePolicy(Policy):
    """A policy whose memory holds the agents' "last_action"."""

    def __init__(self, algorithm: Algorithm, task: Task) -> None:
        super().__init__(algorithm, task)
        self.frame_fields = (*task.obs_shapes, "action_mask", "alive", "first", *algorithm.needs.to_act)

    def check_shapes(self, rows: Mapping[str, Tensor]) -> None:
        """Refuse frames [N, ...] of another task."""
        task = self.task
        own = {**task.obs_shapes, "action_mask": (task.n_actions,), "alive": (), "first": ()}
        shapes = {name: (task.n_agents, *shape) for name, shape in own.items()} | dict(task.extra_shapes)
        for name in self.frame_fields:
            if rows[name].shape[1:] != shapes[name]:
                raise ValueError(
                    f"{name!r} is {list(rows[name].shape)}, but this policy was built for "
                    f"[environments, {', '.join(map(str, shapes[name]))}]."
                )

    def _read(self, frame: Arrays, memory: Memory | None) -> dict[str, Tensor]:
        """Return what the policy may see of `frame` as checked tensors, with "last_action" added."""
        rows = as_tensors(frame, self.frame_fields, self.device)
        self.check_shapes(rows)
        rows["action_mask"] = usable_mask(rows["action_mask"], rows["alive"])
        if memory is None:
            rows["last_action"] = torch.full_like(rows["first"], NO_ACTION, dtype=torch.int16)
        else:
            rows["last_action"] = memory["last_action"].masked_fill(rows["first"], NO_ACTION)
        return rows
