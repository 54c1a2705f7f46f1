"""The actor-critics, each a choice of actor and critic."""

import logging
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from marl_algos.actor_critic import partitions
from marl_algos.actor_critic.actors import Actor, JointActor, OwnActor
from marl_algos.actor_critic.counterfactual import CounterfactualLearner
from marl_algos.actor_critic.critics import CounterfactualInputs, Critic, FlatCritic, StateInputs, UnitCritic
from marl_algos.actor_critic.settings import ActorCritic
from marl_algos.actor_critic.tree import TreeActor
from marl_algos.graphs import ReadsGraphs
from marl_algos.inputs import AgentInputs
from marl_algos.interfaces import Learner, Sizes
from marl_algos.settings import MAX_WIDTH, EncoderKind

log = logging.getLogger("marl")

AUTO_PARTITIONS, MAX_PARTITIONS = 105, 10_395
"""All those of 8 agents, and of 12."""
MAX_PAIR_ACTIONS = 20_000


@dataclass(frozen=True, kw_only=True)
class OwnActors(ActorCritic, ReadsGraphs):
    """A method in which each agent acts on its own history, and has its own probability in the update."""

    hierarchical_actor: bool = False
    """With the graph encoder: first choose between moving, holding and attacking, then among those."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder != "graph":
            self._refuse_changes(["hierarchical_actor"], f"needs encoder=graph, not {self.encoder}")

    def _build_actor(self, task: Sizes) -> Actor:
        return OwnActor(self, task, as_team=False)

    def _build_head(self, task: Sizes, feature_size: int, **options: Any) -> nn.Module:
        return super()._build_head(task, feature_size, hierarchical=self.hierarchical_actor)


@dataclass(frozen=True, kw_only=True)
class IPPO(OwnActors):
    """Independent PPO: each agent has its own probability ratio, and a critic on its own history."""

    name = "ippo"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder == "graph":
            self._refuse_changes(["critic_encoder"], "reads observations, but encoder=graph has entities")

    def _build_critic(self, task: Sizes) -> Critic:
        if self._has_unit_critic:
            return UnitCritic(self, task, per_agent=True)
        inputs = AgentInputs(task, last_action=self.last_action, normalise=self.normalise_obs)
        return FlatCritic(self, inputs, task.n_agents)


@dataclass(frozen=True, kw_only=True)
class IAC(IPPO):
    """Independent actor-critic: the same networks, with each agent's own TD error as its advantage."""

    name = "iac"
    _defining = ("update",)

    update: Literal["ppo", "a2c", "td"] = "td"


@dataclass(frozen=True, kw_only=True)
class Centralised(ActorCritic):
    """A method whose critic reads the state."""

    normalise_state: bool = True
    """Standardise the state by running statistics, even without `normalise_obs`."""

    @property
    def _reads_state(self) -> bool:
        return not self._has_unit_critic

    @property
    def _normalises_state(self) -> bool:
        return self.normalise_state or self.normalise_obs


@dataclass(frozen=True, kw_only=True)
class StateValued(Centralised):
    """A method whose critic gives one value of the state."""

    critic_last_actions: bool = False
    """Show the critic the previous joint action too."""

    def _build_critic(self, task: Sizes) -> Critic:
        if self._has_unit_critic:
            return UnitCritic(self, task, per_agent=False)
        inputs = StateInputs(task, last_actions=self.critic_last_actions, normalise=self._normalises_state)
        return FlatCritic(self, inputs, 1)


@dataclass(frozen=True, kw_only=True)
class MAPPO(StateValued, OwnActors):
    """Multi-agent PPO: each agent has its own probability ratio, and the critic reads the state."""

    name = "mappo"


@dataclass(frozen=True, kw_only=True)
class CentralV(StateValued, OwnActors):
    """Independent actors, updated as one policy over joint actions, with a critic of the state."""

    name = "central-v"

    def _build_actor(self, task: Sizes) -> Actor:
        return OwnActor(self, task, as_team=True)


@dataclass(frozen=True, kw_only=True)
class COMA(Centralised):
    """Each agent's advantage is over its own other actions, with those of its team held fixed."""

    name = "coma"

    update: Literal["ppo", "a2c", "td"] = "td"
    critic_encoder: EncoderKind | None = "mlp"

    def _build_actor(self, task: Sizes) -> Actor:
        return OwnActor(self, task, as_team=False)

    def _build_critic(self, task: Sizes) -> Critic:
        inputs = CounterfactualInputs(
            task, normalise_state=self._normalises_state, normalise_obs=self.normalise_obs
        )
        return FlatCritic(self, inputs, task.n_agents, task.n_actions)

    def _build_learner(self, policy: Any) -> Learner:
        return CounterfactualLearner(policy)


