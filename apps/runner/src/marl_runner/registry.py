"""Algorithms by name. They are imported on first use, since torch is slow to load."""

import pkgutil
from typing import TYPE_CHECKING

from marl_envs.errors import suggest
from marl_runner.errors import UsageError

if TYPE_CHECKING:
    from marl_algos import Algorithm

ALGORITHMS = {
    "iql": ("marl_algos:IQL", "Independent Q-learning; with one agent, DQN"),
    "vdn": ("marl_algos:VDN", "The team's value is the sum of the agents'"),
    "qmix": ("marl_algos:QMIX", "A monotone mix of the agents' values, weighted by the state"),
    "dcg": ("marl_algos:DCG", "Utilities and pairwise payoffs on a graph, maximised by max-plus"),
    "dcg-s": ("marl_algos:DCGS", "DCG with a bias that reads the state in training"),
}


def find_algorithm(name: object) -> type["Algorithm"]:
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise UsageError(f"Unknown algorithm {name!r}. {suggest(str(name).lower(), ALGORITHMS)}")
    return pkgutil.resolve_name(ALGORITHMS[name][0])
