"""The one Q-learning update, behind IQL, VDN, QMIX, DCG and the learners of marl-morl."""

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
from marl_algos.q.values import Rows, TeamValue
from marl_ops import linear_schedule, td_lambda_return


class QLearner(Learner):
    """Regresses the team's value on Peng's Q(lambda) target, with double Q and a target network."""

    def __init__(self, policy: QPolicy) -> None:
        self.policy = policy
        self.settings = settings = policy.algorithm
        self.target = copy.deepcopy(policy).requires_grad_(False)
        self.target.inputs.norm = policy.inputs.norm  # Both networks must read the same inputs.
        self.optimiser = Optimiser(
            policy, settings.optimiser, settings.lr, settings.max_grad_norm, settings.max_grad_value
        )
        self.n_updates = 0
        self._frame_fields = (*policy.frame_fields, *self.settings.needs.fields)
        self._weights = torch.tensor(self.settings.weights or [1], device=policy.device).float().unsqueeze(-1)

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        rows = self._read(batch)
        self._update_statistics(rows)
        prediction, target = self._predict(rows, self.target)
        losses, errors = self._compare(prediction, target, rows)
        loss = rows.weighted_mean(losses)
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
        metrics = {"loss": loss.item(), "value_mean": prediction.mean().item(), "grad_norm": grad_norm}
        details = {"prediction": prediction, "target": target}
        return Update(metrics, rows.sequence_means(errors) if priorities else None, details)

    @torch.no_grad()
    def priorities(self, batch: Arrays) -> Tensor:
        rows = self._read(batch, learning=False)
        _refuse_non_finite(rows)
        return rows.sequence_means(self._compare(*self._predict(rows, self.policy), rows)[1])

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

    def _read(self, batch: Arrays, *, learning: bool = True) -> StepRows:
        rows = StepRows(batch, self._frame_fields, self.policy.device)
        self.policy.check_shapes(rows.before)
        rows.check_steps(self.policy.task)
        return rows

    def _reward(self, rows: StepRows) -> Tensor:
        """Return the reward that is learned: here the weighted sum [N, 1]."""
        return rows.select(rows.steps["reward"]).float() @ self._weights

    def _update_statistics(self, rows: StepRows) -> None:
        policy = self.policy
        if self.settings.normalise_obs or self.settings.normalise_reward:
            _refuse_non_finite(rows)  # One NaN would stay in the statistics for good.
        if policy.inputs.norm is not None:
            policy.inputs.norm.update(rows.before["obs"][rows.before["alive"]])
        if policy.state_norm is not None:
            policy.state_norm.update(rows.before["state"])
        if policy.reward_norm is not None:
            policy.reward_norm.update(self._reward(rows).reshape(-1, 1))

    def _predict(self, rows: StepRows, valuer: QPolicy) -> tuple[Tensor, Tensor]:
        """Return the value of each step's actions, and its target under the network `valuer`."""
        policy, reward = self.policy, self._reward(rows)
        if policy.reward_norm is not None:
            reward = policy.reward_norm(reward)
        if "state" in self._frame_fields:
            for frame in (rows.before, rows.after):
                state = frame["state"].float()
                frame["state"] = state if policy.state_norm is None else policy.state_norm(state)
        features, next_features = self._encode(rows)
        prediction = policy.value(features, rows.select(rows.steps["action"]).long(), rows.before)
        return prediction, self._target(rows, reward, next_features, valuer)

    def _compare(self, prediction: Tensor, target: Tensor, rows: StepRows) -> tuple[Tensor, Tensor]:
        """Return the losses [N, X], and the absolute errors [N, X] that become priorities."""
        losses = torch.nn.functional.mse_loss(prediction, target, reduction="none")
        return losses, (prediction.detach() - target).abs()

    def _encode(self, rows: StepRows) -> tuple[Tensor, Tensor | None]:
        """Return the features [N, A, H] before each step and, if a memory gives them for free, after it."""
        if not self.policy.encoder.memory_size:
            return _encode_alone(self.policy, rows.before), None
        features, _ = self.policy.features(rows.frames, lengths=rows.frame_counts())
        return rows.select(features[:-1]), rows.select(features[1:].detach())

    @torch.no_grad()
    def _target(
        self, rows: StepRows, reward: Tensor, next_features: Tensor | None, valuer: QPolicy
    ) -> Tensor:
        goes_on = ~rows.select(rows.steps["terminated"] | rows.steps["truncated"]).unsqueeze(-1)
        rows.after["action_mask"] = usable_mask(rows.after["action_mask"], rows.after["alive"] & goes_on)
        valued = valuer.value, _encode_after(valuer, rows)
        chosen = valued
        if self.settings.double_q:
            features = _encode_after(self.policy, rows) if next_features is None else next_features
            chosen = self.policy.value, features
        next_value = self._next_value(*chosen, *valued, rows.after)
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

    def _next_value(
        self, chooser: TeamValue, seen: Tensor, valuer: TeamValue, features: Tensor, after: Rows
    ) -> Tensor:
        """Return what `valuer` makes of the actions that `chooser` picks from the features it has `seen`."""
        return valuer(features, chooser.greedy(seen, after), after)


def _encode_alone(network: QPolicy, frames: Rows) -> Tensor:
    return network.features({name: values.unsqueeze(0) for name, values in frames.items()})[0].squeeze(0)


def _encode_after(network: QPolicy, rows: StepRows) -> Tensor:
    if not network.encoder.memory_size:
        return _encode_alone(network, rows.after)
    return rows.select(network.features(rows.frames, lengths=rows.frame_counts())[0][1:])


def _refuse_non_finite(rows: StepRows) -> None:
    if fields := rows.non_finite_fields():
        raise FloatingPointError(f"The batch holds NaN or infinity in {', '.join(fields)}. Fix its source.")
