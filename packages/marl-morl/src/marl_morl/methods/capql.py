"""CAPQL (Lu, Herman and Yu 2023): soft actor-critic whose actor and vector critics read the preference."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from marl_algos import MASAC, Policy
from marl_algos.parts import POSITIVE, ActorPolicy, Frames, Glimpse, Objective, Sizes, StepRows, setting
from marl_morl.objectives import PreferenceObjective
from marl_morl.policies import TakesPreference
from marl_morl.units import unit_defaults


class PreferenceActor(TakesPreference, ActorPolicy):
    """The preference joins each agent's features, for the actor and for the critics."""

    def conditioned(self, features: Tensor, rows: Frames) -> Tensor:
        # Centred and of about unit spread, a preference is not drowned by the features at the start.
        spread = rows["preferences"] * rows["preferences"].shape[-1] - 1
        return torch.cat([features, spread.expand(*features.shape[:2], -1)], -1)

    @torch.no_grad()
    def predict(self, frame: Mapping[str, Any]) -> Tensor:
        """The first critic's value, which includes what the entropy to come is worth."""
        preference, rows = self.preference_in(frame), self.read(frame, None)
        features = self.encoder({name: values.unsqueeze(0) for name, values in rows.items()})[0][0]
        value = self.value(self.conditioned(features, rows), self.act(frame).actions, rows)
        return self.objective_units.task_values(self.unnormalised(value) * self.units.unit, preference)


class ReturnOfEachObjective(PreferenceObjective):
    """The critics learn a return [N, K] for each objective, and each sequence has a preference of its own."""

    def draw(self, n_sequences: int) -> Tensor:
        return self.policy.draw_preferences(n_sequences, self.rng).unsqueeze(1)

    def reward(self, rows: StepRows) -> Tensor:
        return self.vector_reward(rows)

    def utility(self, values: Tensor, rows: StepRows) -> Tensor:
        return (values * rows.before["preferences"].squeeze(1)).sum(-1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class CAPQL(MASAC):
    """One actor for every trade-off. Its critics read all the agents' observations, and no state."""

    name = "capql"
    multi_objective = True
    reads: ClassVar[tuple[str, ...]] = ()
    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)

    hidden: tuple[int, ...] = (128,)
    """Widths of the actor's layers that see only the observation."""
    head_hidden: tuple[int, ...] = (128, 128)
    """Widths of those that see the preference too."""
    sampling: Literal["half_normal", "dirichlet"] = "dirichlet"
    """How preferences are drawn: half_normal favours the centre, and dirichlet is uniform."""
    objective_units: tuple[float, ...] | None = setting(None, POSITIVE, binds_weights=True)
    """Each objective is divided by its own in training. Preferences stay in the task's units."""

    @property
    def run_defaults(self) -> dict[str, Any]:
        return {}

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        return unit_defaults(task, super().defaults_for(task))

    def n_conditions(self, task: Sizes) -> int:
        return task.n_objectives

    def critic_reads_agents(self, task: Sizes) -> bool:
        return True

    def make_objective(self, policy: Any) -> Objective:
        return ReturnOfEachObjective(policy, 1)

    def _build_policy(self, task: Sizes) -> Policy:
        own: dict[str, Any] = {"sampling": self.sampling, "objective_units": self.objective_units}
        return PreferenceActor(self, task, self.make_network(task), **self.policy_options(task) | own)
