"""The one Q-learning update behind IQL, VDN, QMIX and DCG."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from marl_algos.batches import StepRows
from marl_algos.inputs import usable_mask
from marl_algos.interfaces import Arrays, Learner, Update
from marl_algos.optimisers import Optimiser
from marl_algos.q.policy import QPolicy
from marl_algos.q.values import Rows
from marl_ops import linear_schedule, td_lambda_return


class QLearner(Learner):
    """Regresses the team's value on Peng's Q(lambda) target, with double Q and a target network."""

    def __init__(self, policy: QPolicy) -> None:
        self.policy, self.settings = policy, policy.algorithm
        self.target = copy.deepcopy(policy).requires_grad_(False)
        self.target.inputs.norm = policy.inputs.norm  # Both networks must read the same inputs.
        self.optimiser = Optimiser(
            policy, self.settings.optimiser, self.settings.lr, self.settings.max_grad_norm
        )
        self.n_updates = 0
        self._frame_fields = (*policy.frame_fields, *self.settings.needs.fields)
        self._weights = torch.tensor(self.settings.weights or [1], device=policy.device).float().unsqueeze(-1)

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        rows = StepRows(batch, self._frame_fields, self.policy.device)
        self._check_shapes(rows)
        reward = self._prepare(rows)

        features, next_features = self._encode(rows)
        prediction = self.policy.value(features, rows.select(rows.steps["action"]).long(), rows.before)
        target = self._target(rows, reward, next_features)
        loss = torch.nn.functional.mse_loss(prediction, target)
        if (end := self.settings.lr_end) is not None:
            start, duration = self.settings.lr, self.settings.lr_updates
            self.optimiser.set_lr(linear_schedule(self.n_updates, start=start, end=end, duration=duration))
        try:
            grad_norm = self.optimiser.step(loss)
        except FloatingPointError as error:
            _refuse_non_finite(rows)
            raise FloatingPointError(f"{error}, on finite data. Lower lr, or set normalise_reward.") from None

        self.n_updates += 1
        if self.n_updates % self.settings.target_every == 0:
            self.target.load_state_dict(self.policy.state_dict())
        prediction = prediction.detach()
        errors = None
        if priorities:
            errors = rows.spread((prediction - target).abs().mean(-1)).sum(0) / rows.valid.sum(0).clamp(min=1)
        metrics = {"loss": loss.item(), "value_mean": prediction.mean().item(), "grad_norm": grad_norm}
        return Update(metrics, errors, {"prediction": prediction, "target": target})

    def state_dict(self) -> dict[str, Any]:
        return {
            "target": self.target.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "n_updates": self.n_updates,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.target.load_state_dict(state["target"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.n_updates = state["n_updates"]

    def _check_shapes(self, rows: StepRows) -> None:
        task = self.policy.task
        self.policy.check_shapes(rows.before)
        for name, size in {"action": task.n_agents, "reward": task.n_objectives}.items():
            if list(rows.steps[name].shape) != (expected := [*rows.valid.shape, size]):
                raise ValueError(f"{name!r} is {list(rows.steps[name].shape)}, but must be {expected}.")

    def _prepare(self, rows: StepRows) -> Tensor:
        """Feed and apply the running statistics, and return the scalar reward [N, 1]."""
        policy = self.policy
        reward = rows.select(rows.steps["reward"]).float() @ self._weights
        if self.settings.normalise_obs or self.settings.normalise_reward:
            _refuse_non_finite(rows)  # One NaN would stay in the statistics for good.
        if policy.inputs.norm is not None:
            policy.inputs.norm.update(rows.before["obs"][rows.before["alive"]])
        if policy.state_norm is not None:
            policy.state_norm.update(rows.before["state"])
        if "state" in self._frame_fields:
            for frame in (rows.before, rows.after):
                state = frame["state"].float()
                frame["state"] = state if policy.state_norm is None else policy.state_norm(state)
        if policy.reward_norm is None:
            return reward
        policy.reward_norm.update(reward)
        return policy.reward_norm(reward)

    def _encode(self, rows: StepRows) -> tuple[Tensor, Tensor | None]:
        """Return the features [N, A, H] before each step and, if a memory gives them for free, after it."""
        if not self.policy.encoder.memory_size:
            return _encode_alone(self.policy, rows.before), None
        features, _ = self.policy.features(rows.frames, lengths=rows.frame_counts())
        return rows.select(features[:-1]), rows.select(features[1:].detach())

    @torch.no_grad()
    def _target(self, rows: StepRows, reward: Tensor, next_features: Tensor | None) -> Tensor:
        goes_on = ~rows.select(rows.steps["terminated"] | rows.steps["truncated"]).unsqueeze(-1)
        rows.after["action_mask"] = usable_mask(rows.after["action_mask"], rows.after["alive"] & goes_on)
        target_features = _encode_after(self.target, rows)
        if not self.settings.double_q:
            best = self.target.value.greedy(target_features, rows.after)
        elif next_features is None:
            best = self.policy.value.greedy(_encode_after(self.policy, rows), rows.after)
        else:
            best = self.policy.value.greedy(next_features, rows.after)
        next_value = self.target.value(target_features, best, rows.after)
        returns = td_lambda_return(
            rows.spread(reward.expand_as(next_value)),
            rows.spread(next_value),
            rows.steps["terminated"],
            rows.steps["truncated"],
            gamma=self.settings.gamma,
            lam=self.settings.lam,
            valid=rows.valid,
        )
        return rows.select(returns)


def _encode_alone(network: QPolicy, frames: Rows) -> Tensor:
    return network.features({name: values.unsqueeze(0) for name, values in frames.items()})[0].squeeze(0)


def _encode_after(network: QPolicy, rows: StepRows) -> Tensor:
    if not network.encoder.memory_size:
        return _encode_alone(network, rows.after)
    return rows.select(network.features(rows.frames, lengths=rows.frame_counts())[0][1:])


def _refuse_non_finite(rows: StepRows) -> None:
    if fields := rows.non_finite_fields():
        raise FloatingPointError(f"The batch holds NaN or infinity in {', '.join(fields)}. Fix its source.")
