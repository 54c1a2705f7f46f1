"""What multi-objective algorithms add to the interfaces of marl-algos. K is objectives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from marl_algos import Decision, Learner, Policy
from marl_morl.preferences import check_preference


class PreferencePolicy(Policy):
    """A policy that serves any trade-off: the one in its frame's "preference", [E, K] or [K].

    Without that field it acts greedily for `default_preference`, and explores with preferences of its own.
    """

    quotes_returns: ClassVar[bool] = False
    """Whether `predict` gives returns that were measured in play, and so at the discount of the front."""

    @property
    def default_preference(self) -> np.ndarray:
        """[K] the algorithm's `weights`, normalised; equal weights if it has none."""
        n_objectives = self.task.n_objectives
        return check_preference(self.algorithm.weights or np.ones(n_objectives), n_objectives)

    @abstractmethod
    def predict(self, frame: Mapping[str, Any]) -> Tensor | None:
        """Return the discounted return [E, K] that it expects from an episode's first frame.

        A policy that learns only the preference's utility returns that, as [E, 1]. One whose values read
        the state, which only training has, returns None.
        """

    def explored_preference(self, decision: Decision) -> Tensor | None:
        """Return the preferences [E, K] under which it has just made an exploring `decision`, if known."""
        return decision.memory.get("preference")

    def preference_in(self, frame: Mapping[str, Any]) -> Tensor:
        """Return the checked preference [E, K] of each row of `frame`."""
        given, n_rows = frame.get("preference"), np.shape(frame["alive"])[0]
        if given is None:
            given = self.default_preference
        elif torch.compiler.is_exporting():  # A traced graph cannot raise, so it only normalises.
            weights = given.double()
            return (weights / weights.sum(-1, keepdim=True)).float().expand(n_rows, -1)
        checked = check_preference(
            given.cpu() if isinstance(given, Tensor) else given, self.task.n_objectives
        )
        if checked.ndim == 2 and len(checked) != n_rows:
            raise ValueError(
                f"Got {len(checked)} preferences for {n_rows} environments. Give one, or one each."
            )
        return torch.as_tensor(checked, dtype=torch.float32, device=self.device).expand(n_rows, -1)


class PointPolicy(PreferencePolicy):
    """A policy that keeps a front of returns, and plays the one nearest to its frame's "target".

    That is [E, K] or [K]. Without it, the policy plays the point that is best for the preference.
    """

    @property
    @abstractmethod
    def points(self) -> np.ndarray:
        """[P, K] the returns that it can aim at, in ascending order."""

    @abstractmethod
    def nearest(self, target: ArrayLike) -> np.ndarray:
        """Return the one of the `points` [K] that it plays for a `target` [K]."""


Play = Callable[[Policy, np.ndarray], np.ndarray]
"""Plays a policy greedily at each of N preferences [N, K], and gives the mean discounted returns [N, K]."""


class RoundLearner(Learner, ABC):
    """A learner with an outer loop. Call `end_round` every `round_steps` environment steps."""

    round_steps: int
    converged: bool = False
    """Whether no further round is expected to help."""

    @abstractmethod
    def end_round(self, play: Play) -> None:
        """Score what this round has learned, and choose the next round's preferences."""
