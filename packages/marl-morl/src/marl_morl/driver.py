"""Train inside a dialogue system that owns the loop, such as PyDial."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike

from marl_algos import Learner
from marl_morl.policies import ConditionedPolicy
from marl_morl.preferences import check_preference

Fields = dict[str, np.ndarray]


class Turn(NamedTuple):
    frame: Fields
    step: Fields


class Store(Protocol):
    """A `TransitionReplay` of marl-buffers fits, and so does a `PrioritisedReplay` around one."""

    @property
    def num_envs(self) -> int: ...
    def add(
        self, frame: Fields, step: Fields, next_frame: Fields, done: np.ndarray, *, envs: np.ndarray
    ) -> None: ...
    def cut_episodes(self) -> None: ...
    def can_sample(self, batch_size: int) -> bool: ...
    def sample(self, batch_size: int, rng: np.random.Generator) -> Fields: ...


def legal_from_additive(mask: ArrayLike) -> np.ndarray:
    """Turn a mask that is added to values, with 0 for legal and a negative number for illegal, into flags."""
    values = np.asarray(mask)
    if values.dtype.kind not in "iuf" or not (values <= 0).all():
        raise ValueError(
            f"An additive mask holds 0 for legal and negative numbers for illegal, not {mask!r}."
        )
    return values == 0


class DialogueDriver:
    """Turns a host's calls, `begin`, then `act` and `record` on each turn, then `finalize`, into learning.

    Use one driver for each concurrent dialogue, each with its own `seed`. They may share the policy,
    learner and replay, with each other and with a collector, but must be called from one thread.

    Args:
        policy: Of a lone agent with the "mlp" encoder and a preference as input, such as `Envelope`'s.
        learner, replay: Needed only for training. Build the replay from `example(policy)`.
        batch_size, updates: The size and number of the updates after each training dialogue.
        warmup: Turns to be stored, with random actions, before the first update.
        seed: Of exploration, preferences and sampling.

    Attributes:
        preference: [K] that of the current or last dialogue.
        turns: Its finished turns, in training or not. Each has the "preference" [K], "obs" [D], "action",
            "reward" [K], "terminated" and "truncated", as plain values. `begin` starts a new list.
    """

    def __init__(
        self,
        policy: ConditionedPolicy,
        learner: Learner | None = None,
        replay: Store | None = None,
        *,
        batch_size: int = 64,
        updates: int = 1,
        warmup: int = 0,
        seed: int = 0,
    ) -> None:
        fits = isinstance(policy, ConditionedPolicy) and policy.algorithm.needs.data == "transitions"
        if not fits or policy.task.n_agents != 1:
            raise ValueError(
                "A driver needs a lone agent that takes a preference as input and learns from single steps. "
                "Use Envelope or Scalarised, with encoder='mlp' and lam=0."
            )
        if batch_size < 1 or updates < 0:
            raise ValueError(f"batch_size={batch_size} must be at least 1, and updates={updates} at least 0.")
        self._policy, self._learner, self._replay = policy, learner, replay
        self._batch_size, self._updates, self._warmup = batch_size, updates, warmup
        self._rng, self._generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        self.preference = policy.default_preference
        self.turns: list[dict[str, Any]] = []
        self._training = False
        self._return: np.ndarray | None = None
        """[K] the rewards so far, or None outside a dialogue."""
        self._pending: Turn | None = None
        """The last turn, which cannot be stored until its reward and the next frame are known."""
        self._memory: dict[str, torch.Tensor] | None = None
        self._stored = 0

    @staticmethod
    def example(policy: ConditionedPolicy) -> tuple[Fields, Fields]:
        """Return the frame and the step to build a replay with: `TransitionReplay(capacity, *example)`."""
        task = policy.task
        frame = _frame(np.zeros(task.obs_shapes["obs"]), np.ones(task.n_actions, bool), first=True)
        return frame, _step(np.zeros((1, 1), np.int16), task.n_objectives)

    def begin(self, preference: ArrayLike | None = None, training: bool = True) -> None:
        """Start a dialogue, and discard anything pending. Without a `preference`, one is drawn."""
        if training and (self._learner is None or self._replay is None):
            raise ValueError("Training needs a learner and a replay. Pass them, or use training=False.")
        if preference is None:
            preference = self._policy.draw_preferences(1, self._rng)[0].cpu()
        n_objectives = self._policy.task.n_objectives
        checked = check_preference(preference, n_objectives)
        if checked.ndim != 1:
            raise ValueError(f"preference is {list(checked.shape)}. Pass one list of {n_objectives} weights.")
        self.preference, self.turns = checked, []
        self._training, self._return = training, np.zeros(n_objectives)
        self._pending = self._memory = None

    def act(self, features: ArrayLike, mask: ArrayLike) -> int:
        """Store the pending turn, and choose an action that is True in `mask`."""
        self._total("act")
        frame = self._read(features, mask)
        steps = self._learner.env_steps if self._training and self._learner else None
        seen = {**frame, "preference": self.preference}
        decision = self._policy.act(seen, self._memory, explore_at=steps, generator=self._generator)
        action = int(decision.actions.item())
        if steps is not None and steps < self._warmup:
            action = int(self._rng.choice(np.flatnonzero(frame["action_mask"])))
        self._store(frame)
        last_action = decision.stored["last_action"].cpu().numpy()
        self._memory, self._pending = decision.memory, Turn(frame, _step(last_action, len(self.preference)))
        self._take(action)
        return action

    def record(self, reward: ArrayLike, *, action: int | None = None) -> None:
        """Add `reward` [K] to the pending turn. If the host overrode the choice, give the real `action`."""
        total, vector = self._total("record"), np.asarray(reward, np.float64)
        if vector.shape != total.shape or not np.isfinite(vector).all():
            raise ValueError(f"reward={reward!r} must be {len(total)} finite numbers, one per objective.")
        if action is not None:
            self._take(action)
        total += vector
        if self._pending is not None:
            self._pending.step["reward"] += vector

    def finalize(
        self,
        reward: ArrayLike,
        truncated: bool = False,
        features: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> np.ndarray:
        """Add the last `reward`, end the dialogue, and learn. Return the sum [K] of all its rewards.

        A dialogue that was `truncated`, not finished, needs the `features` and `mask` that it stopped at.
        """
        total = self._total("finalize")
        if truncated and (features is None or mask is None):
            raise ValueError("A truncated dialogue bootstraps from where it stopped. Give features and mask.")
        last = None if features is None or mask is None else self._read(features, mask, last=True)
        self.record(reward)
        if self._pending is not None:
            self._pending.step["truncated" if truncated else "terminated"][:] = True
            self._store(last or {**self._pending.frame, "first": np.zeros((1, 1), bool)})
        self._return = self._pending = None
        if self._training and self._learner is not None and self._replay is not None:
            self._learn(self._learner, self._replay)
        return total

    def _total(self, call: str) -> np.ndarray:
        if self._return is None:
            raise RuntimeError(f"{call}() was called outside a dialogue. Call begin() first.")
        return self._return

    def _read(self, features: ArrayLike, mask: ArrayLike, *, last: bool = False) -> Fields:
        task, vector, legal = self._policy.task, np.asarray(features, np.float32), np.asarray(mask)
        if vector.shape != task.obs_shapes["obs"] or not np.isfinite(vector).all():
            found = "holds NaN or infinity" if not np.isfinite(vector).all() else f"is {list(vector.shape)}"
            raise ValueError(f"features {found}, but must be {task.obs_shapes['obs'][0]} finite numbers.")
        if legal.dtype != bool or legal.shape != (task.n_actions,):
            raise ValueError(
                f"mask is {legal.dtype} {list(legal.shape)}, but must be {task.n_actions} booleans, "
                "True where legal. Convert an additive mask with legal_from_additive."
            )
        if not (last or legal.any()):
            raise ValueError("mask allows no action. Keep one legal, such as saying goodbye.")
        return _frame(vector, legal, first=self._memory is None)

    def _take(self, action: int) -> None:
        """Make `action` the pending one, and the one that the policy remembers."""
        if self._pending is None or self._memory is None:
            raise RuntimeError("There is no pending action to replace. Call act() first.")
        if action not in range(self._policy.task.n_actions):
            raise ValueError(f"action={action!r} must be from 0 to {self._policy.task.n_actions - 1}.")
        self._pending.step["action"][:] = action
        self._memory["last_action"].fill_(action)

    def _store(self, next_frame: Fields) -> None:
        if self._pending is None:
            return
        frame, step = self._pending
        self.turns.append(
            {
                "preference": self.preference.tolist(),
                "obs": frame["obs"][0, 0].tolist(),
                "action": step["action"].item(),
                **{name: step[name][0].tolist() for name in ("reward", "terminated", "truncated")},
            }
        )
        if not self._training or self._replay is None or self._learner is None:
            return
        # Each turn is stored on its own, so that concurrent dialogues cannot run into each other.
        self._replay.cut_episodes()
        ring = np.array([self._stored % self._replay.num_envs])
        self._replay.add(*self._pending, next_frame, np.ones(1, bool), envs=ring)
        self._stored += 1
        self._learner.env_steps += 1

    def _learn(self, learner: Learner, replay: Any) -> None:
        if learner.env_steps < self._warmup or not replay.can_sample(self._batch_size):
            return
        for _ in range(self._updates):
            batch: Mapping[str, Any] = replay.sample(self._batch_size, self._rng)
            errors = learner.update(batch, priorities="index" in batch).priorities
            if errors is not None:
                replay.update_priorities(batch["index"], errors.cpu().numpy())


def _frame(features: np.ndarray, mask: np.ndarray, *, first: bool) -> Fields:
    flags = {"alive": np.ones((1, 1), bool), "first": np.full((1, 1), first)}
    return {"obs": features.astype(np.float32)[None, None], "action_mask": mask.copy()[None, None], **flags}


def _step(last_action: np.ndarray, n_objectives: int) -> Fields:
    return {
        "action": np.zeros((1, 1), np.int16),
        "last_action": last_action,
        "reward": np.zeros((1, n_objectives), np.float32),
        "terminated": np.zeros(1, bool),
        "truncated": np.zeros(1, bool),
    }
