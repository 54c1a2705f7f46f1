"""The settings that every method with a neural network has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import nn

from marl_algos.core.accrual import LAST_REWARD, Accrual, widened
from marl_algos.core.actions import ActionParts
from marl_algos.core.glimpse import Glimpse
from marl_algos.core.graphs import ENTITY_FIELDS, has_graphs
from marl_algos.core.interfaces import Algorithm, Needs, Policy, Sizes, Task
from marl_algos.core.objectives import EpisodeUtility, Objective, OwnReward, TeamReward
from marl_algos.core.optimiser import Descent
from marl_algos.core.own_code import overrides
from marl_algos.core.randomness import seeded
from marl_algos.core.schedules import Schedule
from marl_algos.core.units import RewardUnits
from marl_algos.encoders.base import Encoder
from marl_algos.encoders.graph import LENGTH_SCALE
from marl_algos.encoders.inputs import normalising_inputs
from marl_algos.encoders.modules import takes_memory
from marl_algos.families.defaults import graph_defaults, input_defaults
from marl_algos.families.idle import (
    OF_MLP_HEAD,
    OF_NETWORKS,
    Reasons,
    idle,
    idle_in_graph_layer,
    idle_on_graphs,
    read_by_encoder,
)
from marl_algos.families.ranges import network_ranges
from marl_algos.settings import POSITIVE, setting
from marl_algos.utilities import checked_name, utility_function
from marl_nets import ImageEncoder

MAX_WIDTH, MAX_HISTORY, MAX_LAYERS = 8192, 64, 16
MAX_DEPTH, MAX_ROUNDS = 1000, 10_000
"""The dense layers in a list, and the rounds of max-plus."""
NetworkKind = Literal["mlp", "gru", "lstm"]
EncoderKind = Literal["mlp", "gru", "lstm", "graph"] | type[nn.Module]
ALWAYS_READ = ("obs", "action_mask", "alive", "first", "last_action")
BUILDERS = (
    *("make_policy", "_build_policy", "make_network", "make_networks"),
    *("make_actor", "make_critic", "make_critic_inputs"),
)
"""The methods with which a subclass can put in any inputs or memory that it likes."""
NEEDS_OF_NUMBA = (
    "the slower dense layer runs, as numba needs graph_layer=pair, activation=relu, pooling=softmax, "
    "and a graph_width that is a multiple of 8 times graph_heads"
)


def layers_setting(default: tuple[int, ...] | None, **metadata: Any) -> Any:
    """Declare the widths of a stack of dense layers."""
    return setting(default, 1, MAX_WIDTH, longest=MAX_DEPTH, **metadata)


def graph_setting(default: Any, *bounds: float, **metadata: Any) -> Any:
    """Declare a setting that only the graph encoder reads."""
    return setting(default, *bounds, only_with=("encoder", "graph"), **metadata)


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Algorithm):
    """A method that trains the agents' encoder, and whatever follows it, by gradient descent."""

    any_team: ClassVar[bool] = False
    """Whether nothing that it acts with depends on the team's size, once the encoder is a graph."""

    encoder: EncoderKind = "mlp"
    """gru and lstm put a memory after the dense layers. graph reads entities. A class is your own encoder."""
    hidden: tuple[int, ...] = layers_setting((64, 64), binds_weights=True)
    """Widths of the encoder's dense layers. A memory has the width of the last."""
    head_hidden: tuple[int, ...] = layers_setting(())
    """Widths of ReLU layers inside the heads that follow the encoder."""
    activation: Literal["relu", "elu", "gelu", "silu", "tanh", "mish"] = "relu"
    """The function after each dense layer of the encoder."""
    norm: Literal["none", "layer", "rms"] = "layer"
    """The normalisation before each activation of the encoder."""
    init: Literal["default", "orthogonal", "xavier", "kaiming"] = "default"
    """How the weights of the encoder and the heads start."""
    image_init: Literal["default", "kaiming"] = "default"
    """How those of the convolutions start. kaiming is needed to notice small things on a plain ground."""
    sharing: Literal["all", "heads", "none"] = "all"
    """What the agents share: everything, only the heads, or nothing."""
    agent_id: bool = True
    """Tell each agent which one it is."""
    messages: Literal["none", "mean", "attention"] = setting("none", binds_weights=True)
    """Before they act, agents hear the mean of the others' features, or what they attend to in those."""
    last_action: bool = setting(True, binds_weights=True)
    """Show each agent its previous action."""
    normalise_obs: bool = setting(False, binds_weights=True)
    """Standardise vector observations and the state by running statistics."""
    obs_unit: float = setting(1.0, POSITIVE, binds_weights=True)
    """Those statistics count a spread below a ten-thousandth of this as none."""
    utility: str | None = None
    """Maximise this function of an episode's vector return: min, product or your own PATH.py:FUNCTION."""
    reward_unit: float = setting(1.0, POSITIVE)
    """Training rewards are divided by this. Scores and predictions stay in the task's own units."""
    reward_offset: float = 0.0
    """Subtracted from training rewards first. A step that terminates pays all offsets still to come."""
    fixed_length: bool = False
    """No play can end an episode sooner or later, so the step that terminates need not pay them."""

    optimiser: Literal["adam", "adamw", "radam", "rmsprop", "soap"] = "adam"
    """RMSprop has alpha 0.99 and eps 1e-5. SOAP costs more than Adam for each step, and needs fewer."""
    weight_decay: float | None = setting(None, 0)
    """The optimiser's weight decay; none is 0.01 for adamw, and 0 for the others."""
    lr: float = setting(1e-3, POSITIVE)
    """Learning rate."""
    lr_end: float | None = setting(None, 0)
    """The rate moves linearly to this, which steadies the final policy; none keeps it constant."""
    max_grad_norm: float | None = setting(10.0, POSITIVE)
    """Larger gradients are scaled down to this norm."""

    execution: Literal["decentralised", "central"] = graph_setting("decentralised")
    """Whether an agent reads only the units that it sees, or all of them."""
    length_unit: float = graph_setting(LENGTH_SCALE, 1e-6, 1e9, binds_weights=True)
    """An edge's offset and distance are divided by this. A smaller one learns fine ranges sooner."""
    graph_layer: Literal["pair", "attention", "relational"] = graph_setting("pair")
    """One fast round of attention from agents to units, or a stack of either relational layer."""
    graph_width: int = graph_setting(32, 1, MAX_WIDTH)
    """The width of a unit's embedding."""
    graph_layers: int = graph_setting(1, 1, MAX_LAYERS)
    """Layers in the stack."""
    graph_hidden: tuple[int, ...] = layers_setting((64,), only_with=("encoder", "graph"))
    """Hidden widths of the MLPs inside each layer."""
    graph_norm: Literal["none", "layer", "rms"] = graph_setting("none", binds_weights=True)
    """The normalisation before each activation of those MLPs."""
    graph_heads: int = graph_setting(2, 1, MAX_WIDTH)
    """Attention heads."""
    pooling: Literal["softmax", "relu"] = graph_setting("softmax")
    """How attention turns scores into weights."""
    aggregate: Literal["sum", "mean"] = graph_setting("sum")
    """How a relational layer's messages, and the units of a past frame, are pooled."""
    shared_update: bool = graph_setting(False)
    """Let allies and enemies share a layer's update network."""
    feed_inputs: bool = graph_setting(False)
    """Show every relational layer the units' own features again."""
    history: int = graph_setting(0, 0, MAX_HISTORY)
    """Past frames that a GRU sums up for each decision."""
    backend: Literal["dense", "dgl", "numba"] = graph_setting("dense", always_warns=True)
    """What runs the layers. dgl is for large, sparse graphs; numba lets pair skip the dead and the unseen."""
    targets: bool = graph_setting(True)
    """The last actions aim at the entities that follow the agents, one action for each."""
    use_hold: bool = graph_setting(True)
    """With false, a living agent never takes the last action that has no target, unless it must."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden and (self.encoder != "mlp" or not self.head_hidden):
            raise ValueError("hidden=[] must have at least one width, such as [64].")
        if self.reward_offset and self.multi_objective:
            raise ValueError(f"reward_offset={self.reward_offset} needs one objective. Remove it.")
        if self.utility is not None:
            self._check_utility()
        if self.reward_offset and self.gamma == 1 and not self.fixed_length:
            raise ValueError("reward_offset needs a gamma below 1, or fixed_length=true.")
        if self.encoder != "graph":
            return
        if self.sharing != "all" and "sharing" not in self.defining_settings:
            raise ValueError(f"sharing={self.sharing} ties weights to agents. With encoder=graph, use all.")
        if self.graph_layer == "pair" and self.graph_width % self.graph_heads:
            raise ValueError(
                f"graph_width={self.graph_width} must be a multiple of graph_heads={self.graph_heads}."
            )
        if self.graph_layer == "pair" and (self.backend == "dgl" or self.graph_layers > 1):
            name = "backend=dgl" if self.backend == "dgl" else f"graph_layers={self.graph_layers}"
            raise ValueError(f"{name} needs graph_layer=attention or relational: pair is one dense layer.")

    def _check_utility(self) -> None:
        object.__setattr__(self, "utility", checked_name(self.utility))
        if self.multi_objective:
            raise ValueError(
                f"utility is one trade-off, but {self.name} learns them all. Remove it, or use a scalar "
                "algorithm such as mappo."
            )
        if self.weights is not None:
            raise ValueError("weights and utility each say how the objectives are traded off. Keep one.")
        if not self.fixed_length:
            self.refuse_changes("reward_offset", why="would reward a utility's episodes for their length")

    def check_objectives(self, n_objectives: int) -> None:
        if self.utility is None:
            super().check_objectives(n_objectives)

    def check_rewards(self, task: Task) -> None:
        super().check_rewards(task)
        if self.utility is not None and getattr(task, "own_rewards", False):
            raise ValueError("utility is of the whole team's return. Set team_reward to mean or sum.")

    def make_objective(self, policy: Any) -> Objective:
        """Return what the learner of `policy` maximises."""
        if self.utility is None:
            return (OwnReward if policy.task.own_rewards else TeamReward)(self.weights, policy.device)
        return EpisodeUtility(utility_function(self.utility), policy.accrual)

    def make_policy(self, task: Task, *, seed: int | None = None) -> Policy:
        """The policy is in evaluation mode. Its learner switches it over while it computes a loss."""
        policy = super().make_policy(task if self.utility is None else widened(Sizes.of(task)), seed=seed)
        if self.utility is not None:
            policy.task, policy.accrual = Sizes.of(task), Accrual(task.n_objectives, self.gamma)
        policy.eval()
        of_states = [getattr(module, "state_norm", None) for module in policy.modules()]
        for norm in filter(None, [*(inputs.norm for inputs in normalising_inputs(policy)), *of_states]):
            norm.epsilon *= self.obs_unit**2
        if self.image_init == "kaiming":
            with seeded(None if seed is None else seed + 1):
                for module in policy.modules():
                    if isinstance(module, ImageEncoder):
                        module.init_kaiming()
        return policy

    def defaults_for(self, task: Glimpse) -> dict[str, Any]:
        if has_graphs(task.extra_shapes) and self.encoder == "graph":
            return graph_defaults(task) | input_defaults(task)
        return input_defaults(task) if self.needs.observations else {}

    def search_ranges(self, run: Mapping[str, Any]) -> dict[str, Any]:
        # The discount of a front or of a utility is part of what is scored.
        is_free = not (self.multi_objective or self.utility)
        return network_ranges(run, is_on_policy=self.needs.is_on_policy, has_free_discount=is_free)

    def advice_without(self, field: str) -> str:
        if field in encoder_fields(self.encoder):
            return "Or use another encoder."
        return super().advice_without(field)

    @property
    def result_labels(self) -> dict[str, str]:
        if has_messages(self) and self.execution != "central" and "messages" not in self._idle(None):
            return {"execution": "communicating"}
        return {"execution": self.execution} if self.encoder == "graph" else {}

    def _idle(self, task: Task | None) -> Reasons:
        read = self._read_by_networks()
        reasons = {name: self._why_unread(name) for name in sorted(OF_NETWORKS - read)}
        reasons |= idle("it goes with algo.reward_offset", "fixed_length", when=not self.reward_offset)
        if not (self._standardises(read) or may_hold_anything(self)):
            reasons["obs_unit"] = "no input is standardised; it goes with algo.normalise_obs"
        if self.encoder == "graph":
            reasons |= idle_in_graph_layer(self.graph_layer, self.history)
            reasons |= idle(NEEDS_OF_NUMBA, "backend", when=self.backend == "numba" and not uses_numba(self))
            reasons["sharing"] = "agents on a graph always share their weights"
            reasons |= idle("every agent reads all units", "messages", when=self.execution == "central")
            if self.use_hold and not self.any_team:
                reasons["targets"] = f"{self.name} scores all of an agent's actions together"
        if has_graphs(shapes := getattr(task, "extra_shapes", {})):
            reasons |= idle_on_graphs(self.graph_layer, picks_nodes=shapes["graph.targets"][-1] > 0)
        if task is not None:
            reasons |= idle("the actions aim at no unit", "targets", "use_hold", when=ActionParts.of(task))
            reasons |= idle("the task has one agent", "sharing", "messages", when=task.n_agents == 1)
            reasons |= idle("the task has no images", "image_init", when=set(task.obs_shapes) <= {"obs"})
        if may_hold_anything(self) and (task is None or set(task.obs_shapes) - {"obs"}):
            reasons.pop("image_init", None)
        return reasons

    def _read_by_networks(self) -> frozenset[str]:
        """Return those of the settings `OF_NETWORKS` that at least one of its networks reads."""
        return read_by_encoder(self.encoder) | read_by_head(self)

    def _standardises(self, read: frozenset[str]) -> bool:
        """Say whether any input has running statistics, given what the networks `read`."""
        return self.normalise_obs and "normalise_obs" in read

    def _why_unread(self, name: str) -> str:
        if self.encoder == "graph":
            sizes = "; size it with algo.graph_width and algo.graph_hidden" if name == "hidden" else ""
            return f"the graph encoder does not read it{sizes}"
        if isinstance(self.encoder, type):
            return f"the encoder {self.encoder.__name__} has no required argument of that name"
        return f"no network of {self.name} reads it"


def has_messages(settings: NetworkSettings) -> bool:
    return settings.messages in ("mean", "attention")


def uses_numba(settings: NetworkSettings) -> bool:
    """Say whether the compiled kernels are asked for, and can run the graph encoder."""
    kinds = (settings.backend, settings.graph_layer, settings.activation, settings.pooling)
    return kinds == ("numba", "pair", "relu", "softmax") and not settings.graph_width % (
        8 * settings.graph_heads
    )


def learned_discount(settings: NetworkSettings) -> float:
    """Return the discount of what a learner is paid. With a utility, `gamma` is in the return already."""
    return settings.gamma if settings.utility is None else 1.0


def may_hold_anything(settings: NetworkSettings) -> bool:
    """Say whether the user's own code chooses what any of the networks reads and remembers."""
    kinds = [kind for kind in vars(settings).values() if isinstance(kind, type)]
    return overrides(settings, *BUILDERS) or any(map(reads_frames, kinds))


