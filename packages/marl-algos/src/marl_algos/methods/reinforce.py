"""The plain policy gradient: an actor with no critic."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from marl_algos.core.interfaces import Needs
from marl_algos.families.networks import EncoderKind
from marl_algos.learners.baselines import Baseline, MeanReturn
from marl_algos.parts import PolicyGradientSettings, Sizes


@dataclass(frozen=True, kw_only=True)
class GraphPG(PolicyGradientSettings):
    """REINFORCE, by default on a graph: it follows the returns of whole episodes, less their mean."""

    name = "graph-pg"
    any_team = True
    unused_settings = (
        *("lam", "value_clip", "huber_delta", "value_weight", "td_steps", "target_every"),
        *("critic_encoder", "critic_hidden", "normalise_value"),
    )

    encoder: EncoderKind = "graph"
    update: Literal["ppo", "a2c"] = "a2c"
    entropy: float = 0.01
    normalise_value: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_changes(*self.unused_settings, why="is for a critic, and graph-pg has none")

    @property
    def needs(self) -> Needs:
        return replace(super().needs, data="fresh_episodes")

    def make_critic(self, task: Sizes) -> None:
        return None

    def make_baseline(self, policy: Any) -> Baseline:
        return MeanReturn(self.gamma)
