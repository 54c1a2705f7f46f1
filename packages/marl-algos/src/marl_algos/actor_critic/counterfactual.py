"""COMA: the critic values each of an agent's actions, given those of the others."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_algos.actor_critic.actors import Sequences
from marl_algos.actor_critic.learner import ActorCriticLearner
from marl_algos.actor_critic.rollouts import Rollout, stored_memory
from marl_algos.actor_critic.scaling import restored
from marl_algos.inputs import one_step, usable_mask
from marl_algos.interfaces import Arrays


class CounterfactualLearner(ActorCriticLearner):
    """Its targets use the actions taken next, and its baseline averages over an agent's own action."""

    @torch.no_grad()
    def _read(self, batch: Arrays) -> Rollout:
        """Give every frame an "action". Where a rollout or a time limit cut play short, one is drawn."""
        rollout = super()._read(batch)
        taken = rollout.steps["action"].long().where(rollout.valid.unsqueeze(-1), 0)
        actions = rollout.frames["action"] = torch.cat([taken, torch.zeros_like(taken[:1])])
        followed = torch.cat([rollout.valid[1:], torch.zeros_like(rollout.valid[:1])])
        cut = rollout.valid & ~followed & ~rollout.steps["terminated"]
        if cut.any():
            actions[1:][cut] = self._next_actions(rollout, rollout.select(cut))
        return rollout

    def _next_actions(self, rollout: Rollout, cut: Tensor) -> Tensor:
        before = {name: values[cut] for name, values in rollout.before.items()}
        after = before | {name: values[cut] for name, values in rollout.after.items()}
        after["action_mask"] = usable_mask(after["action_mask"], torch.zeros_like(after["alive"]))
        memory = stored_memory(before)
        for rows in (before, after):
            distribution, memory = self.policy.actor(Sequences(one_step(rows), memory))
        draws = torch.rand(after["alive"].shape, generator=self._generator)
        return distribution.choose(draws.to(cut.device))

    def _value_of(self, outputs: Tensor, frames: Mapping[str, Tensor]) -> Tensor:
        return outputs.gather(-1, frames["action"].long().unsqueeze(-1)).squeeze(-1)

    @torch.no_grad()
    def _advantages(self, rollout: Rollout, returns: Tensor) -> Tensor:
        outputs = rollout.select(rollout.evaluate(self.policy.critic, self._critic_memory)[:-1])
        values = restored(outputs, self.policy.value_norm)
        whole = rollout.whole()
        probs = torch.empty_like(values)
        probs[whole.rows(whole.frames["row"])] = self.policy.actor(whole)[0].log_probs.exp()
        return self._value_of(values, rollout.before) - (probs * values).sum(-1)