def read_by_head(settings: NetworkSettings) -> frozenset[str]:
    """Return those of the settings `OF_NETWORKS` that `make_head` reads."""
    kind = settings.encoder
    if getattr(kind, "features", Encoder.features) is not Encoder.features:  # It may get either head.
        return OF_MLP_HEAD | {"activation"}
    return frozenset({"activation"}) if kind == "graph" and settings.any_team else OF_MLP_HEAD


def reads_frames(kind: EncoderKind | None) -> bool:
    """Say whether an encoder picks its own fields from a frame, and so cannot be given just any vector."""
    return kind == "graph" or (isinstance(kind, type) and issubclass(kind, Encoder))


def is_recurrent(kind: EncoderKind) -> bool:
    if isinstance(kind, str):
        return kind in ("gru", "lstm")
    return kind.recurrent if issubclass(kind, Encoder) else takes_memory(kind)


def encoder_fields(kind: EncoderKind | None) -> tuple[str, ...]:
    """Return what an encoder reads beyond what every frame has."""
    if isinstance(kind, type) and issubclass(kind, Encoder):
        return tuple(name for name in kind.fields if name.partition(".")[0] not in ALWAYS_READ)
    return ENTITY_FIELDS if kind == "graph" else ()


def make_needs(
    settings: NetworkSettings, data: Any, reads: Iterable[str] = (), acts_on: Iterable[str] = (), **more: Any
) -> Needs:
    """Return what the encoder needs, with the fields that the method `reads` in training and `acts_on`."""
    to_act = (*acts_on, *encoder_fields(settings.encoder), *[LAST_REWARD] * (settings.utility is not None))
    is_graph = settings.encoder == "graph"
    return Needs(
        data=data,
        fields=tuple(dict.fromkeys((*reads, *to_act))),
        to_act=tuple(dict.fromkeys(to_act)),
        # An episode holds its own past, and a rollout stores the encoder's memory instead.
        history=settings.history if data in ("transitions", "sequences") else 0,
        any_team=is_graph and settings.any_team,
        observations=not is_graph,
        **more,
    )


def make_descent(settings: NetworkSettings, duration: int, **more: Any) -> Descent:
    """Return the optimiser's settings, with a rate that reaches its end after `duration` steps or updates."""
    return Descent(
        kind=settings.optimiser,
        lr=Schedule(settings.lr, settings.lr_end, duration),
        max_grad_norm=settings.max_grad_norm,
        weight_decay=settings.weight_decay,
        **more,
    )


def make_units(settings: NetworkSettings) -> RewardUnits:
    return RewardUnits(
        unit=settings.reward_unit,
        offset=settings.reward_offset,
        gamma=settings.gamma,
        fixed_length=settings.fixed_length,
    )


def built_by(settings: Algorithm, policy: Policy) -> Any:
    """Return `policy`, if these very `settings` built it."""
    if policy.algorithm != settings:
        raise ValueError(
            "The policy was built with other settings. Use policy.algorithm.make_learner(policy)."
        )
    return policy
