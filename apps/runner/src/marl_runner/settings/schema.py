"""Every setting of a run but the algorithm's own, with its default, meaning and range."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from marl_algos.classes import reference_to
from marl_algos.registry import reference_needed
from marl_algos.settings import POSITIVE, Settings, setting

if TYPE_CHECKING:
    from marl_algos import Algorithm

FORMAT = 2
"""Of config.toml, summary.json and checkpoints."""
MOST_EPISODES = 1_000_000
GRAPH_LIMITS = ("max_nodes", "max_edges")
OF_GRAPHS = (*GRAPH_LIMITS, "agent_node", "plain_actions", "node_types", "edge_types")
VIEW: tuple[str, ...] = (
    "image_layout",
    "one_hot",
    "keep",
    "drop",
    "codes",
    "stacked_images",
    "resize",
    "grey",
    "stack",
    "bins",
    "action_limit",
)
VIEW += OF_GRAPHS
"""The settings of `env` that say how the task is shown to a policy, and not which task it is."""
UTILITY_CODE = "utility_identity"
OF_CHOOSING = ("fit", "given", "asked", "auto")
RECORDS = ("format", UTILITY_CODE, *OF_CHOOSING)
"""The keys of config.toml that say where its settings came from."""
TEAM_TABLES = ("algo", "replay", "update", "rollout")
OF_A_LEARNER = (*TEAM_TABLES, "init_from", *OF_CHOOSING)
"""The fields of a `Config` that each learning team has for itself."""
OF_NO_EFFECT = ("checkpoint.", "collect.timeout", "collect.ray_address")
"""The beginnings of the keys that have no part in a run's result."""


@dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    name: str = "predator-prey"
    """A built-in task, or another form such as pettingzoo:MODULE, gym:ID or PATH.py:FUNCTION."""
    args: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of the environment."""
    identity: str | None = field(default=None, compare=False)
    """What a file or a function is, whatever its name. A run notes it as it starts."""
    team_reward: Literal["mean", "sum", "own"] = "mean"
    """Over the agents that were given a reward at the step; or each learns from its own, as in a game."""
    max_steps: int | None = setting(None, 1)
    """Episodes are truncated here; none is the environment's own limit, or else 1,000."""
    own_state: bool = True
    """With false, `state()` is never called and the joined observations stand in for it."""
    image_layout: Literal["auto", "first", "last"] = "auto"
    """Where images keep their channels."""
    one_hot: bool = False
    """Encode bounded integer observations one-hot. Multi-objective algorithms do so on mo: tasks."""
    keep: tuple[str, ...] = ()
    """Only these keys of a Dict observation are read; one inside another is "outer.inner"."""
    drop: tuple[str, ...] = ()
    """These are not. "ndata.NAME" and "edata.NAME" are fields of a graph."""
    codes: tuple[str, ...] = ()
    """Byte images that hold codes and not colours, and so are read as numbers. A lone one is "image"."""
    stacked_images: bool = False
    """Read bytes with four axes as a stack of images, and not as numbers."""
    resize: tuple[int, ...] = ()
    """The height and width to which images are scaled."""
    grey: bool = False
    """Turn colour images grey."""
    stack: int = setting(1, 1, 64)
    """The agents see this many of the latest observations at once."""
    bins: int | None = setting(None, 2, 4096)
    """Make each entry of a Box of actions a choice among so many evenly spaced values, bounds included."""
    action_limit: float | None = setting(None, POSITIVE, 1e12)
    """The size of the bounds that a Box of actions gets where it has none."""
    max_nodes: int | None = setting(None, 1, 4_000_000)
    """Training stores so many nodes a step, of all observed graphs; none is twice what random play shows."""
    max_edges: int | None = setting(None, 1, 4_000_000)
    """Likewise for edges."""
    agent_node: str | None = None
    """Which node of its graph is an agent's own: index, first, pooled, or the field or key that says so."""
    plain_actions: int | None = setting(None, 0)
    """The actions before those that each pick a node of the graph."""
    node_types: int | None = setting(None, 1, 64)
    """The number of types of node; none is what the space declares, or random play shows."""
    edge_types: int | None = setting(None, 1, 64)
    """Likewise for edges."""

    @property
    def short_name(self) -> str:
        """The name without any folders."""
        return self.name.replace("\\", "/").rpartition("/")[2]

    @property
    def unlimited(self) -> "EnvSettings":
        """The settings for play that stores nothing, where graphs may have any size."""
        return dataclasses.replace(self, max_nodes=None, max_edges=None)


