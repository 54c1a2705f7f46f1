"""Behaviour cloning of an expert that reads the belief."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from marl_algos.acting import FramePolicy
from marl_algos.actor_critic.actors import Sequences
from marl_algos.batches import StepRows
from marl_algos.belief.networks import ReadsBeliefs, TrunkActor
from marl_algos.inputs import AgentInputs, as_tensors, one_step
from marl_algos.interfaces import Arrays, Decision, Learner, Memory, Needs, Policy, Task, Update
from marl_algos.optimisers import Optimiser
from marl_algos.saving import load_policy
from marl_ops import epsilon_greedy

SOLVER = "solver"


@dataclass(frozen=True, kw_only=True)
class BC(ReadsBeliefs):
    """An actor learns the expert's action at every step of the expert's own episodes."""

    name = "bc"

    expert: str = SOLVER
    """solver, or the folder or policy file of a run whose actor reads the belief, such as one of ab-cb."""
    random_share: float = 0.1
    """Of the actions played, so that the actor also sees how the expert recovers."""
    lr: float = 3e-3
    lr_updates: int = 10_000
    """Updates over which the rate moves to `lr_end`."""
    max_grad_norm: float | None = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["random_share"], 0, 1)
        self._check_range(["lr_updates"], 0)

    @property
    def needs(self) -> Needs:
        to_act = ("belief",) if self.actor_input == "belief" else ()
        asked = "expert.action" if self.expert == SOLVER else "belief"
        return Needs(data="episodes", fields=tuple(dict.fromkeys((asked, *to_act))), to_act=to_act)

    def _check_objectives(self, n_objectives: int) -> None:
        """It reads no reward."""

    def _build_policy(self, task: Task) -> Policy:
        return ClonedPolicy(self, task)

    def _build_learner(self, policy: Any) -> Learner:
        return CloningLearner(policy)


class ClonedPolicy(FramePolicy):
    """Greedily, the actor plays. To explore, the expert does, and its choice is stored as the "label"."""

    algorithm: BC

    def __init__(self, algorithm: BC, task: Task) -> None:
        super().__init__(algorithm, task)
        self.actor = TrunkActor(algorithm, self.task, gain=0.01)

    @torch.no_grad()
    def act(
        self,
        frame: Arrays,
        memory: Memory | None = None,
        *,
        explore_at: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Decision:
        rows, memory = self._read(frame, memory), memory or {}
        if explore_at is None:
            distribution, memory = self.actor(Sequences(one_step(rows), memory))
            actions = labels = distribution.choose(None)
        else:
            if self.expert is None:
                labels = as_tensors(frame, ["expert.action"], self.device)["expert.action"].long().view(-1, 1)
            else:
                labels = self.expert.act(frame).actions
            actions = epsilon_greedy(
                labels, rows["action_mask"], self.algorithm.random_share, generator=generator
            )
        stored = {"last_action": rows["last_action"], "label": labels}
        return Decision(actions, memory | {"last_action": actions.to(torch.int16)}, stored)

    @cached_property
    def expert(self) -> Policy | None:
        """The expert, unless that is the solver. It is no part of this policy, which loads without it."""
        if self.algorithm.expert == SOLVER:
            return None
        path = Path(self.algorithm.expert).expanduser()
        path = path / "policy.safetensors" if path.is_dir() else path
        if not path.is_file():
            raise ValueError(
                f"expert={self.algorithm.expert!r} must be solver, or a run's folder or policy file, but "
                f"{path} does not exist. If it has moved, correct the setting."
            )
        expert = load_policy(path, device=self.device)
        if getattr(expert.algorithm, "actor_input", None) != "belief":
            raise ValueError(
                f"The expert in {path} is {expert.algorithm.name}, which reads no belief. Train ab-cb."
            )
        ours, theirs = (
            (t.n_actions, t.obs_shapes, t.extra_shapes.get("belief")) for t in (self.task, expert.task)
        )
        if ours != theirs:
            raise ValueError(
                f"The expert in {path} has (actions, observations, belief) {theirs}, not {ours}. "
                "Train one on this task."
            )
        return expert


class CloningLearner(Learner):
    """Descends on the cross-entropy of the labels, over whole episodes from an empty memory."""

    def __init__(self, policy: ClonedPolicy) -> None:
        self.policy, self.settings, self.n_updates = policy, policy.algorithm, 0
        self.expert = policy.expert  # An unusable one is refused now.
        self.optimiser = Optimiser(
            policy, self.settings.optimiser, self.settings.lr, self.settings.max_grad_norm
        )

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        policy, settings = self.policy, self.settings
        rows = StepRows(batch, policy.frame_fields, policy.device)
        rows.check_finite()
        for module in policy.modules():
            if isinstance(module, AgentInputs):
                module.observe(rows.before)
        # Padding repeats the last real frame, so that whatever it held reaches no gradient.
        lengths = rows.valid.sum(0)
        time = torch.arange(len(rows.valid), device=lengths.device).unsqueeze(1).minimum(lengths - 1)
        frames = {name: values[time, torch.arange(len(lengths))] for name, values in rows.frames.items()}
        distribution, _ = policy.actor(Sequences(frames, {}, lengths))
        labels: Tensor = rows.select(as_tensors(batch, ["label"], policy.device)["label"]).long()
        losses = -distribution.log_prob(labels)
        loss = rows.weighted_mean(losses)
        self.optimiser.set_lr(settings._lr_at(self.n_updates, settings.lr_updates))
        grad_norm = self.optimiser.step(loss)
        self.n_updates += 1
        accuracy = (distribution.choose(None) == labels).float().mean().item()
        metrics = {"loss": loss.item(), "accuracy": accuracy, "grad_norm": grad_norm}
        return Update(metrics, rows.sequence_means(losses.detach()) if priorities else None)

    def share_gradients(self, add_up: Callable[[Tensor], object]) -> None:
        self.optimiser.add_up = add_up

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": self.optimiser.state_dict(), "n_updates": self.n_updates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        self.n_updates = state["n_updates"]
