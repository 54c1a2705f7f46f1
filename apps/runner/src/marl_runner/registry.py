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
    "ippo": ("marl_algos:IPPO", "PPO for each agent, with a critic on its own history"),
    "mappo": ("marl_algos:MAPPO", "PPO for each agent, with a critic of the state"),
    "iac": ("marl_algos:IAC", "Independent actor-critic, on each agent's own TD error"),
    "central-v": (
        "marl_algos:CentralV",
        "Independent actors updated as one policy, with a critic of the state",
    ),
    "coma": ("marl_algos:COMA", "Each agent's advantage is over its own other actions"),
    "jal": ("marl_algos:JAL", "One policy over joint actions that sees all; not decentralised"),
    "ck-jal": ("marl_algos:CKJAL", "One policy over joint actions, on the team's common knowledge"),
    "mackrl": ("marl_algos:MACKRL", "Pairs act on their common knowledge, or delegate to their members"),
    "graph-qmix": ("marl_algos:GraphQMIX", "Q-learning on a graph of units, with a mixer for any team size"),
    "graph-hqmix": ("marl_algos:GraphHQMIX", "The same, with agents mixed in learned groups"),
    "graph-ac": ("marl_algos:GraphAC", "Soft actor-critic on a graph of units, with twin critics"),
    "graph-shared-ac": ("marl_algos:GraphSharedAC", "The same, with one encoder for actor and critic"),
    "graph-pg": ("marl_algos:GraphPG", "The policy gradient of whole episodes, on a graph of units"),
    "bgn": ("marl_algos:BGN", "A recurrent actor-critic that also learns to predict the exact belief"),
    "ah-ch": ("marl_algos.belief.grounded:AhCh", "The same without that loss"),
    "ah-cb": ("marl_algos.belief.grounded:AhCb", "The actor reads the history, and the critic the belief"),
    "ah-cs": ("marl_algos.belief.grounded:AhCs", "The critic reads the state"),
    "ah-chs": ("marl_algos.belief.grounded:AhChs", "The critic reads the history and the state"),
    "ah-csb": ("marl_algos.belief.grounded:AhCsb", "The critic reads the state and the belief"),
    "ab-cb": ("marl_algos.belief.grounded:AbCb", "Both read the belief, so the filter is needed to act"),
    "af-cf": ("marl_algos.belief.grounded:AfCf", "Both read the last few frames"),
    "bc": ("marl_algos:BC", "Behaviour cloning of the solver, or of a trained ab-cb"),
    "envelope": (
        "marl_morl:Envelope",
        "One network of vector values, for every trade-off of several objectives",
    ),
    "scalarised": ("marl_morl:Scalarised", "One network of utilities, for every trade-off"),
    "ols": ("marl_morl:OLS", "Optimistic linear support: a scalar policy for each corner weight"),
    "gpi-ls": ("marl_morl:GPILS", "One network, trained on corner weights, that acts by policy improvement"),
    "mo-vdn": ("marl_morl:MOVDN", "Envelope for a team, whose vector value is the sum of the agents'"),
    "mo-dcg": ("marl_morl:MODCG", "Envelope for a team, with vector utilities and payoffs on a graph"),
}


def find_algorithm(name: object) -> type["Algorithm"]:
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise UsageError(f"Unknown algorithm {name!r}. {suggest(str(name).lower(), ALGORITHMS)}")
    return pkgutil.resolve_name(ALGORITHMS[name][0])
