"""What every algorithm offers. E is environments, A agents, U actions and K objectives.

A frame has "obs" [E, A, D], any byte images "obs.NAME" [E, A, C, H, W], "action_mask" [E, A, U], "alive"
and "first" [E, A], and for some learners "state" [E, S]. A batch has the frames as [T + 1, B, ...], and
"action" [T, B, A], "reward" [T, B, K], "terminated", "truncated" and "valid" [T, B] with whatever the
policy asked to have stored. If it has "importance" [B], that weights the loss. Values may be numpy arrays
or tensors. If the task has `action_parts`, an action has a further axis; see `marl_algos.core.actions`.
If it has `own_rewards`, a batch also has "agent_reward" [T, B, A, K], which is then what is learned.
"""

import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from marl_algos.classes import is_built_in
from marl_algos.core.actions import DISCRETE, ActionParts, action_kind, refusal_of_actions
from marl_algos.core.glimpse import Glimpse
from marl_algos.core.graphs import fields_on
from marl_algos.core.limits import TooLarge, built_within_limit, layer_widths
from marl_algos.core.own_code import left_unread, overrides, read_by_own_code
from marl_algos.core.randomness import seeded
from marl_algos.registry import IMPORTED, RESERVED
from marl_algos.settings import Settings, rules_of, setting

Arrays = Mapping[str, Any]
"""A frame or a batch as a caller gives it: numpy arrays or tensors, by field."""
Frames = Mapping[str, Tensor]
"""Frames as the networks read them: tensors with the same leading axes, by field."""
Memory = dict[str, Tensor]

MAX_TEAM = 1_000_000
USED_BY_A_RUN = ("make_policy", "make_learner", "needs", "run_defaults", "result_labels", "check_objectives")


class Task(Protocol):
    """The sizes that an algorithm must know. `marl_envs.EnvSpec` fits, as does any object with them.

    If a policy acts on further fields, the task also has `extra_shapes`, with the shape of one row of each.
    If an action is more than one choice, it has `action_parts`, as `marl_envs.ActionParts` describes.
    If each agent is to learn from a reward of its own, it has `own_rewards` set.
    """

    @property
    def n_agents(self) -> int: ...
    @property
    def n_actions(self) -> int: ...
    @property
    def n_objectives(self) -> int: ...
    @property
    def state_size(self) -> int: ...
    @property
    def obs_shapes(self) -> Mapping[str, tuple[int, ...]]: ...


@dataclass(frozen=True)
class Sizes:
    """A policy's own copy of its `Task`, which every `make_` method is given.

    `obs_shapes` has one agent's vector as "obs", and its images as "obs.NAME"; a lone one is "obs.image".
    `extra_shapes` has the further fields of a frame. `action_parts` is None if each action is one choice.
    """

    n_agents: int
    n_actions: int
    n_objectives: int
    state_size: int
    obs_shapes: Mapping[str, tuple[int, ...]]
    extra_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    action_parts: ActionParts | None = None
    own_rewards: bool = False

    @classmethod
    def of(cls, task: Task) -> "Sizes":
        """Copy the sizes as plain ints: Gymnasium's spaces give numpy ones, which JSON cannot hold."""
        obs_shapes, extra_shapes = (
            {name: tuple(map(int, shape)) for name, shape in shapes.items()}
            for shapes in (task.obs_shapes, getattr(task, "extra_shapes", {}))
        )
        return cls(
            n_agents=int(task.n_agents),
            n_actions=int(task.n_actions),
            n_objectives=int(task.n_objectives),
            state_size=int(task.state_size),
            obs_shapes=obs_shapes,
            extra_shapes=extra_shapes,
            action_parts=ActionParts.of(task),
            own_rewards=bool(getattr(task, "own_rewards", False)),
        )


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What an algorithm learns from, so that a trainer can supply it or refuse before it starts."""

    data: Literal["transitions", "sequences", "episodes", "rollouts", "fresh_episodes"]
    """Replayed steps, runs of steps or whole episodes; or the steps or episodes since the last update."""
    fields: tuple[str, ...] = ()
    """What it reads beyond observations, masks and flags, such as "state"."""
    to_act: tuple[str, ...] = ()
    """Those of the `fields` that its policy reads too, and so also needs after training."""
    optional: tuple[str, ...] = ()
    """Further fields that it learns from if the task has them."""
    true_state: bool = False
    """Whether the joined observations cannot stand in for "state"."""
    allows_nan: bool = False
    """Whether it deals with NaN in its inputs."""
    history: int = 0
    """The frames that must come before each replayed step."""
    any_team: bool = False
    """Whether it reads entities in place of observations, and so acts for a team of any size."""
    observations: bool = True
    """Whether it reads the agents' observations at all. It never does with `any_team`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "observations", self.observations and not self.any_team)

    @property
    def is_on_policy(self) -> bool:
        return self.data in ("rollouts", "fresh_episodes")

    def on(self, task: Task) -> "Needs":
        """Return what is needed of this `task`. If it observes graphs, they take the place of entities."""
        shapes = getattr(task, "extra_shapes", {})
        return replace(self, fields=fields_on(self.fields, shapes), to_act=fields_on(self.to_act, shapes))


