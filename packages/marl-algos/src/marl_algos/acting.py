"""Reading a frame, which every policy of this package does in the same way."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_algos.inputs import NO_ACTION, as_tensors, usable_mask
from marl_algos.interfaces import Arrays, Memory, Policy, Sizes, Task
from marl_algos.settings import Neural


class FramePolicy(Policy):
    """A policy whose memory holds the agents' "last_action"."""

    algorithm: Neural

    def __init__(self, algorithm: Neural, task: Task) -> None:
        super().__init__(algorithm, task)
        needs = algorithm.needs
        observations = () if needs.any_team else task.obs_shapes
        self.frame_fields = (*observations, "action_mask", "alive", "first", *needs.to_act)

    def sizes_for(self, task: Task) -> Sizes:
        entities = getattr(task, "extra_shapes", {}).get("entity.alive", (0,))
        return self.algorithm._team_sizes(self.task, task.n_agents, entities[0])

    def allowed(self, mask: Tensor) -> Tensor:
        """Return those of the legal actions [..., U] that the agents may choose."""
        return self.algorithm._allowed(self.task, mask)

    def check_shapes(self, rows: Mapping[str, Tensor]) -> None:
        """Refuse frames [N, ...] of another task."""
        task = self.task
        if "entity.alive" in rows:
            task = self.algorithm._team_sizes(task, rows["alive"].shape[-1], rows["entity.alive"].shape[-1])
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
        rows["action_mask"] = self.allowed(usable_mask(rows["action_mask"], rows["alive"]))
        if memory is None:
            rows["last_action"] = torch.full_like(rows["first"], NO_ACTION, dtype=torch.int16)
        else:
            rows["last_action"] = memory["last_action"].masked_fill(rows["first"], NO_ACTION)
        return rows