@dataclass(frozen=True, kw_only=True)
class CollectSettings(Settings):
    envs: int = setting(8, 1, 4096)
    """Copies of the environment that are stepped together."""
    workers: int = setting(0, 0, 256)
    """Subprocesses that share the copies; 0 runs them in this process."""
    timeout: float = setting(60.0, 0.1, 86_400)
    """Seconds for which a worker may stay silent."""
    ray_address: str | None = None
    """A running Ray cluster, on which the workers then run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ray_address is not None and self.workers == 0:
            raise ValueError("ray_address says where the workers run. Set collect.workers to at least 1.")


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    capacity: int = setting(200_000, 3)
    """Steps kept. Each episode's last observation takes one more place."""
    warmup: int = setting(0, 0, share_of_run=0.01)
    """Steps before the first update."""
    batch_size: int = setting(128, 1, 2**20)
    """Transitions or sequences in a batch, for an encoder without a memory."""
    sequence_length: int = setting(8, 1, 10_000)
    """Steps in a sequence, when `algo.lam` is above 0 and the encoder has no memory."""
    batch_episodes: int = setting(32, 1, 2**16)
    """Episodes in a batch, for an encoder with a memory."""
    episodes: int | None = setting(None, 1)
    """Keep only this many of the newest episodes, for an encoder with a memory."""
    priority: Literal["uniform", "error", "insertion"] = "uniform"
    """Draw evenly, by each item's latest error, or by its error when it was stored."""
    alpha: float = setting(0.6, 0, 1)
    """Items are drawn in proportion to their latest error to this power."""
    correction: float | None = setting(0.4, 0, 1)
    """The first exponent of the importance weights that undo that bias; none gives no weights."""
    correction_steps: int = setting(200_000, 1, share_of_run=1.0, least_default=1)
    """Steps over which it rises to 1."""


@dataclass(frozen=True, kw_only=True)
class UpdateSettings(Settings):
    every: int = setting(8, 1)
    """Steps for each update, for an encoder without a memory."""
    per_episode: float = setting(1.0, 0.0001, 10_000)
    """Updates for each finished episode, for an encoder with a memory."""


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(Settings):
    length: int | None = setting(16, 1, 100_000)
    """Steps of each copy for each update of an on-policy algorithm; none is one whole episode of each."""


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Settings):
    every: int = setting(10_000, 1, share_of_run=0.05, least_default=2000)
    """Steps between greedy evaluations, each a row of the log. The default is never under 2,000."""
    episodes: int = setting(32, 1, MOST_EPISODES)
    """Episodes in each. They have the same seeds every time."""
    share: float | None = setting(None, POSITIVE)
    """Skip evaluations to keep their steps near this share of training's; none skips none."""
    score: Literal["return", "against_random", "exploitability"] = "return"
    """What ranks a game's policies, for `stop_at` and the best one. A run chooses it from the rewards."""


@dataclass(frozen=True, kw_only=True)
class SelfPlaySettings(Settings):
    pool: int = setting(10, 1, 1000)
    """The latest copies of the learning policies that a game keeps, to play and be scored against."""
    every: int = setting(10_000, 1, share_of_run=0.05, least_default=1000)
    """Steps between those copies. The default is never under 1,000."""
    past_share: float = setting(0.0, 0, 1)
    """The share of training episodes in which one team meets a copy from the pool, and not the latest."""


