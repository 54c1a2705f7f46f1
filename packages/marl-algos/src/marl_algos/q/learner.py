"""The one Q-learning update, behind every off-policy method here and in marl-morl."""

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from marl_algos.batches import StepRows
from marl_algos.inputs import one_step, usable_mask
from marl_algos.interfaces import Arrays, Learner, Update
from marl_algos.optimisers import Optimiser, generator_for
from marl_algos.q.policy import Encode, ValuePolicy
from marl_algos.q.values import Rows, TeamValue
from marl_ops import td_lambda_return


class QLearner(Learner):
    """Regresses the team's value on Peng's Q(lambda) target.

    For clipped double Q it also trains a twin of the policy, which has a target of its own and never acts.

    Attributes:
        target: The network that values the next step; the policy itself, if the settings have no target.
    """

    def __init__(self, policy: ValuePolicy) -> None:
        self.policy = policy
        self.settings = settings = policy.algorithm
        self._generator = generator_for(policy)
        self._online = [policy]
        if settings._target_mode == "clipped":
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self._generator.initial_seed() + 1)
                self._online.append(self._build_twin().to(policy.device))
        has_target = settings._target_mode != "none"
        self._targets = [copy.deepcopy(n).requires_grad_(False) if has_target else n for n in self._online]
        self.target = self._targets[0]
        for network in (*self._online, *self._targets):
            network.inputs.norm = policy.inputs.norm  # All must read the same inputs.
        self.optimiser = Optimiser(
            nn.ModuleList(self._online),
            settings.optimiser,
            settings.lr,
            settings.max_grad_norm,
            settings.max_grad_value,
        )
        self.n_updates = 0
        self._frame_fields = (*policy.frame_fields, *settings.needs.fields)
        self._weights = settings._reward_weights(policy.device)
        self._metrics: dict[str, float] = {}

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        rows = self._read(batch)
        self._update_statistics(rows)
        with ExitStack() as stack:
            for network in dict.fromkeys((*self._online, *self._targets)):
                stack.enter_context(network.noise(True, self._generator))
            prediction, target = self._predict(rows, self._targets)
            losses, errors = self._compare(prediction, target, rows)
            loss = rows.weighted_mean(losses)
            for twin in self._online[1:]:
                twin_losses, _ = self._compare(self._estimate(twin, rows)[0], target, rows)
                loss = loss + rows.weighted_mean(twin_losses)
            grad_norm = self._descend(loss, rows)
        self.n_updates += 1
        self._update_targets()
        prediction = prediction.detach()
        metrics = {"loss": loss.item(), "value_mean": prediction.mean().item(), "grad_norm": grad_norm}
        details = {"prediction": prediction, "target": target}
        return Update(metrics | self._metrics, rows.sequence_means(errors) if priorities else None, details)

    @torch.no_grad()
    def priorities(self, batch: Arrays) -> Tensor:
        rows = self._read(batch, learning=False)
        rows.check_finite()
        return rows.sequence_means(self._compare(*self._predict(rows, [self.policy]), rows)[1])

    def share_gradients(self, add_up: Callable[[Tensor], object]) -> None:
        self.optimiser.add_up = add_up

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: network.state_dict() for name, network in self._own_networks().items()},
            "optimiser": self.optimiser.state_dict(),
            "n_updates": self.n_updates,
            **({"noise": self._generator.get_state()} if self.settings._is_noisy else {}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, network in self._own_networks().items():
            network.load_state_dict(state[name])
        self.optimiser.load_state_dict(state["optimiser"])
        self.n_updates = state["n_updates"]
        if self.settings._is_noisy:
            self._generator.set_state(state["noise"])

    def _own_networks(self) -> dict[str, ValuePolicy]:
        """Return every network but the policy, by the name under which it is saved."""
        others = [network for network in (*self._targets, *self._online) if network is not self.policy]
        return dict(zip(("target", "twin_target", "twin"), others, strict=False))

    def _build_twin(self) -> ValuePolicy:
        return type(self.policy)(self.settings, self.policy.task)

    def _lr(self) -> float:
        return self.settings._lr_at(self.n_updates, self.settings.lr_updates)

    def _descend(self, loss: Tensor, rows: StepRows) -> float:
        self.optimiser.set_lr(self._lr())
        try:
            return self.optimiser.step(loss)
        except FloatingPointError as error:
            rows.check_finite()
            raise FloatingPointError(f"{error}, on finite data. Lower lr, or set normalise_reward.") from None

    @torch.no_grad()
    def _update_targets(self) -> None:
        if self.target is self.policy:
            return
        for target, online in zip(self._targets, self._online, strict=True):
            if self.settings.tau is not None:
                torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), self.settings.tau)
            elif self.n_updates % self.settings.target_every == 0:
                target.load_state_dict(online.state_dict())

    def _read(self, batch: Arrays, *, learning: bool = True) -> StepRows:
        """Return the checked steps of `batch`. `learning` is False if they are only to be rated."""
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
            rows.check_finite()  # One NaN would stay in the statistics for good.
        policy.inputs.observe(rows.before)
        if policy.state_norm is not None:
            policy.state_norm.update(rows.before["state"])
        if policy.reward_norm is not None:
            policy.reward_norm.update(self._reward(rows).reshape(-1, 1))

    def _predict(self, rows: StepRows, valuers: list[ValuePolicy]) -> tuple[Tensor, Tensor]:
        """Return the value of each step's actions, and its target under the lowest of the `valuers`."""
        policy, reward = self.policy, self._reward(rows)
        if policy.reward_norm is not None:
            reward = policy.reward_norm(reward)
        if "state" in self._frame_fields:
            for frame in (rows.before, rows.after):
                state = frame["state"].float()
                frame["state"] = state if policy.state_norm is None else policy.state_norm(state)
        prediction, next_features = self._estimate(policy, rows)
        return prediction, self._target(rows, reward, next_features, valuers)

    def _estimate(self, network: ValuePolicy, rows: StepRows) -> tuple[Tensor, Tensor | None]:
        """Return the value of each step's actions and, if they come for free, the features after it."""
        features, next_features = self._encode(network.features, rows)
        if network is self.policy:
            self._metrics = network.value.metrics(features, rows.before)
        return network.value(features, rows.select(rows.steps["action"]).long(), rows.before), next_features

    def _compare(self, prediction: Tensor, target: Tensor, rows: StepRows) -> tuple[Tensor, Tensor]:
        """Return the losses [N, X], and the absolute errors [N, X] that become priorities."""
        losses = torch.nn.functional.mse_loss(prediction, target, reduction="none")
        return losses, (prediction.detach() - target).abs()

    def _encode(self, encode: Encode, rows: StepRows) -> tuple[Tensor, Tensor | None]:
        """Return the features before each step and, if a memory gives them for free, after it."""
        if not self.policy.encoder.memory_size:
            return _encode_alone(encode, rows.before), None
        features, _ = encode(rows.frames, None, rows.frame_counts())
        return rows.select(features[:-1]), rows.select(features[1:].detach())

    def _encode_after(self, encode: Encode, rows: StepRows) -> Tensor:
        if not self.policy.encoder.memory_size:
            return _encode_alone(encode, rows.after)
        return rows.select(encode(rows.frames, None, rows.frame_counts())[0][1:])

    @torch.no_grad()
    def _target(
        self, rows: StepRows, reward: Tensor, next_features: Tensor | None, valuers: list[ValuePolicy]
    ) -> Tensor:
        goes_on = ~rows.select(rows.steps["terminated"] | rows.steps["truncated"]).unsqueeze(-1)
        mask = usable_mask(rows.after["action_mask"], rows.after["alive"] & goes_on)
        rows.after["action_mask"] = self.policy.allowed(mask)
        next_value = self._bootstrap(rows, next_features, valuers)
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

    def _bootstrap(self, rows: StepRows, next_features: Tensor | None, valuers: list[ValuePolicy]) -> Tensor:
        """Return the value [N, ...] of the frame after each step."""
        chooser = valuers[0] if self.settings._target_mode == "target" else self.policy
        features = {} if next_features is None else {self.policy: next_features}
        for network in (chooser, *valuers):
            if network not in features:
                features[network] = self._encode_after(network.features, rows)
        values = [
            self._next_value(chooser.value, features[chooser], valuer.value, features[valuer], rows.after)
            for valuer in valuers
        ]
        return values[0] if len(values) == 1 else torch.minimum(*values)

    def _next_value(
        self, chooser: TeamValue, seen: Tensor, valuer: TeamValue, features: Tensor, after: Rows
    ) -> Tensor:
        """Return what `valuer` makes of the actions that `chooser` picks from the features it has `seen`."""
        return valuer(features, chooser.greedy(seen, after), after)


def _encode_alone(encode: Encode, frames: Rows) -> Tensor:
    features, _ = encode(one_step(frames), None, None)
    return features.squeeze(0)
