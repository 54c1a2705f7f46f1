"""Magnetic mirror descent (Sokota et al. 2023), in the deep form of Rudolph et al. (2025)."""

from dataclasses import dataclass
from typing import Any, Literal

from marl_algos.core.interfaces import Task
from marl_algos.families.idle import Reasons, idle
from marl_algos.methods.actor_critics import IPPO
from marl_algos.parts import Glimpse, setting


@dataclass(frozen=True, kw_only=True)
class MMD(IPPO):
    """PPO that is drawn towards uniform play by its entropy, and held near its last policy by a penalty.

    Plain self-play circles around a mixed equilibrium. The two together make the last policy settle on it,
    but for a bias that shrinks with the entropy's weight.
    """

    name = "mmd"
    plays_mixed = True
    defining_settings = ("entropy", "entropy_end", "clip", "kl_weight")

    update: Literal["ppo"] = "ppo"
    last_action: bool = False
    entropy: float = 0.05
    clip: float = 0.1
    kl_weight: float = setting(0.05, 0)
    """The weight of the penalty on KL(new || old), the divergence from the policy that acted."""

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        return super().defaults_for(task)

    def _idle(self, task: Task | None) -> Reasons:
        reasons = super()._idle(task)
        return reasons | idle(reasons.get("clip", ""), "kl_weight", when="clip" in reasons)

    def _kl_weight(self) -> float:
        return self.kl_weight
