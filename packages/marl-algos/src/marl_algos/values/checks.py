"""Trial calls of a user's team value, head or mixer."""

import torch
from torch import Tensor, nn

from marl_algos.classes import is_built_in
from marl_algos.core.interfaces import Frames, Needs, Sizes
from marl_algos.core.trials import TRIAL_ROWS, blank_frames, check_shape, trial
from marl_algos.encoders.base import Features
from marl_algos.encoders.graph import count_targets
from marl_algos.values.team import MixedValue, TeamValue


def check_value(name: str, value: object, task: Sizes, features: Features, needs: Needs) -> None:
    """Refuse results that would spoil the loss: a spare axis broadcasts, and an empty team may give NaN."""
    if not isinstance(value, TeamValue):
        raise ValueError(f"make_value of {name} returned a {type(value).__name__}. Return a TeamValue.")
    entries = (1 + count_targets(task),) if features.per_target else ()
    for n_rows in TRIAL_ROWS:
        blank = torch.zeros(n_rows, task.n_agents, *entries, features.size)
        if isinstance(value, MixedValue) and not is_built_in(type(value.head)):
            _check_head(f"The head of {name}", value.head, blank, task)
        if type(value) is MixedValue and value.mixer is not None:
            _check_mixer(f"The mixer of {name}", value.mixer, n_rows, task)
        elif not is_built_in(type(value)):
            rows, seen = (blank_frames(task, fields, n_rows) for fields in (needs.fields, needs.to_act))
            _check_team(f"The value of {name}", value, blank, rows, seen)


def _check_head(what: str, head: nn.Module, features: Tensor, task: Sizes) -> None:
    expected = (len(features), task.n_agents, task.n_actions)
    values = trial(head, lambda tried: tried(features), what)
    check_shape(values, expected, what, f"Return a value for each agent and action: {list(expected)}.")


def _check_mixer(what: str, mixer: nn.Module, n_rows: int, task: Sizes) -> None:
    alive = (torch.arange(n_rows) != 1).unsqueeze(1).repeat(1, task.n_agents)
    arguments = torch.ones(alive.shape), alive, torch.ones(n_rows, task.state_size)
    team = trial(mixer, lambda tried: tried(*arguments), f"{what}, given values, alive and state,")
    check_shape(team, (n_rows,), what, "Return one value a row, as [rows] with no further axis.")
    if not team.isfinite().all():
        raise ValueError(f"{what} returned {team.tolist()} for a full and an empty team. Keep both finite.")


def _check_team(what: str, value: TeamValue, features: Tensor, rows: Frames, seen: Frames) -> None:
    n_rows, n_agents = team = rows["alive"].shape
    zeros = torch.zeros(team, dtype=torch.int64)
    values = trial(value, lambda tried: tried(features, zeros, rows), what)
    if getattr(values, "shape", None) != team:
        check_shape(
            values, (n_rows, 1), what, f"Return [rows, 1], or [rows, {n_agents}] if agents learn apart."
        )
    greedy = f"{what}, in greedy, which may not read the state,"
    actions = trial(value, lambda tried: tried.greedy(features, seen), greedy)
    check_shape(actions, team, greedy, f"Return an action for each agent: [rows, {n_agents}].")
    if (
        penalty := trial(value, lambda tried: tried.penalty(features, zeros, rows, values), what)
    ) is not None:
        check_shape(penalty, (n_rows,), f"{what}, as its penalty,", "Return one number a row.")