class Decision(NamedTuple):
    """What a policy returns."""

    actions: Tensor
    """[E, A], or [E, A, P + R] if the task has `action_parts`."""
    memory: Memory
    """To pass to the next call."""
    stored: dict[str, Tensor]
    """[E, ...] values that the learner wants back in its batches."""


@dataclass(frozen=True)
class Update:
    """What a learner returns. Nothing in it holds an autograd graph."""

    metrics: dict[str, float]
    priorities: Tensor | None = None
    """[B] mean absolute errors on the CPU, if they were asked for."""
    details: dict[str, Tensor] = field(default_factory=dict)
    """For inspection; "prediction", "target" and for actor-critics "advantage", with a row per real step."""


class Policy(nn.Module, ABC):
    """Maps a frame and a memory to actions. It holds everything that is saved: see `save_policy`."""

    can_sample: ClassVar[bool] = True
    """Whether exploring plays this policy's own choices, and not, say, a teacher's."""
    _placed: Tensor

    def __init__(self, algorithm: "Algorithm", task: Task) -> None:
        super().__init__()
        self.algorithm = algorithm
        self.task = Sizes.of(task)
        self.notes: dict[str, Any] = {}
        # It moves with the weights, and is found without a walk through the modules at every step.
        self.register_buffer("_placed", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._placed.device

    @property
    def is_memoryless(self) -> bool:
        """Whether its greedy actions are sure to depend on the current frame alone."""
        return False

    def sizes_for(self, task: Task) -> Sizes:
        """Return the sizes that `task` must have for this policy to act in it; usually the policy's own."""
        return self.task

    def probabilities(self, frame: Arrays, memory: Memory | None = None) -> Tensor | None:
        """Return [E, A, U], the chance of each action in sampled play, or None if it cannot tell."""
        return None

    @abstractmethod
    def act(
        self,
        frame: Arrays,
        memory: Memory | None = None,
        *,
        explore_at: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Decision:
        """Choose a legal joint action in each environment.

        Args:
            frame: What the agents see. "first" clears an agent's memory, so `memory` can cross episodes.
            memory: From the previous `Decision`, or None at the start.
            explore_at: The environment steps trained so far, which place the exploration schedule.
                None acts greedily.
            generator: The source of exploration.
        """


class Learner(ABC):
    """Improves a policy in place, and owns its optimisers and target networks."""

    env_steps: int = 0
    """Environment steps collected so far. The training loop sets it, to place the learner's schedules."""

    @abstractmethod
    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        """Learn from one batch. A non-finite loss raises `FloatingPointError` and changes no weight."""

    def priorities(self, batch: Arrays) -> Tensor:
        """Return the errors [B] of the online network alone on `batch`, and learn nothing."""
        raise NotImplementedError(f"{type(self).__name__} cannot rate steps without learning from them.")

    def in_task_units(self, value: float) -> float | None:
        """Return the discounted return that its metric "value_mean" stands for, or None if there is none."""
        return None

    def share_gradients(self, add_up: Callable[[Tensor], object]) -> None:
        """From now on, descend on the mean gradient of several processes, which must update in step.

        `add_up` sums a tensor over them in place, as `torch.distributed.all_reduce` does.
        """
        raise NotImplementedError(f"{type(self).__name__} has no share_gradients.")

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return all state but the policy's, as nested tensors and plain values."""

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from `state`."""


@dataclass(frozen=True, kw_only=True)
class Algorithm(Settings, ABC):
    """A method's settings. A subclass that sets `name` can be found again by `load_policy`."""

    name: ClassVar[str]
    named: ClassVar[dict[str, type["Algorithm"]]] = IMPORTED
    multi_objective: ClassVar[bool] = False
    """Whether its policy serves any preference between objectives, as those of marl-morl do."""
    keeps_points: ClassVar[bool] = False
    """Whether that policy also keeps a front of returns, and plays any one of them that it is asked for."""
    action_kinds: ClassVar[tuple[str, ...]] = (DISCRETE,)
    """Those that it can play, of "discrete", "continuous", "factored" and "mixed"."""
    learns_apart: ClassVar[bool] = False
    """Whether each agent can learn alone: from a reward of its own, or on a turn of its own."""
    plays_mixed: ClassVar[bool] = False
    """Whether chance is part of its solution, so that its policies are scored and played by sampling."""
    presets_from: ClassVar[str | None] = None
    """The built-in method whose tuned presets a user's subclass gets, if no class above it has a name."""
    untuned_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings that are better than the class's own, for a new run that no preset covers."""
    always_chosen: ClassVar[tuple[str, ...]] = ()
    """Its settings for which `defaults_for` is asked even with a preset, as no one value suits every task."""
    defining_settings: ClassVar[tuple[str, ...]] = ()
    """Those that set it apart from its relatives, which a preset of theirs must not pass on to it."""
    unused_settings: ClassVar[tuple[str, ...]] = ()
    """Inherited settings that mean nothing to it."""

    gamma: float = setting(0.99, 0, 1, binds_weights=True)
    """Discount per environment step."""
    weights: tuple[float, ...] | None = None
    """One per objective; the learner maximises the weighted sum. A vector reward needs them."""

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        if is_built_in(cls):
            IMPORTED.setdefault(cls.name, cls)
        elif cls.name not in RESERVED:
            IMPORTED[cls.name] = cls

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is not None:
            usable = all(0 <= weight < math.inf for weight in self.weights) and sum(self.weights) > 0
            if not usable:
                raise ValueError(
                    f"weights={list(self.weights)} must be finite, not negative and not all zero."
                )

    @property
    @abstractmethod
    def needs(self) -> Needs:
        """What its learner's batches must hold."""

    @property
    def run_defaults(self) -> dict[str, Any]:
        """The settings of a run, by dotted key, that suit it better than the runner's own defaults."""
        if self.needs.is_on_policy:  # An update has only the copies' newest steps to learn from.
            return {"collect.envs": 32}
        if self.multi_objective:  # Each step is learned at several preferences, so updates are small and few.
            return {
                "collect.envs": 32,
                "update.every": 32,
                "replay.batch_size": 64,
                "replay.priority": "error",
            }
        return {}

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        """Return the settings of a run, by dotted key, that suit a `task` that nobody has tuned it for."""
        return {}

    def search_ranges(self, run: Mapping[str, Any]) -> dict[str, Any]:
        """Return by dotted key what a search may try, as "LOW..HIGH" or as a list of values.

        `run` has the settings that it starts from, by dotted key. It leaves out those that have no effect.
        """
        return {}

    @property
    def result_labels(self) -> dict[str, str]:
        """What must be said beside its scores, because results with other labels are not comparable."""
        return {}

    def idle_settings(self, task: Task | None = None) -> dict[str, str]:
        """Return by field why each setting that it will ignore has no effect; on `task`, if that is known.

        A reason ends the sentence "KEY has no effect: ...". A subclass adds its own to those of `super()`.
        What a built-in parent says of a setting is dropped if the subclass's own code names that setting.
        """
        unused = dict.fromkeys(self.unused_settings, f"{self.name} does not use it")
        unread = sorted(left_unread(self, USED_BY_A_RUN) - {field.name for field in fields(Algorithm)})
        reasons = dict.fromkeys(unread, f"{type(self).__name__} replaces the method that reads it")
        read = read_by_own_code(self)
        reasons |= {name: why for name, why in (unused | self._idle(task)).items() if name not in read}
        for name, rule in rules_of(type(self)).items():
            other, wanted = rule.get("only_with", (None, None))
            if other and getattr(self, other) != wanted:
                reasons[name] = f"it needs algo.{other}={wanted}"
        return (unused if overrides(self, "unused_settings") else {}) | reasons

    def _idle(self, task: Task | None) -> dict[str, str]:
        """Return what `idle_settings` does, as far as it follows from the built-in code."""
        return {}

    def advice_without(self, field: str) -> str:
        """Say in a sentence what to do on a task that cannot offer `field`, which it needs."""
        return "Or choose another algorithm."

    def make_policy(self, task: Task, *, seed: int | None = None) -> Policy:
        """Return an untrained policy on the CPU. With a `seed`, torch's global generator is left alone.

        One that is too large raises `ValueError` before its weights are allocated.
        """
        if task.n_agents > MAX_TEAM:
            raise ValueError(f"The task has {task.n_agents:,} agents, and the limit is {MAX_TEAM:,}.")
        self.check_actions(task)
        self.check_objectives(task.n_objectives)
        self.check_rewards(task)
        to_act = self.needs.on(task).to_act
        if missing := [name for name in to_act if name not in getattr(task, "extra_shapes", {})]:
            raise ValueError(f"{self.name} acts on {', '.join(missing)}, which the task's extra_shapes lack.")
        sizes = Sizes.of(task)
        try:
            with seeded(seed):
                return built_within_limit(lambda: self._build_policy(sizes))
        except TooLarge as error:
            advice = self._advice_on_size(sizes, error.shape)
            raise TooLarge(f"{self.name} would have {error}. {advice}", error.shape) from None

    def _advice_on_size(self, task: Sizes, shape: tuple[int, ...]) -> str:
        """Name the settings that go into the `shape` of a network's largest tensor, and the task's sizes."""
        idle, rules, changed = self.idle_settings(task), rules_of(type(self)), self.changes()
        culprits = []
        for name, value in vars(self).items():
            widths = [n for n in (value if isinstance(value, tuple) else [value]) if type(n) is int and n > 1]
            # One that was changed may be a factor of a size. For the others that would be mere chance.
            fits = any(size == n or (name in changed and size % n == 0) for size in shape for n in widths)
            if fits and name not in idle and "share_of_run" not in rules[name]:
                culprits.append(f"algo.{name}={reprlib.repr(list(value) if widths != [value] else value)}")
        observed = sum(map(math.prod, task.obs_shapes.values()))
        return (
            f"Lower {' or '.join(culprits) or 'its widths'}, or use a smaller task than {task.n_agents:,} "
            f"agents with {task.n_actions:,} actions, {observed:,} observed numbers each and a state of "
            f"{task.state_size:,}."
        )

    def bytes_per_step(self, policy: Policy, acting: float) -> float:
        """Return the least memory that an update takes for each step of its batch.

        `acting` is the size of all the tensors that `policy` computes for one step. A gradient keeps about
        half of those, and the outputs of the layers that only training runs, such as a mixer's.
        """
        return max(acting / 2, 4 * sum(layer_widths(policy)))

    @abstractmethod
    def make_learner(self, policy: Policy) -> Learner:
        """Return the learner of `policy`. Move the policy to its device and load its weights first."""

    @abstractmethod
    def _build_policy(self, task: Sizes) -> Policy: ...

    def check_actions(self, task: Task) -> None:
        """Refuse a task whose kind of actions the method cannot play, and name one that can."""
        if action_kind(task) not in self.action_kinds:
            raise ValueError(refusal_of_actions(self.name, self.action_kinds, task))

    def check_rewards(self, task: Task) -> None:
        """Refuse a task in which each agent has its own reward, if the method needs one for the team."""
        if getattr(task, "own_rewards", False) and not self.learns_apart:
            others = "iql, ippo, mappo or masac" if DISCRETE in self.action_kinds else "mappo, masac or matd3"
            raise ValueError(
                f"{self.name} needs one reward for the whole team, but with team_reward=own each agent has "
                f"its own. Set team_reward to mean or sum, or use {others}."
            )

    def check_objectives(self, n_objectives: int) -> None:
        """Refuse a task whose number of objectives does not fit the method or its `weights`."""
        if self.multi_objective and n_objectives < 2:
            scalar = "vdn" if DISCRETE in self.action_kinds else "masac"
            raise ValueError(
                f"{self.name} trades off several objectives, but the task has one. Choose a scalar algorithm "
                f"such as {scalar}, or give the task a reward_space and a vector reward at every step."
            )
        if self.weights is None and n_objectives > 1 and not self.multi_objective:
            example = [round(1 / n_objectives, 2)] * n_objectives
            raise ValueError(
                f"weights is not set, but the task has {n_objectives} objectives and {self.name} learns one. "
                f"Give a weight for each, such as {example}, or a utility such as min. Or choose a "
                "multi-objective algorithm: envelope for discrete actions, capql for continuous ones, or "
                "mo-mappo for any."
            )
        if self.weights is not None and len(self.weights) != n_objectives:
            raise ValueError(
                f"weights={list(self.weights)} must have one value per objective: {n_objectives}."
            )
