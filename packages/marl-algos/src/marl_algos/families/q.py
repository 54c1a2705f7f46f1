"""The settings of the methods that learn action values from replay."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import nn

from marl_algos.core.glimpse import Glimpse
from marl_algos.core.interfaces import Learner, Needs, Policy, Sizes, Task
from marl_algos.core.randomness import seeded
from marl_algos.core.schedules import Schedule
from marl_algos.encoders.base import Features
from marl_algos.families.defaults import discount_defaults, inherited, q_defaults, reward_defaults
from marl_algos.families.idle import Reasons, idle, idle_in_schedule
from marl_algos.families.making import make_encoder, make_head, make_unit_actions
from marl_algos.families.networks import (
    NetworkSettings,
    built_by,
    is_recurrent,
    learned_discount,
    make_descent,
    make_needs,
    make_units,
)
from marl_algos.families.ranges import q_ranges, value_ranges
from marl_algos.learners.q import QLearner
from marl_algos.learners.values import Bootstrapping
from marl_algos.policies.frame import FramePolicy
from marl_algos.policies.value import QPolicy, ValueNetwork
from marl_algos.settings import POSITIVE, setting
from marl_algos.values.checks import check_value
from marl_algos.values.team import MixedValue, TeamValue
from marl_nets import NoisyLinear, VDNMixer, make_noisy


@dataclass(frozen=True, kw_only=True)
class ValueSettings(NetworkSettings):
    """A method that learns action values from replay. A recurrent one trains on whole episodes."""

    reads: ClassVar[tuple[str, ...]] = ()
    """The fields that only its training reads, such as "state"."""

    normalise_reward: bool = setting(False, binds_weights=True)
    """Divide training rewards by their running root mean square."""
    lam: float = setting(0.0, 0, 1)
    """Lambda of Peng's Q(lambda). 0 is the one-step target."""
    target_every: int = setting(100, 1)
    """Updates between copies to the target network."""
    tau: float | None = setting(None, POSITIVE, 1)
    """Instead of copying, move the target this share of the way after every update."""
    lr_updates: int = setting(10_000, 0)
    """Updates over which the rate moves to `lr_end`."""
    max_grad_value: float | None = setting(None, POSITIVE)
    """Each element of the gradient is also clamped to this size."""

    @property
    def needs(self) -> Needs:
        data = "episodes" if is_recurrent(self.encoder) else "sequences" if self.lam > 0 else "transitions"
        return make_needs(self, data, self.reads)

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        # Values are learned in the units of the reward, so one that has not been seen needs a running scale.
        rewards = reward_defaults(self, task) if task.rewards.any() else {"algo.normalise_reward": True}
        return super().defaults_for(task) | rewards

    def search_ranges(self, run: Mapping[str, Any]) -> dict[str, Any]:
        return super().search_ranges(run) | value_ranges(run)

    def _idle(self, task: Task | None) -> Reasons:
        rate = idle_in_schedule(self, "lr", "lr_end", "lr_updates")
        gliding = "with algo.tau the target moves after every update; set algo.tau=none to copy it"
        return super()._idle(task) | rate | idle(gliding, "target_every", when=self.tau is not None)

    def _read_by_networks(self) -> frozenset[str]:
        return super()._read_by_networks() | ({"normalise_obs"} if "state" in self.reads else set())

    def policy_options(self, task: Sizes) -> dict[str, Any]:
        """Return the keyword arguments of its policy."""
        return {
            "unit_actions": make_unit_actions(self, task),
            "last_action": self.last_action,
            "normalise_state": self.normalise_obs and "state" in self.reads,
            "normalise_reward": self.normalise_reward,
            "units": make_units(self),
        }

    def learner_options(self, policy: Policy) -> dict[str, Any]:
        """Return the keyword arguments of the learner of `policy`."""
        return {
            "objective": self.make_objective(built_by(self, policy)),
            "descent": make_descent(self, self.lr_updates, max_grad_value=self.max_grad_value),
            "bootstrapping": Bootstrapping(
                gamma=learned_discount(self), lam=self.lam, target_every=self.target_every, tau=self.tau
            ),
        }


