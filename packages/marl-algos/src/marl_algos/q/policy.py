"""Epsilon-greedy acting on a team value."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from marl_algos.acting import FramePolicy
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Arrays, Decision, Memory, Task
from marl_algos.q.values import Rows
from marl_nets import RunningNorm
from marl_ops import epsilon_greedy, linear_schedule

if TYPE_CHECKING:
    from marl_algos.q.algorithms import QLearning


class QPolicy(FramePolicy):
    """Inputs, an encoder and a team value. It also holds what only training reads, so that is saved too."""

    algorithm: "QLearning"

    def __init__(self, algorithm: "QLearning", task: Task) -> None:
        super().__init__(algorithm, task)
        self.inputs = AgentInputs(task, last_action=algorithm.last_action, normalise=algorithm.normalise_obs)
        self.encoder = algorithm._build_encoder(self.inputs.size, task.n_agents)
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
        rows, hidden = self._read(frame, memory), None if memory is None else memory["hidden"]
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
