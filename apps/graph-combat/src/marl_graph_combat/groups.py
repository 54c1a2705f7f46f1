"""Who is grouped with whom by a trained hierarchical mixer."""

from typing import Any, NamedTuple

import numpy as np
import torch

import marl_runner
from marl_algos import load_policy
from marl_nets import Units
from marl_runner.experiments import markdown_table, median_and_each

UNIT_TYPES = ("marine", "marauder", "stalker", "zealot", "zergling", "hydralisk")
TYPE_FEATURES = slice(4, 4 + len(UNIT_TYPES))


class Grouping(NamedTuple):
    """Means over the steps of some battles, and over the allies who live at each. NaN if there are none."""

    by_type: np.ndarray
    """[types, groups]: the share by which a unit of each type belongs to each group."""
    alike: float
    """The chance that two allies of one type share a group."""
    unlike: float
    """The same for two of different types."""
    largest: float
    """The share of the group with most members."""


def summarise(membership: np.ndarray, types: np.ndarray) -> Grouping:
    """Sum up `membership` [steps, A, groups] and one-hot `types` [steps, A, types]. The dead have zeros."""
    totals = np.einsum("sat,sag->tg", types, membership)
    living, others = types.sum(-1), 1 - np.eye(types.shape[1])
    pairs = living[:, :, None] * living[:, None] * others
    alike = types @ types.swapaxes(1, 2) * others
    together = membership @ membership.swapaxes(1, 2)
    with np.errstate(invalid="ignore"):
        return Grouping(
            totals / totals.sum(1, keepdims=True),
            (together * alike).sum() / alike.sum(),
            (together * (pairs - alike)).sum() / (pairs - alike).sum(),
            totals.sum(0).max() / totals.sum(),
        )


@torch.no_grad()
def watch_groups(run: marl_runner.Run, battles: int) -> Grouping:
    """Play greedy battles with a `graph-hqmix` policy that has no history, and ask its mixer at each step."""
    policy: Any = load_policy(run.folder / "policy.safetensors")
    memberships, types = [], []

    def record(step: Any) -> None:
        rows = policy.read(step.frame, None)
        features, _ = policy.encoder({name: values[None] for name, values in rows.items()})
        own, units = policy.encoder.features.own(features[0]), Units.of(rows)
        memberships.append(policy.value.mixer.membership(own, units).numpy())
        types.append(units.features[:, : own.shape[1], TYPE_FEATURES].numpy())

    marl_runner.evaluate(run, episodes=battles, on_step=record)
    return summarise(np.concatenate(memberships), np.concatenate(types))


def grouping_table(groupings: dict[str, list[Grouping]]) -> str:
    """Return, for each label's seeds, the figures that do not depend on how groups are numbered."""
    titles = ["Mixer", "Together, if of one type", "Together, if of two types", "The largest group's share"]
    rows = (
        [
            label,
            *(median_and_each([getattr(seed, name) for seed in seeds], 2) for name in Grouping._fields[1:]),
        ]
        for label, seeds in groupings.items()
    )
    return markdown_table(titles, rows)
