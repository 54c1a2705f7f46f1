"""Which settings the shared parts read, and why the others have no effect. Each reason is by field."""

from collections.abc import Collection

from torch import nn

from marl_algos.core.actions import CONTINUOUS, DISCRETE
from marl_algos.core.interfaces import Task
from marl_algos.encoders.base import Encoder

Reasons = dict[str, str]

OF_INPUTS = frozenset({"last_action", "normalise_obs", "image_init"})
OF_AGENTS = frozenset({"sharing", "agent_id", "messages"})
OF_LAYERS = frozenset({"hidden", "activation", "norm", "init"})
OF_NETWORKS = OF_INPUTS | OF_AGENTS | OF_LAYERS
"""The settings that some networks read and others do not."""
OF_MLP_HEAD = frozenset({"init", "sharing"})


def idle(why: str, *names: str, when: object = True) -> Reasons:
    """Give each of the `names` the reason `why`, `when` that holds."""
    return dict.fromkeys(names if when else (), why)


def read_by_encoder(kind: str | type[nn.Module]) -> frozenset[str]:
    """Return what `make_encoder` reads for an encoder of this `kind`, beyond a class's own arguments."""
    if kind == "graph":
        return frozenset({"activation", "normalise_obs", "messages"})
    if isinstance(kind, str):
        return OF_NETWORKS
    # The convolutions inside any encoder start as `image_init` says.
    return frozenset({"image_init", "messages"}) if issubclass(kind, Encoder) else OF_INPUTS | OF_AGENTS


def idle_in_schedule(settings: object, start: str, end: str, duration: str) -> Reasons:
    """Return those of a schedule's three `settings`, which are given by name, that leave it as it is."""
    first, last, length = (getattr(settings, name) for name in (start, end, duration))
    if last is None:
        return {duration: f"without algo.{end}, algo.{start} stays constant"}
    at_once = idle(f"with algo.{duration}=0, algo.{end} holds from the start", start, when=not length)
    return at_once | idle(f"algo.{end} equals algo.{start}", duration, when=first == last)


def idle_in_graph_layer(layer: str, history: int) -> Reasons:
    """Return the settings of the graph encoder that this kind of `layer` does not read."""
    why = f"algo.graph_layer={layer} does not read it"
    if layer == "relational":
        return idle(f"{why}; use pair or attention", "graph_heads", "pooling")
    only_relational = ["feed_inputs"] if layer == "attention" and history else ["feed_inputs", "aggregate"]
    stacks = ("graph_layers", "shared_update")
    return idle(f"{why}; use relational", *only_relational) | idle(
        f"{why}; use attention or relational", *stacks, when=layer == "pair"
    )


def idle_on_graphs(layer: str, *, picks_nodes: bool) -> Reasons:
    """Return the further settings that the encoder does not read where the observations are graphs."""
    reasons = idle("the nodes of an observed graph always share their update network", "shared_update")
    reasons["length_unit"] = "in an observed graph a position is a feature like any other"
    reasons |= idle(f"algo.graph_layer={layer} does not read it", "aggregate", when=layer == "attention")
    return reasons | idle("no action picks a node; see env.plain_actions", "targets", when=not picks_nodes)


def idle_for_actions(kinds: Collection[str]) -> Reasons:
    """Return the settings of an on-policy actor that none of these `kinds` of action has a use for."""
    has_no_reals = {CONTINUOUS, "mixed"}.isdisjoint(kinds)
    reasons = idle("the actions hold no real numbers", "action_std", "action_std_min", when=has_no_reals)
    reasons |= idle("the actions aim at no unit", "hierarchical_actor", when=DISCRETE not in kinds)
    epsilons = ("epsilon_start", "epsilon_end", "epsilon_steps", "epsilon_schedule")
    return reasons | idle(
        "real numbers are explored by algo.action_std", *epsilons, when=set(kinds) == {CONTINUOUS}
    )


def idle_in_coordination(graph: object, task: Task | None) -> Reasons:
    """Return the settings of a coordination graph that are left without edges to act on."""
    if task is not None and task.n_agents == 1:
        return idle("one agent has no pairs to coordinate", "graph", "rank", "rounds")
    return idle("algo.graph has no edges", "rank", "rounds", when=graph in ("empty", 0, ()))
