"""The Q-learners in which each agent values its own actions."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from marl_algos.parts import (
    MAX_WIDTH,
    POSITIVE,
    Features,
    MixedValue,
    QSettings,
    Sizes,
    TeamValue,
    make_head,
    setting,
)
from marl_nets import QMixer, VDNMixer


@dataclass(frozen=True, kw_only=True)
class IQL(QSettings):
    """Independent Q-learning: each agent learns alone. With one agent, DQN."""

    name = "iql"
    learns_apart = True
    any_team, reads = True, ()

    def make_value(self, task: Sizes, features: Features) -> TeamValue:
        return MixedValue(make_head(self, task, features))


@dataclass(frozen=True, kw_only=True)
class ValueMixing(QSettings):
    """Q-learning with a mixer of the agents' values. To add one, set `name` and define `make_mixer`."""

    any_team = True

    @abstractmethod
    def make_mixer(self, task: Sizes) -> nn.Module:
        """Return a monotone module from values [N, A], alive [N, A] and state [N, S] to one value [N]."""


@dataclass(frozen=True, kw_only=True)
class VDN(ValueMixing):
    """Value decomposition: the team's value is the sum of the agents'."""

    name = "vdn"
    reads = ()

    def make_mixer(self, task: Sizes) -> nn.Module:
        return VDNMixer()


@dataclass(frozen=True, kw_only=True)
class QMIX(ValueMixing):
    """The team's value is a monotone mix of the agents', with weights that depend on the state."""

    name = "qmix"
    untuned_defaults: ClassVar = {"mixer_max_gain": 2.0}

    mixer_width: int = setting(32, 1, MAX_WIDTH)
    """Width of the mixing layer."""
    hyper_width: int = setting(64, 1, MAX_WIDTH)
    """Width of the networks that turn the state into mixing weights."""
    mixer_max_gain: float | None = setting(None, POSITIVE)
    """Limits the mixer's slope to so many times a sum's, or else its values can diverge; none is no limit."""

    def make_mixer(self, task: Sizes) -> nn.Module:
        return QMixer(
            task.n_agents,
            task.state_size,
            width=self.mixer_width,
            hyper_width=self.hyper_width,
            max_gain=self.mixer_max_gain,
        )
