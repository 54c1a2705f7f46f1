"""Behaviour cloning of an expert that reads the belief."""

from dataclasses import dataclass

from marl_algos.core.interfaces import Learner, Needs, Policy, Task
from marl_algos.families.beliefs import BeliefSettings, check_trunks, make_trunk
from marl_algos.families.idle import Reasons, idle, idle_in_schedule
from marl_algos.families.making import make_mlp_head, make_unit_actions, with_gain
from marl_algos.families.networks import built_by, make_descent, make_needs
from marl_algos.learners.cloning import CloningLearner
from marl_algos.parts import Actor, CategoricalHead, Sizes, setting
from marl_algos.policies.cloned import ClonedPolicy

SOLVER = "solver"


@dataclass(frozen=True, kw_only=True)
class BC(BeliefSettings):
    """An actor learns the expert's action at every step of the expert's own episodes."""

    name = "bc"
    unused_settings = ("reward_unit", "reward_offset", "fixed_length", "utility")

    expert: str = setting(SOLVER, is_path=True)
    """solver, or the folder or policy file of a run whose actor reads the belief, such as one of ab-cb."""
    random_share: float = setting(0.1, 0, 1)
    """The share of random actions in play, so that the actor also sees how the expert recovers."""
    lr: float = 3e-3
    lr_updates: int = setting(10_000, 0)
    """Updates over which the rate moves to `lr_end`."""
    max_grad_norm: float | None = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_trunks(self, self._trunk_inputs())
        self.refuse_changes("utility", why="would change nothing, as cloning learns from no reward")

    @property
    def needs(self) -> Needs:
        asked = "expert.action" if self.expert == SOLVER else "belief"
        return make_needs(self, "episodes", [asked], ["belief"] if self.actor_input == "belief" else [])

    def _idle(self, task: Task | None) -> Reasons:
        reasons = super()._idle(task) | idle_in_schedule(self, "lr", "lr_end", "lr_updates")
        reasons["gamma"] = "cloning learns from no reward, so it only discounts the returns in the log"
        if task is not None and task.n_objectives == 1:
            reasons["weights"] = "cloning learns from no reward, so it only scales the score"
        return reasons | idle("cloning learns from no reward", *BC.unused_settings)

    def check_objectives(self, n_objectives: int) -> None:
        """It reads no reward."""

    def _build_policy(self, task: Sizes) -> Policy:
        trunk = make_trunk(self, task, [self.actor_input], self.hidden)
        scores = with_gain(make_mlp_head(self, trunk.output_size, task.n_actions), 0.01)
        return ClonedPolicy(
            self,
            task,
            Actor(trunk, CategoricalHead(scores)),
            unit_actions=make_unit_actions(self, task),
            expert=None if self.expert == SOLVER else self.expert,
            random_share=self.random_share,
        )

    def make_learner(self, policy: Policy) -> Learner:
        return CloningLearner(built_by(self, policy), make_descent(self, self.lr_updates))
