"""Acting on a team value."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from marl_algos.acting import FramePolicy
from marl_algos.inputs import one_step
from marl_algos.interfaces import Arrays, Decision, Memory, Task
from marl_algos.q.values import Rows
from marl_nets import RunningNorm, make_noisy, remove_noise, sample_noise
from marl_ops import epsilon_greedy, linear_schedule

if TYPE_CHECKING:
    from marl_algos.q.settings import QLearning, ValueLearning

Encode = Callable[[Rows, Tensor | None, Tensor | None], tuple[Tensor, Tensor]]
"""Like `ValuePolicy.features`."""


class ValuePolicy(FramePolicy):
    """Inputs, an encoder and a team value. It also holds what only training reads, so that is saved too."""

    algorithm: "ValueLearning"

    def __init__(self, algorithm: "ValueLearning", task: Task) -> None:
        super().__init__(algorithm, task)
        self.inputs, self.encoder = algorithm._build_front(self.task)
        self.value = algorithm._build_value(self.task, self.encoder.output_size)
        if algorithm._is_noisy:
            make_noisy(self.value)
        normalise_state = algorithm.normalise_obs and "state" in algorithm.needs.fields
        self.state_norm = RunningNorm(task.state_size) if normalise_state else None
        self.reward_norm = RunningNorm(1, centre=False) if algorithm.normalise_reward else None

    @property
    def is_memoryless(self) -> bool:
        return not (self.encoder.memory_size or self.algorithm.last_action)

    def features(
        self, frames: Rows, memory: Tensor | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Encode frames [T, B, ...] into features [T, B, A, ...], and return the encoder's memory too."""
        return self.encoder(self.inputs(frames), frames["first"], memory, lengths)

    @contextmanager
    def noise(self, wanted: bool, generator: torch.Generator | None) -> Iterator[None]:
        """Give any noisy layers fresh noise for a while. At all other times they have none."""
        if not (wanted and self.algorithm._is_noisy):
            yield
            return
        sample_noise(self.value, generator)
        try:
            yield
        finally:
            remove_noise(self.value)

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
        with self.noise(explore_at is not None, generator):
            actions = self.value.greedy(features, rows)
        return self._decision(self._explore(actions, rows, explore_at, generator), rows, hidden)

    def _observe(
        self, frame: Arrays, memory: Memory | None, encode: Encode | None = None
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Return the frame as tensors, its features [E, A, ...], and the encoder's next memory."""
        rows = self._read(frame, memory)
        hidden = None if memory is None else memory["hidden"]
        features, hidden = (encode or self.features)(one_step(rows), hidden, None)
        return rows, features[0], hidden

    def _explore(
        self, actions: Tensor, rows: Rows, explore_at: int | None, generator: torch.Generator | None
    ) -> Tensor:
        return actions

    def _decision(self, actions: Tensor, rows: Rows, hidden: Tensor) -> Decision:
        memory = {"hidden": hidden, "last_action": actions.to(torch.int16)}
        return Decision(actions, memory, {"last_action": rows["last_action"]})


class QPolicy(ValuePolicy):
    """It explores by epsilon-greedy choices, or else through noisy layers."""

    algorithm: "QLearning"

    def epsilon(self, step: int) -> float:
        settings = self.algorithm
        if settings.noisy:
            return 0.0
        return linear_schedule(
            step, start=settings.epsilon_start, end=settings.epsilon_end, duration=settings.epsilon_steps
        )

    def _explore(
        self, actions: Tensor, rows: Rows, explore_at: int | None, generator: torch.Generator | None
    ) -> Tensor:
        if explore_at is None:
            return actions
        return epsilon_greedy(actions, rows["action_mask"], self.epsilon(explore_at), generator=generator)
