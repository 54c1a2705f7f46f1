"""The one on-policy update, behind IAC, Central-V, COMA, the joint learners, PPO and MACKRL."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from marl_algos.actor_critic.actors import Sequences
from marl_algos.actor_critic.critics import Critic, StateInputs
from marl_algos.actor_critic.distributions import Distribution
from marl_algos.actor_critic.policy import ActorCriticPolicy, has_memory
from marl_algos.actor_critic.rollouts import Rollout
from marl_algos.actor_critic.scaling import restored, scale_rewards, standardised
from marl_algos.batches import fill_absent
from marl_algos.graphs import UnitInputs
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Arrays, Learner, Update
from marl_algos.optimisers import NonFiniteGradient, Optimiser, generator_for
from marl_nets import RunningNorm
from marl_ops import n_step_return, td_lambda_return


class ActorCriticLearner(Learner):
    """Learns from fresh rollouts. A critic's memory carries over, so they must come in order."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        self.policy = policy
        self.settings = settings = policy.algorithm
        self.optimiser = Optimiser(
            policy, settings.optimiser, settings.lr, settings.max_grad_norm, adam_eps=1e-5
        )
        self.target: Critic | None = None
        if settings.update == "td":  # Both critics must read the same inputs, so they share the statistics.
            norms = {id(m): m for m in policy.critic.modules() if isinstance(m, RunningNorm)}
            self.target = copy.deepcopy(policy.critic, norms).requires_grad_(False)
        self.critic_steps = 0
        self._critic_memory: Tensor | None = None
        self._returns: Tensor | None = None
        self._weights = settings._reward_weights(policy.device)
        self._generator = generator_for(policy)
        self._log: dict[str, list[float]] = defaultdict(list)
        self._modules, self._has_memory = list(policy.modules()), has_memory(policy)

    def update(self, batch: Arrays, *, priorities: bool = False) -> Update:
        if priorities:
            raise ValueError(f"{self.settings.name} uses each step once, so it gives no priorities.")
        settings, rollout = self.settings, self._read(batch)
        self._log = defaultdict(list)
        self.optimiser.set_lr(settings._lr_at(self.env_steps, settings.lr_steps))
        self._update_statistics(rollout, StateInputs)
        if self.target is None:
            self._learn_together(rollout)
        else:
            self._learn_in_turn(rollout, self.target)
        # Last, so that the actor is trained on the inputs with which it acted.
        self._update_statistics(rollout, AgentInputs, UnitInputs)

        value, target, advantage = (rollout.before[name] for name in ("value", "target", "advantage"))
        metrics = {name: sum(values) / len(values) for name, values in self._log.items()}
        metrics["value_mean"] = value.mean().item()
        spread = target.var(correction=0).clamp(min=1e-12)
        metrics["explained_variance"] = (1 - (target - value).var(correction=0) / spread).clamp(min=-1).item()
        return Update(metrics, details={"prediction": value, "target": target, "advantage": advantage})

    def share_gradients(self, add_up: Callable[[Tensor], object]) -> None:
        self.optimiser.add_up = add_up

    def state_dict(self) -> dict[str, Any]:
        return {
            "target": None if self.target is None else self.target.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "critic_steps": self.critic_steps,
            "critic_memory": self._critic_memory,
            "returns": self._returns,
            "generator": self._generator.get_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.target is not None:
            self.target.load_state_dict(state["target"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.critic_steps = state["critic_steps"]
        self._critic_memory, self._returns = (
            None if (saved := state[name]) is None else saved.to(self.policy.device)
            for name in ("critic_memory", "returns")
        )
        self._generator.set_state(state["generator"])

    def _learn_together(self, rollout: Rollout) -> None:
        """PPO and A2C: fix the targets and advantages, then descend on both losses at once."""
        rows = rollout.before
        rows["value"], next_value = self._values(self.policy.critic, rollout)
        self._set_targets(rollout, next_value)
        self._set_advantages(rollout, rows["target"])
        for part in self._minibatches(rollout):
            self._descend(self._actor_loss(part) + self._critic_loss(part))
        self._critic_memory = rollout.last_critic_memory

    def _learn_in_turn(self, rollout: Rollout, target: Critic) -> None:
        """COMA's and MACKRL's: train the critic against its target, then step the actor on the TD error."""
        critic, rows = self.policy.critic, rollout.before
        rows["value"], next_value = self._values(target, rollout)
        self._set_targets(rollout, next_value)
        for part in [rollout.whole()] if has_memory(critic) else rollout.backwards_in_time():
            self._descend(self._critic_loss(part))
            self._count_critic_step(target)
        while self.optimiser.follow_others():  # Another process's episodes were longer.
            self._count_critic_step(target)
        rows["value"], next_value = self._values(critic, rollout)
        returns = rollout.returns(
            n_step_return, next_value, gamma=self.settings.gamma, n=self.settings.td_steps
        )
        self._set_advantages(rollout, returns)
        self._descend(self._actor_loss(rollout.whole()))
        self._critic_memory = rollout.last_critic_memory

    def _count_critic_step(self, target: Critic) -> None:
        self.critic_steps += 1
        if self.critic_steps % self.settings.target_every == 0:
            target.load_state_dict(self.policy.critic.state_dict())

    def _read(self, batch: Arrays) -> Rollout:
        """Return the checked steps of `batch`, whose "reward" is now the one that is learned, [N, 1]."""
        rollout = Rollout(batch, self.policy, in_order=self._has_memory)
        reward = rollout.before["reward"].float() @ self._weights
        if (most := self.settings.reward_clip) is not None:
            reward = reward.clamp(-most, most)
        if share := self.settings.entropy_reward:
            surprise = -rollout.before["log_prob"].sum(-1, keepdim=True) / rollout.before["alive"].shape[-1]
            reward = reward + share * self.settings._entropy_weight(self.env_steps) * surprise
        if (norm := self.policy.return_norm) is not None:
            reward, self._returns = scale_rewards(rollout, reward, norm, self._returns, self.settings.gamma)
        rollout.before["reward"] = reward
        return rollout

    def _minibatches(self, rollout: Rollout) -> Iterator[Sequences]:
        settings = self.settings
        if settings.update == "ppo":
            yield from rollout.shuffled(
                settings.epochs, settings.minibatches, settings.chunk_length, self._generator
            )
            while self.optimiser.follow_others():  # Another process had data for more of them.
                pass
        else:
            yield rollout.whole()

    @torch.no_grad()
    def _values(self, critic: Critic, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return the values [N, X] before and after each step, in the units of the reward."""
        outputs = rollout.evaluate(critic, self._critic_memory)
        values = restored(self._value_of(outputs, rollout.frames), self.policy.value_norm)
        if critic.per_agent:
            values = fill_absent(values, rollout.frames["alive"])
        return rollout.select(values[:-1]), rollout.select(values[1:])

    def _value_of(self, outputs: Tensor, frames: Mapping[str, Tensor]) -> Tensor:
        """Map a critic's outputs [..., X, outputs] to the values [..., X]."""
        return outputs.squeeze(-1)

    def _set_targets(self, rollout: Rollout, next_value: Tensor) -> None:
        targets = rollout.returns(
            td_lambda_return, next_value, gamma=self.settings.gamma, lam=self.settings.lam
        )
        rollout.before["target"] = targets
        if self.policy.value_norm is not None:
            self.policy.value_norm.update(targets.reshape(-1, 1))

    def _set_advantages(self, rollout: Rollout, returns: Tensor) -> None:
        advantages = self._advantages(rollout, returns).expand_as(rollout.before["log_prob"])
        if self.settings.normalise_advantage:
            counted = advantages[_counted(advantages, rollout.before["alive"])]
            advantages = (advantages - counted.mean()) / (counted.std(correction=0) + 1e-8)
        rollout.before["advantage"] = advantages

    def _advantages(self, rollout: Rollout, returns: Tensor) -> Tensor:
        return returns - rollout.before["value"]

    def _actor_loss(self, part: Sequences) -> Tensor:
        return self._policy_loss(self.policy.actor(part)[0], part)

    def _critic_loss(self, part: Sequences) -> Tensor:
        return self._value_loss(self.policy.critic(part)[0], part)

    def _policy_loss(self, distribution: Distribution, part: Sequences) -> Tensor:
        settings = self.settings
        action, advantage, acted, alive = (
            part.rows(part.frames[name]) for name in ("action", "advantage", "log_prob", "alive")
        )
        log_prob, counted = distribution.log_prob(action.long()), _counted(advantage, alive)
        if settings.update == "ppo":
            shift = (log_prob - acted).clamp(max=20)
            ratio = shift.exp()
            gain = torch.minimum(
                ratio * advantage, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantage
            )
            with torch.no_grad():
                clipped = ((ratio - 1).abs() > settings.clip).float()
                self._note(kl=_mean(ratio - 1 - shift, counted), clip_fraction=_mean(clipped, counted))
        else:
            gain = log_prob * advantage
        # A factor for the whole team is a sum over its agents.
        agents = alive.shape[-1] // log_prob.shape[-1]
        with torch.set_grad_enabled(settings.entropy > 0):
            entropy = _mean(distribution.entropy(), counted) / agents
        loss = -_mean(gain, counted) / agents
        with torch.no_grad():
            self._note(actor_loss=loss, entropy=entropy, **distribution.metrics())
        return loss - settings._entropy_weight(self.env_steps) * entropy

    def _value_loss(self, outputs: Tensor, part: Sequences) -> Tensor:
        settings = self.settings
        value = part.rows(self._value_of(outputs, part.frames))
        target = standardised(part.rows(part.frames["target"]), self.policy.value_norm)
        losses = self._squared(value, target)
        if settings.update == "ppo" and (reach := settings.value_clip) is not None:
            old = standardised(part.rows(part.frames["value"]), self.policy.value_norm)
            losses = torch.maximum(losses, self._squared(value.clamp(old - reach, old + reach), target))
        loss = _mean(losses, _counted(losses, part.rows(part.frames["alive"])))
        self._note(critic_loss=loss)
        return loss if settings.update == "td" else settings.value_weight * loss

    def _squared(self, value: Tensor, target: Tensor) -> Tensor:
        if (delta := self.settings.huber_delta) is None:
            return (value - target).square()
        return 2 * torch.nn.functional.huber_loss(value, target, reduction="none", delta=delta)

    def _descend(self, loss: Tensor) -> None:
        try:
            self._note(grad_norm=self.optimiser.step(loss), skipped=0.0)
        except NonFiniteGradient:
            self._note(skipped=1.0)
        except FloatingPointError as error:
            raise FloatingPointError(f"{error}, on finite data. Lower lr, or set normalise_value.") from None

    def _update_statistics(self, rollout: Rollout, *kinds: Any) -> None:
        for module in self._modules:
            if isinstance(module, kinds):
                module.observe(rollout.before)

    def _note(self, **metrics: Tensor | float) -> None:
        for name, value in metrics.items():
            self._log[name].append(value.item() if isinstance(value, Tensor) else value)


def _counted(values: Tensor, alive: Tensor) -> Tensor:
    """Return which of `values` [N, X] belong in a loss: those of living agents, or of a team that has any."""
    return alive if values.shape == alive.shape else alive.any(-1, keepdim=True)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return values.where(counted, 0.0).sum() / counted.sum().clamp(min=1)
