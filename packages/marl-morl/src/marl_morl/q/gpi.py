"""GPI-LS (Alegre et al. 2023): train where generalised policy improvement promises the most."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_algos import Learner, Policy, Task
from marl_algos.q.values import Rows
from marl_morl.interfaces import Play, RoundLearner
from marl_morl.q.algorithms import InRounds, VectorLearning
from marl_morl.q.learner import VectorLearner
from marl_morl.q.policy import ConditionedPolicy
from marl_morl.support import LinearSupport

RUNNERS_UP = 4


@dataclass(frozen=True, kw_only=True)
class GPILS(VectorLearning, InRounds):
    """One network, trained in rounds on the corner weights of its returns, that acts by GPI."""

    name = "gpi-ls"

    preferences: int = 2
    """Preferences for each step of a batch: the round's own, and draws from the support."""

    def _build_policy(self, task: Task) -> Policy:
        return GPIPolicy(self, task)

    def _build_learner(self, policy: Any) -> Learner:
        return GPILearner(policy)


class GPIPolicy(ConditionedPolicy):
    """Maximises w . Q(s, a, v) over actions, and over v among w and the `support` [J, K]."""

    algorithm: GPILS
    support: Tensor

    def __init__(self, algorithm: GPILS, task: Task) -> None:
        super().__init__(algorithm, task)
        self.register_buffer("support", torch.eye(task.n_objectives))

    def _choose(self, features: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        searched = torch.cat([self.support.expand(features.shape[0], -1, -1), rows["preferences"]], 1)
        return self.value.envelope(features, rows, searched)

    def _draw(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.support[rng.integers(len(self.support), size=count)]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        count = len(state.get(f"{prefix}support", self.support))
        self.support = self.support.new_zeros(count, self.task.n_objectives)
        super()._load_from_state_dict(state, prefix, *args)


class GPILearner(VectorLearner, RoundLearner):
    """Half of each update is at the round's own preference, which comes first in the policy's support."""

    policy: GPIPolicy

    def __init__(self, policy: GPIPolicy) -> None:
        super().__init__(policy)
        settings = policy.algorithm
        self.round_steps = settings.round_steps
        self.found = LinearSupport(
            policy.task.n_objectives, max_corners=settings.max_corners, seed=policy.seed
        )

    def end_round(self, play: Play) -> None:
        trained = self.policy.support.cpu().double().numpy()
        for weight, value in zip(trained, play(self.policy, trained), strict=True):
            self.found.add(weight, value)

        self._set_support(self.found.weights)
        corners = self._rng.permutation(self.found.corners())  # The shuffle breaks ties.
        reachable = corners @ play(self.policy, corners).T
        gains = reachable.max(1) - (corners @ self.found.returns.T).max(1)
        best = np.argsort(-gains.round(6), kind="stable")[: 1 + RUNNERS_UP]
        self._set_support(np.concatenate([corners[best], self.found.weights]))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "found": self.found.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.found.load_state_dict(state["found"])

    def _set_support(self, weights: np.ndarray) -> None:
        _, distinct = np.unique(weights.round(6), axis=0, return_index=True)
        self.policy.support = self.policy.support.new_tensor(weights[np.sort(distinct)])

    def _draw(self, n_sequences: int) -> Tensor:
        count = self.policy.algorithm.preferences
        drawn = self.policy._draw(n_sequences * count, self._rng)
        drawn[::2] = self.policy.support[0]
        return drawn.view(n_sequences, count, -1)