@dataclass(frozen=True, kw_only=True)
class TeamSettings(Settings):
    agents: tuple[str, ...] = ()
    """Their names, in which * stands for any text and ? for one character."""
    team_reward: Literal["mean", "sum", "own"] | None = None
    """As `env.team_reward`, which is its default, but over this team."""
    policy: str | None = None
    """random, a run folder or policy file, or PATH.py:FUNCTION. Such a team does not learn."""
    same_as: str | None = None
    """Another team of the same sizes, whose policy it shares and trains."""

    @property
    def has_learner(self) -> bool:
        return self.policy is None and self.same_as is None


@dataclass(frozen=True, kw_only=True)
class FrontSettings(Settings):
    preferences: int = setting(101, 1, 100_000)
    """The most preferences at which a multi-objective policy is evaluated."""
    sampling: Literal["grid", "half_normal", "dirichlet"] = "grid"
    """The finest even grid of no more points, or that many draws, the same in every run."""
    episodes: int = setting(4, 1, 10_000)
    """Episodes at each preference, here and in the rounds of ols and gpi-ls. A deterministic task needs 1."""
    gamma: float | None = setting(None, 0, 1)
    """The discount of the front's returns; none is `algo.gamma`."""
    reference: tuple[float, ...] | None = None
    """The hypervolume's reference point; none is the task's own, if it has one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preferences * self.episodes > MOST_EPISODES:
            raise ValueError(
                f"preferences={self.preferences:,} times front.episodes={self.episodes:,} is above the limit "
                f"of {MOST_EPISODES:,} episodes. Lower one."
            )


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Settings):
    seconds: float = setting(60.0, 0)
    """Time between checkpoints."""
    snapshots: int | None = setting(None, 1)
    """Steps between numbered copies of the policy."""
    keep_replay: bool = True
    """With false, a finished run drops its replay, and can no longer be extended exactly."""


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """Every resolved setting of a run, as in its config.toml. `load_config` builds one."""

    steps: int = setting(200_000, 1, 10**12)
    """Environment steps, whatever the team's size. The last batch of copies, or rollout, may pass it."""
    stop_at: float | None = None
    """Stop at the first evaluation whose mean return, or mean utility, is at least this."""
    seed: int = setting(0, 0, 2**63 - 1)
    """Every random stream derives from it."""
    threads: int = setting(1, 1, 1024)
    """Torch's threads. One is fastest for small networks."""
    processes: int = setting(1, 1, 4096)
    """Those that train together, each with its own copies and replay. torchrun sets it."""
    device: str = "cpu"
    """Where the networks run, such as cpu, cuda or cuda:1. With auto, a run saves the one that it found."""
    init_from: str | None = setting(None, is_path=True)
    """A run folder or policy file whose weights the run starts from."""
    fit: bool = field(default=False, compare=False)
    """Let the algorithm choose settings to suit the task. A run does so at its start, and saves false."""
    given: tuple[str, ...] | None = field(default=None, compare=False)
    """The keys that the user or a preset set, and that the runner leaves alone; none is all of them."""
    asked: tuple[str, ...] = field(default=(), compare=False)
    """Those of them that the user set. A run warns at its start of any that it will ignore."""
    auto: tuple[str, ...] = field(default=(), compare=False)
    """The keys that the runner chose."""
    utility_identity: str | None = field(default=None, compare=False)
    """A digest of the code of a user's `algo.utility`. A run notes it as it starts."""
    algo: "Algorithm"
    env: EnvSettings = EnvSettings()
    collect: CollectSettings = CollectSettings()
    replay: ReplaySettings = ReplaySettings()
    update: UpdateSettings = UpdateSettings()
    rollout: RolloutSettings = RolloutSettings()
    eval: EvalSettings = EvalSettings()
    front: FrontSettings = FrontSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    teams: Mapping[str, TeamSettings] = field(default_factory=dict)
    """By name. The fields above are those of the first that learns."""
    learners: Mapping[Any, Mapping[str, Any]] = field(default_factory=dict)
    """The values that each further learning team has for the fields `OF_A_LEARNER`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.collect.workers > self.collect.envs:
            raise ValueError(
                f"collect.workers={self.collect.workers} is more than collect.envs={self.collect.envs}. "
                "Give each worker at least one copy."
            )

    @property
    def rollout_length(self) -> int | None:
        """The steps of each copy in a rollout, or None if it is a whole episode."""
        return None if self.algo.needs.data == "fresh_episodes" else self.rollout.length

    @property
    def front_gamma(self) -> float:
        """The discount of the returns that fronts are made of."""
        return self.algo.gamma if self.front.gamma is None else self.front.gamma

    @property
    def classes(self) -> dict[str, type]:
        """The user's classes by their keys in `algo`. The algorithm's own has the key "class" there."""
        own = {"class": type(self.algo)} if reference_needed(type(self.algo)) else {}
        return own | {key: value for key, value in vars(self.algo).items() if isinstance(value, type)}

    @property
    def learning_teams(self) -> list[str | None]:
        """Their names. Without `teams`, all agents learn together under the name None."""
        return [name for name, team in self.teams.items() if team.has_learner] or [None]

    @property
    def method_name(self) -> str:
        """The algorithm's name, or those of all the learning teams."""
        return " and ".join(dict.fromkeys(self.of_team(name).algo.name for name in self.learning_teams))

    def of_team(self, name: str | None) -> "Config":
        """Return the run as one of the `learning_teams` sees it, with its own algorithm at the top."""
        return (
            dataclasses.replace(self, **self.learners[name], learners={}) if name in self.learners else self
        )

    def with_team(self, name: str | None, own: "Config") -> "Config":
        """Undo `of_team`, after a change. Only the first learning team changes what all of them share."""
        if name not in self.learners:
            return dataclasses.replace(own, learners=self.learners)
        fields = {key: getattr(own, key) for key in OF_A_LEARNER}
        return dataclasses.replace(self, learners={**self.learners, name: fields})

    def get(self, key: str) -> Any:
        """Return the setting with this dotted `key`."""
        if key.startswith("teams."):
            return self.flat()[key]
        return functools.reduce(getattr, key.split("."), self)

    def changed(self, settings: Mapping[str, Any]) -> "Config":
        """Return a copy with other values under some dotted keys."""
        tables: dict[str, dict[str, Any]] = {}
        for key, value in settings.items():
            table, _, name = key.rpartition(".")
            tables.setdefault(table, {})[name] = value
        own = tables.pop("", {})
        inner = {
            table: dataclasses.replace(getattr(self, table), **values) for table, values in tables.items()
        }
        return dataclasses.replace(self, **own, **inner)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as nested plain values, which `load_config` turns back into this."""
        values = dataclasses.asdict(dataclasses.replace(self, learners={}))
        for name in self.learners:
            own = self.of_team(name).to_dict()
            values["teams"][name] |= {key: own[key] for key in OF_A_LEARNER}
        values = {key: value for key, value in values.items() if key not in ("teams", "learners") or value}
        references = {key: reference_to(kind) for key, kind in self.classes.items()}
        return {"format": FORMAT, **values, "algo": {"name": self.algo.name, **values["algo"], **references}}

    def flat(self) -> dict[str, Any]:
        """Return the settings by dotted key, with a class as its name, which is the same in every process."""
        values = {key: value for key, value in vars(self).items() if not isinstance(value, Settings)}
        for table in ("algo", *TABLES):
            own = getattr(self, table)
            values |= {f"{table}.{each.name}": getattr(own, each.name) for each in dataclasses.fields(own)}
        values |= {f"env.args.{name}": value for name, value in values.pop("env.args").items()}
        for name, team in values.pop("teams").items():
            own = vars(team) | (self.of_team(name)._own_settings() if name in self.learners else {})
            values |= {f"teams.{name}.{key}": value for key, value in own.items()}
        del values["learners"]
        classes = {f"algo.{key}": kind.__name__ for key, kind in self.classes.items()}
        return {"algo.name": self.algo.name, **values, **classes}

    def _own_settings(self) -> dict[str, Any]:
        mine = (*TEAM_TABLES, "init_from")
        return {key: value for key, value in self.flat().items() if key.partition(".")[0] in mine}


TABLES: dict[str, type[Settings]] = {
    table.name: type(table.default)
    for table in dataclasses.fields(Config)
    if isinstance(table.default, Settings)
}
