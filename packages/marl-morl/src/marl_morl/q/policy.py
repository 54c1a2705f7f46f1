"""One network that acts for any preference."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from marl_algos import Decision, Task
from marl_algos.interfaces import Arrays, Memory
from marl_algos.q.policy import QPolicy
from marl_algos.q.values import Rows
from marl_morl.interfaces import PreferencePolicy
from marl_morl.preferences import sample_preferences
from marl_morl.q.values import PreferenceValue

if TYPE_CHECKING:
    from marl_morl.q.algorithms import Conditioned


def draw_seed(generator: torch.Generator | None = None) -> int:
    device = None if generator is None else generator.device
    return int(torch.randint(2**62, (), generator=generator, device=device))


class ConditionedPolicy(QPolicy, PreferencePolicy):
    """Maximises w . Q(s, a, w). While exploring, it draws w at each episode's start unless it is given one.

    Attributes:
        seed: For its learner's preferences. It is drawn with the weights, so one seed determines both.
    """

    algorithm: "Conditioned"
    value: PreferenceValue

    def __init__(self, algorithm: "Conditioned", task: Task) -> None:
        super().__init__(algorithm, task)
        self.seed = draw_seed()
        if self.reward_norm is not None:
            self.reward_norm.clip = math.inf  # Clipping one objective would change the trade-off.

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
        if explore_at is None or frame.get("preference") is not None:
            preference = self._preference(frame)
        else:
            preference = self._episode_preference(rows["first"].all(-1), memory, generator)
        with self.noise(explore_at is not None, generator):
            actions, _ = self._choose(features, {**rows, "preferences": preference.unsqueeze(1)})
        actions = self._explore(actions.squeeze(1), rows, explore_at, generator)
        decision = self._decision(actions, rows, hidden)
        decision.memory["preference"] = preference.contiguous()
        return decision

    @torch.no_grad()
    def predict(self, frame: Arrays) -> Tensor:
        rows, features, _ = self._observe(frame, None)
        preferences = self._preference(frame).unsqueeze(1)
        actions, source = self._choose(features, {**rows, "preferences": preferences})
        value = self.value(features, actions, {**rows, "preferences": source}).squeeze(1)
        return value if self.reward_norm is None else value / self.reward_norm(value.new_ones(1))

    def _choose(self, features: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return the greedy actions [E, 1, A], and the preferences [E, 1, K] whose values chose them."""
        return self.value.greedy(features, rows), rows["preferences"]

    def _episode_preference(
        self, starting: Tensor, memory: Memory | None, generator: torch.Generator | None
    ) -> Tensor:
        if memory is not None and not starting.any():
            return memory["preference"]
        drawn = self._draw(len(starting), np.random.default_rng(draw_seed(generator)))
        return drawn if memory is None else torch.where(starting.unsqueeze(-1), drawn, memory["preference"])

    def _draw(self, count: int, rng: np.random.Generator) -> Tensor:
        """Return `count` preferences [count, K] to explore or learn with."""
        drawn = sample_preferences(count, self.task.n_objectives, rng, self.algorithm.sampling)
        return torch.as_tensor(drawn, dtype=torch.float32, device=self.device)
