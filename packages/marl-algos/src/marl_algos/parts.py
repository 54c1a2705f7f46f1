"""The parts that methods are made of, and the settings that put them together.

A Q-learner is a `QSettings` with `make_mixer` or `make_value`. An actor-critic is a `PolicyGradientSettings`
with `make_actor` or `make_critic`. Any of them takes a class as its `encoder`.
"""

from marl_algos.core.batches import StepRows
from marl_algos.core.frames import Sequences
from marl_algos.core.glimpse import Glimpse
from marl_algos.core.interfaces import Frames, Sizes
from marl_algos.core.limits import TooLarge, weight_limit
from marl_algos.core.objectives import Objective, TeamReward
from marl_algos.core.schedules import Schedule
from marl_algos.critics.critic import Critic
from marl_algos.critics.inputs import CriticInputs
from marl_algos.encoders.base import Encoder, Features
from marl_algos.encoders.inputs import AgentInputs, Inputs
from marl_algos.families.defaults import unit_of
from marl_algos.families.idle import idle_in_coordination
from marl_algos.families.making import make_encoder, make_head
from marl_algos.families.networks import MAX_ROUNDS, MAX_WIDTH
from marl_algos.families.policy_gradient import PolicyGradientSettings
from marl_algos.families.q import QSettings
from marl_algos.heads.actors import Actor
from marl_algos.heads.base import AuxiliaryLoss, Distribution, Head
from marl_algos.heads.categorical import CategoricalHead
from marl_algos.learners.q import QLearner
from marl_algos.policies.frame import FramePolicy
from marl_algos.policies.value import ActorPolicy, QPolicy
from marl_algos.settings import POSITIVE, setting
from marl_algos.values.team import CoordinationValue, MixedValue, TeamValue, chosen

__all__ = [
    "MAX_ROUNDS",
    "MAX_WIDTH",
    "POSITIVE",
    "Actor",
    "ActorPolicy",
    "AgentInputs",
    "AuxiliaryLoss",
    "CategoricalHead",
    "CoordinationValue",
    "Critic",
    "CriticInputs",
    "Distribution",
    "Encoder",
    "Features",
    "FramePolicy",
    "Frames",
    "Glimpse",
    "Head",
    "Inputs",
    "MixedValue",
    "Objective",
    "PolicyGradientSettings",
    "QLearner",
    "QPolicy",
    "QSettings",
    "Schedule",
    "Sequences",
    "Sizes",
    "StepRows",
    "TeamReward",
    "TeamValue",
    "TooLarge",
    "chosen",
    "idle_in_coordination",
    "make_encoder",
    "make_head",
    "setting",
    "unit_of",
    "weight_limit",
]
