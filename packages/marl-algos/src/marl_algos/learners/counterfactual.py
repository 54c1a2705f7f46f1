"""COMA's critic values each of an agent's actions, given those of the others."""

import torch
from torch import Tensor

from marl_algos.core.frames import Sequences, one_step, usable_mask
from marl_algos.heads.actors import Actor
from marl_algos.learners.rollouts import Rollout, stored_memory


@torch.no_grad()
def add_actions(rollout: Rollout, actor: Actor, generator: torch.Generator) -> None:
    """Give every frame an "action". Where a rollout or a time limit cut play short, one is drawn."""
    taken = rollout.steps["action"].long().where(rollout.valid.unsqueeze(-1), 0)
    actions = rollout.frames["action"] = torch.cat([taken, torch.zeros_like(taken[:1])])
    host = rollout.host
    followed = torch.cat([host.valid[1:], torch.zeros_like(host.valid[:1])])
    is_cut = host.valid & ~followed & ~host.steps["terminated"]
    if not is_cut.any():
        return
    cut = host.select(is_cut)
    before = {name: values[cut] for name, values in rollout.before.items()}
    after = before | {name: values[cut] for name, values in rollout.after.items()}
    after["action_mask"] = usable_mask(after["action_mask"])
    memory = stored_memory(before)
    for rows in (before, after):
        distribution, memory, _ = actor(Sequences(one_step(rows), memory))
    draws = torch.rand(after["alive"].shape, generator=generator)
    actions[1:][is_cut] = distribution.choose(draws.to(actions.device))


@torch.no_grad()
def expected_values(rollout: Rollout, actor: Actor, values: Tensor) -> Tensor:
    """Return the mean [N, A] of `values` [N, A, U] over each agent's own policy."""
    whole, probs = rollout.whole(), torch.empty_like(values)
    probs[whole.rows(whole.frames["row"])] = actor(whole).distribution.log_probs.exp()
    return (probs * values).sum(-1)
