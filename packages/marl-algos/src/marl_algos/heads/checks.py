"""Trial calls of a user's actor."""

from typing import Any

import torch

from marl_algos.core.actions import DISCRETE, action_shape, refusal_of_actions
from marl_algos.core.frames import Sequences, one_step
from marl_algos.core.interfaces import Frames, Needs, Sizes
from marl_algos.core.trials import TRIAL_ROWS, blank_frames, check_shape, trial
from marl_algos.heads.actors import Actor
from marl_algos.heads.base import Head
from marl_algos.heads.categorical import CategoricalHead


def check_actor(name: str, actor: object, task: Sizes, needs: Needs) -> None:
    """Refuse an actor that gives no joint action, or no probability for one."""
    if not (isinstance(actor, Actor) and isinstance(actor.head, Head)):
        raise ValueError(f"make_actor of {name} must return an Actor(encoder, CategoricalHead(scores)).")
    if task.action_parts is not None and isinstance(actor.head, CategoricalHead):
        raise ValueError(refusal_of_actions(f"The CategoricalHead of {name}", (DISCRETE,), task))
    for n_rows in TRIAL_ROWS:
        _check_rows(f"The actor of {name}", actor, task, one_step(blank_frames(task, needs.to_act, n_rows)))


def _check_rows(what: str, actor: Any, task: Sizes, frames: Frames) -> None:
    n_rows, _ = team = frames["alive"].shape[1:]
    if isinstance(actor.head, CategoricalHead) and not actor.encoder.features.per_target:
        scores = trial(actor, lambda tried: tried.head.scores(tried.encoder(frames)[0][0]), what)
        expected = [*team, task.n_actions]
        check_shape(scores, expected, what, f"Return a score for each agent and action: {expected}.")
    distribution = trial(actor, lambda tried: tried(Sequences(frames, {})).distribution, what)
    shape = [*team, *action_shape(task)]
    check_shape(distribution.choose(None), shape, what, f"Choose an action for each agent: {shape}.")
    log_prob = distribution.log_prob(torch.zeros(shape, dtype=None if task.action_parts else torch.int64))
    if log_prob.shape != team:
        check_shape(log_prob, (n_rows, 1), f"{what}, as its log_prob,", "Return [rows, agents] or [rows, 1].")
