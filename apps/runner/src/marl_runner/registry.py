"""Algorithms by name. They are imported on first use, since torch is slow to load."""

import dataclasses
import pkgutil
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin, get_type_hints

from marl_envs.lookup import Claims, declared_plugins, resolve_claims, suggest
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


def algorithm_plugins() -> Claims:
    """Return the algorithms that other packages add."""
    ours = {(name, target) for name, (target, _) in ALGORITHMS.items()}  # marl-morl declares its own too.
    others = [
        plugin for plugin in declared_plugins("marl.algorithms") if (plugin.name, plugin.target) not in ours
    ]
    return resolve_claims(others, "algorithm", ALGORITHMS.__contains__)


def find_algorithm(name: object) -> type["Algorithm"]:
    if isinstance(name, str) and name in ALGORITHMS:
        return pkgutil.resolve_name(ALGORITHMS[name][0])
    claims = algorithm_plugins()
    if str(name) in claims.refused:
        raise UsageError(claims.refused[str(name)])
    if not isinstance(name, str) or name not in claims.usable:
        advice = suggest(str(name).lower(), [*ALGORITHMS, *claims.usable])
        raise UsageError(f"Unknown algorithm {name!r}. {advice} If a plug-in adds it, install that.")
    from marl_algos.saving import find_class

    try:
        kind = find_class(name)
    except ValueError as error:
        raise UsageError(str(error)) from error
    assert kind is not None
    if fault := _fault_in_settings(kind):
        raise UsageError(f"The algorithm {name!r} of {claims.usable[name].package} is broken: {fault}.")
    return kind


def _fault_in_settings(kind: type["Algorithm"]) -> str | None:
    """Find a setting that config.toml cannot hold, now and not when the run is resumed."""
    try:
        hints = get_type_hints(kind)
    except NameError as error:
        return f"the types of its settings cannot be read ({error}). Import them at run time"
    for setting in dataclasses.fields(kind):
        if not _is_plain(hints[setting.name]):
            return (
                f"its setting {setting.name} has the type {hints[setting.name]}. "
                "Use int, float, bool, str, a Literal of lower-case words, or tuple[X, ...] of one of these"
            )
        if setting.default is setting.default_factory is dataclasses.MISSING:
            return f"its setting {setting.name} has no default. Give it one"
    return None


def _is_plain(hint: Any) -> bool:
    origin, options = get_origin(hint), get_args(hint)
    if origin is Literal:
        return all(isinstance(word, str) and word == word.lower() for word in options)
    if origin in (Union, UnionType):
        return all(map(_is_plain, options))
    if origin is tuple:
        return options[1:] == (...,) and _is_plain(options[0])
    return hint in (int, float, bool, str, NoneType)