@dataclass(frozen=True, kw_only=True)
class QSettings(ValueSettings):
    """A Q-learner. A subclass sets `name`, and defines `make_mixer` or, if it needs more, `make_value`."""

    reads: ClassVar[tuple[str, ...]] = ("state",)
    presets_from = "qmix"

    q_target: Literal["none", "target", "double", "clipped"] = "double"
    """Which networks choose the next action and value it."""
    double_q: bool = True
    """False is short for `q_target` = target."""
    noisy: bool = False
    """Explore by learned noise on the weights of the heads and the mixer, instead of by epsilon."""
    head_noise: float = setting(0.017, 0, 10)
    """The standard deviation at which that noise starts in the heads. More explores more."""
    epsilon_start: float = setting(1.0, 0, 1)
    """Each agent's chance of a random legal action, at first."""
    epsilon_end: float = setting(0.05, 0, 1)
    """That chance at the end of the schedule."""
    epsilon_steps: int = setting(50_000, 0, share_of_run=0.4)
    """Environment steps over which that chance falls linearly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.q_target == "clipped" and not self.double_q:
            raise ValueError("q_target=clipped is a form of double Q. Remove double_q=false.")
        if self.q_target == "clipped" and self.multi_objective:
            raise ValueError("q_target=clipped takes the lower of two values, so it needs one objective.")

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        tuned = {} if self.multi_objective else discount_defaults(task)
        if self.encoder == "mlp" and not self.multi_objective:
            tuned |= q_defaults(task)
        return super().defaults_for(task) | inherited(tuned, self, QSettings)

    def search_ranges(self, run: Mapping[str, Any]) -> dict[str, Any]:
        return super().search_ranges(run) | q_ranges(run)

    def _idle(self, task: Task | None) -> Reasons:
        reasons = super()._idle(task) | idle_in_schedule(
            self, "epsilon_start", "epsilon_end", "epsilon_steps"
        )
        noise = "with algo.noisy=true it explores by noise, and not by epsilon"
        reasons |= idle(noise, "epsilon_start", "epsilon_end", "epsilon_steps", when=self.noisy)
        reasons |= idle("it needs algo.noisy=true", "head_noise", when=not self.noisy)
        if self.q_target == "none":
            return reasons | idle("algo.q_target=none has no target", "double_q", "target_every", "tau")
        return reasons | idle(
            "algo.q_target=target says the same", "double_q", when=self.q_target == "target"
        )

    def make_mixer(self, task: Sizes) -> nn.Module:
        """Return a module from values [N, A], alive [N, A] bool and state [N, S] to the team's value [N].

        Each agent takes its own best action, so the result must never fall when a value rises. An absent
        agent must add nothing, and a row may have nobody alive. By default it is the sum.
        """
        return VDNMixer()

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        """Return the team's value of the encoder's `features`. By default it mixes each agent's own."""
        mixer = self.make_mixer(task)
        if not isinstance(mixer, nn.Module):
            raise ValueError(
                f"make_mixer of {self.name} returned a {type(mixer).__name__}. Return a torch module."
            )
        return MixedValue(make_head(self, task, features), mixer)

    def make_network(self, task: Sizes) -> ValueNetwork:
        """Return a new encoder and team value, which have been tried on blank frames."""
        encoder = make_encoder(self, task)
        value = self.make_value(task, encoder.features)
        check_value(self.name, value, task, encoder.features, self.needs)
        if self.noisy:
            make_noisy(value)
            # Noise in a mixer changes no action, so more of it would only blur the targets.
            for layer in getattr(value, "head", value).modules():
                if isinstance(layer, NoisyLinear):
                    nn.init.constant_(layer.weight_sigma, self.head_noise)
                    nn.init.constant_(layer.bias_sigma, self.head_noise)
        return ValueNetwork(encoder, value)

    def make_twin(self, task: Sizes) -> ValueNetwork | None:
        """Return any second network that is to learn the same targets. It never acts."""
        return self.make_network(task) if self.q_target == "clipped" else None

    def policy_options(self, task: Sizes) -> dict[str, Any]:
        epsilon = Schedule(self.epsilon_start, self.epsilon_end, self.epsilon_steps)
        return super().policy_options(task) | {"epsilon": None if self.noisy else epsilon}

    def learner_options(self, policy: Policy) -> dict[str, Any]:
        options = super().learner_options(policy)
        if isinstance(policy, FramePolicy):
            with seeded(policy.seed + 1):
                twin = self.make_twin(policy.network_task)
            options |= {} if twin is None else {"twin": twin}
        return options | {
            "has_targets": self.q_target != "none",
            "double": self.double_q and self.q_target != "target",
        }

    def _build_policy(self, task: Sizes) -> Policy:
        return QPolicy(self, task, self.make_network(task), **self.policy_options(task))

    def make_learner(self, policy: Policy) -> Learner:
        return QLearner(policy, **self.learner_options(policy))
