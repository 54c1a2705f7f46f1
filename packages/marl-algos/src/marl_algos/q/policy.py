"""Epsilon-greedy acting on a team value."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from marl_algos.inputs import NO_ACTION, AgentInputs, usable_mask
from marl_algos.interfaces import Arrays, Decision, Memory, Policy, Task, as_tensors
from marl_algos.q.values import Rows
from marl_nets import Encoder, RunningNorm
from marl_ops import epsilon_greedy, linear_schedule

if TYPE_CHECKING:
    from marl_algos.q.algorithms import QLearning


class QPolicy(Policy):
    """Inputs, an encoder and a team value. It also holds what only training reads, so that is saved too."""

    algorithm: "QLearning"

    def __init__(self, algorithm: "QLearning", task: Task) -> None:
        super().__init__(algorithm, task)
        self.frame_fields = (*task.obs_shapes, "action_mask", "alive", "first")
        self.inputs = AgentInputs(task, last_action=algorithm.last_action, normalise=algorithm.normalise_obs)
        self.encoder = Encoder(
            self.inputs.size,
            task.n_agents,
            kind=algorithm.encoder,
            hidden=algorithm.hidden,
            shared=algorithm.sharing == "all",
            agent_id=algorithm.agent_id,
            activation=algorithm.activation,
            norm=algorithm.norm,
            init=algorithm.init,
        )
        self.value = algorithm._build_value(task, self.encoder.output_size)
        normalise_state = algorithm.normalise_obs and "state" in algorithm.needs.fields
        self.state_norm = RunningNorm(task.state_size) if normalise_state else None
        self.reward_norm = RunningNorm(1, centre=False) if algorithm.normalise_reward else None

    @property
    def is_memoryless(self) -> bool:
        return not (self.encoder.memory_size or self.algorithm.last_action)

    def epsilon(self, step: int) -> float:
        settings = self.algorithm
        return linear_schedule(
            step, start=settings.epsilon_start, end=settings.epsilon_end, duration=settings.epsilon_steps
        )

    def features(
        self, frames: Rows, memory: Tensor | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Encode frames [T, B, ...] into features [T, B, A, H], and return the encoder's memory too."""
        return self.encoder(self.inputs(frames), frames["first"], memory, lengths)

    @torch.no_grad()
    def act(
        self,
        frame: Arrays,
        memory: Memory | None = None,
        *,
        explore_at: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Decision:
        rows, features, hidden = self._observe(frame, memory)
        return self._decide(self.value.greedy(features, rows), rows, hidden, explore_at, generator)

    def _observe(self, frame: Arrays, memory: Memory | None) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the frame as tensors, its features [E, A, H], and the encoder's next memory."""
        rows = as_tensors(frame, self.frame_fields, self.device)
        self.check_shapes(rows)
        rows["action_mask"] = usable_mask(rows["action_mask"], rows["alive"])
        if memory is None:
            last_action, hidden = torch.full_like(rows["first"], NO_ACTION, dtype=torch.int16), None
        else:
            last_action = memory["last_action"].masked_fill(rows["first"], NO_ACTION)
            hidden = memory["hidden"]
        rows["last_action"] = last_action
        features, hidden = self.features({name: values.unsqueeze(0) for name, values in rows.items()}, hidden)
        return rows, features[0], hidden

    def _decide(
        self,
        actions: Tensor,
        rows: Rows,
        hidden: Tensor,
        explore_at: int | None,
        generator: torch.Generator | None,
    ) -> Decision:
        """Add exploration to the greedy `actions`."""
        if explore_at is not None:
            actions = epsilon_greedy(
                actions, rows["action_mask"], self.epsilon(explore_at), generator=generator
            )
        memory = {"hidden": hidden, "last_action": actions.to(torch.int16)}
        return Decision(actions, memory, {"last_action": rows["last_action"]})

    def check_shapes(self, rows: Rows) -> None:
        """Refuse frames [N, ...] of another task."""
        flags = {"action_mask": (self.task.n_actions,), "alive": (), "first": ()}
        for name, shape in {**self.task.obs_shapes, **flags}.items():
            if rows[name].shape[1:] != (self.task.n_agents, *shape):
                raise ValueError(
                    f"{name!r} is {list(rows[name].shape)}, but this policy was built for "
                    f"[environments, {', '.join(map(str, (self.task.n_agents, *shape)))}]."
                )