@dataclass(frozen=True, kw_only=True)
class JAL(StateValued):
    """One policy over joint actions that reads every agent's observation. It is not decentralised."""

    name = "jal"

    def _build_actor(self, task: Sizes) -> Actor:
        return JointActor(self, task, common=False)


@dataclass(frozen=True, kw_only=True)
class CKJAL(StateValued):
    """One policy over joint actions that reads only what the whole team knows in common."""

    name = "ck-jal"
    _to_act = ("common.team", "common.team_mask")

    def _build_actor(self, task: Sizes) -> Actor:
        return JointActor(self, task, common=True)


@dataclass(frozen=True, kw_only=True)
class MACKRL(StateValued):
    """The team splits into pairs, and each acts on its common knowledge or delegates to its members."""

    name = "mackrl"
    _to_act = ("common.team", "common.pair", "common.known", "common.pair_mask")

    partitions: Literal["auto", "all", "first"] | int | tuple[tuple[int, ...], ...] = "auto"
    """Those that the selector chooses from: all, a number drawn at random, the first, or the pairs of one."""
    delegate: Literal["if_unknown", "always", "freely"] = "if_unknown"
    """Make a pair delegate if it lacks common knowledge or a member; or always; or let it choose freely."""
    delegate_bias: float = 0.0
    """Added to the logit of delegating, which is otherwise one choice among 1 + U * U."""
    team_encoder: EncoderKind = "mlp"
    """Of the pair selector. `encoder` is that of the agents' own controllers."""
    pair_encoder: EncoderKind = "mlp"
    """Of the pair controllers."""
    common_hidden: tuple[int, ...] = (64,)
    """The dense layers of both."""
    pair_epsilon: tuple[float, ...] = (0.0, 0.0)
    """The pair controllers' share of uniform exploration, at first and at the end."""
    pair_epsilon_steps: int = field(default=50_000, metadata={"share_of_run": 0.1})
    """Environment steps between the two."""
    team_epsilon: tuple[float, ...] = (0.0, 0.0)
    """The same for the selector."""
    team_epsilon_steps: int = field(default=50_000, metadata={"share_of_run": 0.1})
    """Environment steps between those two."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range(["pair_epsilon", "team_epsilon"], 0, 1)
        self._check_range(["pair_epsilon_steps", "team_epsilon_steps"], 0)
        self._check_range(["delegate_bias"], -100, 100)
        self._check_range(["common_hidden"], 1, MAX_WIDTH)
        for name in ("pair_epsilon", "team_epsilon"):
            if len(getattr(self, name)) != 2:
                raise ValueError(
                    f"{name}={list(getattr(self, name))} must be [start, end], such as [0.5, 0.01]."
                )
        if not self.common_hidden:
            raise ValueError("common_hidden=[] must have at least one width, such as [64].")
        if isinstance(self.partitions, int):
            self._check_range(["partitions"], 1)
        elif isinstance(self.partitions, str) and self.partitions not in ("auto", "all", "first"):
            raise ValueError(
                f"partitions={self.partitions!r} must be auto, all, first, a number or a list of pairs."
            )

    def _epsilons(self, step: int) -> list[float]:
        levels = ((self.pair_epsilon, self.pair_epsilon_steps), (self.team_epsilon, self.team_epsilon_steps))
        return super()._epsilons(step) + [
            self._epsilon(step, start, end, steps) for (start, end), steps in levels
        ]

    def _build_actor(self, task: Sizes) -> Actor:
        if task.n_agents < 2:
            raise ValueError("mackrl pairs agents up, and this task has only one. Use ippo.")
        if task.n_actions**2 > MAX_PAIR_ACTIONS:
            raise ValueError(
                f"A pair would score {task.n_actions}^2 joint actions; the limit is {MAX_PAIR_ACTIONS:,}. "
                "Use central-v or mappo."
            )
        return TreeActor(self, task, self._partners(task.n_agents))

    def _partners(self, n_agents: int) -> Tensor:
        chosen, total = self.partitions, partitions.count_partitions(n_agents)
        if isinstance(chosen, tuple):
            return partitions.named_partition(chosen, n_agents)
        if chosen == "first":
            return partitions.first_partition(n_agents)
        wanted = chosen if isinstance(chosen, int) else {"auto": AUTO_PARTITIONS, "all": total}[chosen]
        count = min(wanted, total)
        if count > MAX_PARTITIONS:
            raise ValueError(
                f"partitions={chosen} keeps too many of the ways to pair {n_agents} agents: the limit is "
                f"{MAX_PARTITIONS:,}. Draw some, with a number such as {AUTO_PARTITIONS}."
            )
        if chosen == "auto" and count < total:
            log.info(
                f"{n_agents} agents can be paired in too many ways, so the selector has {count} random ones."
            )
        return partitions.sample_partitions(n_agents, count)
