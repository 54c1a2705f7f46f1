"""Every setting changes what a run learns or does, or else is reported idle; and never both.

The screen makes up other values from each setting's type, so a new algorithm or setting needs no line here.
"""

import contextlib
import functools
import itertools
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from torch import nn

from marl_algos import IAC, IPPO, QMIX, VDN, parts
from marl_algos.settings import rules_of
from marl_envs import make_env
from marl_runner import Callback, load_config
from marl_runner.registry import ALGORITHMS, find_algorithm
from marl_runner.settings.idle import idle_settings
from marl_runner.settings.loading import keys_of
from marl_runner.training.trainer import Trainer
from own_parts import Normed, Plain, Remembering, Whole
from test_every_algorithm import Everything, config_for, encoders_of

SCREENED = ("algo.", "replay.", "update.", "rollout.")
RUN = {"steps": 36, "collect.envs": 4, "rollout.length": 3, "replay.batch_size": 4, "update.every": 8}
RUN |= {"replay.batch_episodes": 4}
UNSEEN = {
    "algo.nan_inputs": "It needs a NaN.",
    "algo.backend": "All give the same results.",
    "algo.max_corners": "It needs a front with many corners.",
    "algo.expert": "It needs a trained run.",
}
"""Settings that are read, but that no run of this size can show to be."""
OF_LEARNERS = (
    *("algo.gamma", "algo.weight", "algo.lr", "algo.optimiser", "algo.max_grad", "algo.reward", "algo.tau"),
    "algo.rmsprop_eps",
    *("algo.epsilon", "algo.entropy", "algo.target_every", "algo.q_target", "algo.double_q"),
    *("replay.warmup", "replay.capacity", "replay.priority"),
)
"""No encoder or task stands between these and the loss, so once for each algorithm shows that they count."""
REFUSED_LATE = ("replay.priority", "algo.feed_inputs")
"""Where these are idle, other values are refused when the run is put together."""
SMALL = {"mixer_width": 4, "mixer_hidden": [4], "hyper_width": 4}
SMALL |= {"common_hidden": [4], "joint_width": 4, "embedding": 4, "action_gain": 1.0, "lr": 0.05}
SMALL |= {"normalise_obs": False, "normalise_reward": False, "round_steps": 28}


def small_config(name, changes, task=None):
    config = config_for(name, changes.get("algo.encoder"), task, **SMALL)
    if config.algo.encoder == "graph":
        changes = {"algo.graph_width": 4, "algo.graph_hidden": (4,)} | changes
    return config.changed(RUN | changes)


def other_values(value, hint):
    """Return values for a setting of this type: near `value`, and far enough for any threshold."""
    options = (hint,) if get_origin(hint) in (Literal, tuple, None) else get_args(hint)
    found = []
    for option in options:
        if get_origin(option) is Literal:
            found += get_args(option)
        elif get_origin(option) is tuple and get_args(option)[0] is int:
            found += [(5,)]
        elif get_origin(option) is tuple and get_args(option)[0] is float:
            found += [(0.3,), (0.9, 0.1)]
        else:
            found += {bool: [False, True], int: [1, 2, 0, 5, 22], float: [1e-3, 0.9, 1.0, 0.0, 1e5]}.get(
                option, []
            )
    return [other for other in found if other != value]


def accepted_changes(config, key):
    table, name = key.split(".")
    for value in other_values(config.get(key), rules_of(type(config.get(table)))[name]["type"]):
        with contextlib.suppress(ValueError):
            yield value, config.changed({key: value})


class Played(Callback):
    def __init__(self):
        self.steps = []

    def on_step(self, trainer, step):
        self.steps.append(step)


@functools.cache
def shared_env(copies, args, fields):
    """A trainer seeds and resets its copies, so the runs of a screen can take turns on them."""
    return make_env(Everything, copies, args=dict(args), extras=fields)


def env_for(config, copies):
    needs = config.algo.needs
    return shared_env(copies, tuple(config.env.args.items()), needs.fields + needs.optional)


def history_of(config):
    """Yield the weights at the start, and after each iteration with the actions so far; then greedy play."""
    env, played = env_for(config, config.collect.envs), Played()
    policy = config.algo.make_policy(env.spec, seed=0)
    yield weights_of(policy)
    trainer = Trainer(config, policy, env, env_for(config, 2))
    trainer._callbacks, trainer.evaluation_is_due = [played], lambda before: False
    while not trainer.finished:
        trainer.schedule.iterate(trainer)
        yield weights_of(policy), [step.actions.tolist() for step in played.steps]
    yield list(getattr(policy, "default_preference", ()))
    frames = [step.frame for step in played.steps]
    yield policy.act({key: np.concatenate([frame[key] for frame in frames]) for key in frames[0]})[0].tolist()


def weights_of(policy):
    return b"".join(values.detach().numpy().tobytes() for values in policy.parameters())


def differs(config, usual):
    """Say whether a run leaves its `usual` history, and stop it there. None means that it was refused."""
    try:
        return any(ours != theirs for ours, theirs in itertools.zip_longest(history_of(config), usual))
    except FloatingPointError:
        return True
    except ValueError:
        return None


def is_ignored(config, key, usual):
    """Say whether another value is accepted for `key`, and none makes a difference."""
    is_accepted = False
    for _, changed in accepted_changes(config, key):
        if outcome := differs(changed, usual):
            return False
        is_accepted |= outcome is not None
    return is_accepted


def screen(config, prefixes=SCREENED, trusted=()):
    """Return the keys that change nothing and are not reported, and those that are reported but do."""
    usual = list(history_of(config))
    idle = idle_settings(config, env_for(config, 2).spec)
    assert idle_settings(config).keys() <= idle.keys() <= set(keys_of(config))
    keys = [key for key in keys_of(config) if key.startswith(prefixes)]

    doubted = [key for key in keys if key not in idle and not key.startswith((*UNSEEN, *trusted))]
    silent = {key for key in doubted if is_ignored(config, key, usual)}
    if silent:  # Some, such as double_q, need a few more updates to show.
        longer = config.changed({"steps": 4 * config.steps})
        whole = list(history_of(longer))
        silent = {key for key in silent if is_ignored(longer, key, whole)}
    # The idle ones are changed all at once, and one by one only if that makes a difference.
    values = {key: [value for value, _ in accepted_changes(config, key)] for key in keys if key in idle}
    for key in REFUSED_LATE:  # They would only cost a search for the culprit.
        values.pop(key, None)
    wrong = set()
    for turn in range(max(map(len, values.values()))):
        changes = {key: own[turn] for key, own in values.items() if turn < len(own)}
        wrong |= culprits(config, changes, usual)
    return silent, wrong


def culprits(config, changes, usual):
    """Return the keys among the `changes` that make a difference by themselves."""
    try:
        outcome = differs(config.changed(changes), usual)
    except ValueError:
        outcome = None
    if outcome is False or len(changes) == 1:
        return set(changes) if outcome else set()
    pairs = list(changes.items())
    return culprits(config, dict(pairs[::2]), usual) | culprits(config, dict(pairs[1::2]), usual)


GRAPH = {"algo.encoder": "graph"}
SELECTOR = {"algo.team_epsilon": (0.9, 0.01), "algo.team_epsilon_steps": 30}
SWITCHES = [
    ("vdn", {"algo.lam": 0.5, "algo.lr_end": 0.0, "replay.priority": "error", "algo.noisy": True}),
    ("vdn", {"algo.tau": 0.1, "algo.q_target": "target", "replay.priority": "insertion"}),
    ("iql", {"algo.q_target": "none", "algo.epsilon_start": 0.3, "algo.epsilon_end": 0.3}),
    ("iql", {"algo.lr_end": 0.01, "algo.lr_updates": 0, "algo.epsilon_steps": 0, "algo.double_q": False}),
    ("qmix", {"algo.q_target": "clipped", "algo.normalise_obs": True, "algo.reward_offset": 1.0}),
    ("qmix", {"algo.encoder": "lstm", "replay.priority": "error", "replay.correction": None}),
    ("qmix", {"algo.encoder": Whole, "replay.priority": "error", "replay.alpha": 0.0}),
    ("qmix", {"algo.encoder": Plain}),
    ("dcg", {"algo.graph": "empty"}),
    ("dcg-s", {"algo.utility_hidden": (3,), "algo.payoff_hidden": ()}),
    ("vdn", GRAPH | {"algo.graph_layer": "attention"}),
    ("vdn", GRAPH | {"algo.graph_layer": "attention", "algo.history": 1}),
    ("graph-qmix", {"algo.graph_layer": "relational", "algo.use_hold": False}),
    ("dcg", GRAPH | {"algo.history": 1, "algo.use_hold": False}),
    ("graph-ac", {"algo.tau": None, "algo.alpha_lr": 0.0, "algo.lam": 0.5, "algo.lr_end": 0.0}),
    ("ippo", {"algo.update": "a2c", "algo.lr_end": None, "algo.entropy": 0.0}),
    ("ippo", {"algo.entropy_end": 0.1, "algo.epsilon_start": 0.9, "algo.epsilon_steps": 30}),
    ("ippo", {"algo.encoder": Remembering, "algo.value_weight": 0.0}),
    ("ippo", {"algo.encoder": Whole, "algo.critic_encoder": "mlp", "algo.critic_hidden": (4,)}),
    ("mappo", {"algo.update": "td", "algo.normalise_obs": True, "algo.normalise_state": False}),
    ("mappo", {"algo.critic_encoder": "gru"}),
    ("mappo", {"algo.minibatches": 1}),
    ("mappo", {"algo.encoder": Whole, "algo.critic_encoder": Plain}),
    ("mappo", {"algo.critic_encoder": Whole}),
    ("mappo", GRAPH | {"algo.critic_encoder": "mlp", "algo.history": 1}),
    ("coma", {"algo.update": "ppo", "algo.normalise_obs": True}),
    ("jal", {"algo.encoder": Plain}),
    ("mackrl", {"algo.delegate": "always", "algo.partitions": "first"}),
    ("mackrl", {"algo.pair_encoder": "gru", "algo.pair_epsilon": (0.9, 0.0), "algo.pair_epsilon_steps": 30}),
    ("mackrl", SELECTOR | {"algo.team_epsilon_schedule": "exp", "algo.optimiser": "rmsprop"}),
    ("graph-pg", {"algo.update": "ppo"}),
    ("af-cf", {"algo.n_reactive": 2}),
    ("ah-cs", {"algo.encoder": Plain, "algo.normalise_obs": True}),
    ("envelope", {"algo.homotopy": "constant", "algo.preferences": 1}),
    ("envelope", {"algo.beta": 1.0, "algo.encoder": Whole}),
    ("envelope", {"algo.homotopy_steps": 0}),
    ("envelope", {"algo.target": "energy", "algo.temperature": 0.5}),
    ("ols", {"algo.noisy": True}),
    ("matd3", {"algo.tau": None, "algo.lam": 0.5, "algo.lr_end": 0.0, "replay.priority": "error"}),
    ("capql", {"algo.alpha_lr": 0.0}),
    ("pqn", {"algo.team_value": "dcg-s", "algo.lr_end": None}),
    ("pqn", {"algo.team_value": "qmix"}),
    (Normed, {}),
]
TASKS = [
    *((name, {"agents": 1}) for name in ("dcg", "qmix", "mappo", "coma", "mo-dcg", "happo", "mat")),
    *((name, {"images": True}) for name in ("vdn", "ck-jal", "ab-cb")),
    ("mackrl", {"agents": 2}),
    *((name, {"actions": "continuous"}) for name in ("mappo", "isac", "masac")),
    ("ippo", {"actions": "mixed"}),
]
SAMPLE = ["iac, mlp", "vdn, gru"]


def cases():
    plain = [(name, {"algo.encoder": kind}, {}) for name in ALGORITHMS for kind in encoders_of(name)]
    for name, changes, task in [
        *(case for case in plain if case[1]["algo.encoder"] != "lstm"),  # It reads what a GRU does.
        *((name, changes, {}) for name, changes in SWITCHES),
        *((name, {}, task) for name, task in TASKS),
    ]:
        words = [name, changes.get("algo.encoder"), *(changes | task).keys() - {"algo.encoder"}]
        title = ", ".join(
            getattr(word, "__name__", word) for word in (*words[:2], *sorted(words[2:])) if word
        )
        yield pytest.param(name, changes, task, id=title, marks=() if title in SAMPLE else pytest.mark.slow)


@pytest.mark.parametrize(("name", "changes", "task"), list(cases()))
def test_a_setting_counts_or_is_reported_idle(name, changes, task):
    is_variant = task or changes.get("algo.encoder") not in (None, find_algorithm(name).encoder)
    silent, wrong = screen(small_config(name, changes, task), trusted=OF_LEARNERS if is_variant else ())
    if Whole in changes.values():  # It may have running statistics, for all that its settings can tell.
        silent.discard("algo.obs_unit")
    if task.get("images"):  # The vector beside them is a constant, which the task's sizes do not tell.
        silent.discard("algo.normalise_obs")
    assert not silent, "These change nothing, and nobody is told."
    assert not wrong, "These are reported idle, but they count."


def test_the_screen_finds_a_setting_that_nobody_reads_and_a_false_report():
    @dataclass(frozen=True, kw_only=True)
    class Careless(VDN):
        spare: bool = False

        def idle_settings(self, task=None):
            return super().idle_settings(task) | {"gamma": "it is said so"}

    found = screen(small_config(Careless, {}), ("algo.spare", "algo.gamma", "algo.lr", "algo.lr_updates"))
    assert found == ({"algo.spare"}, {"algo.gamma"})


def idle_for(algo, settings=None, env="two-step"):
    return idle_settings(load_config({"algo": algo, "env": env}, settings))


@pytest.mark.parametrize(
    ("algo", "settings", "key", "advice"),
    [
        ("coma", {}, "algo.epochs", "algo.update=ppo"),
        ("mappo", {}, "algo.td_steps", "algo.update=td"),
        ("mappo", {}, "replay.batch_size", "rollout.length"),
        ("qmix", {"algo.encoder": "graph"}, "algo.hidden", "algo.graph_hidden"),
        ("ab-cb", {}, "algo.embedding", "no network embeds"),
        ("vdn", {"algo.encoder": "gru"}, "replay.batch_size", "replay.batch_episodes"),
        ("vdn", {"algo.encoder": "gru"}, "update.every", "update.per_episode"),
        ("vdn", {}, "rollout.length", "update.every"),
        ("vdn", {"algo.lr_end": "none"}, "algo.lr_updates", "algo.lr_end"),
    ],
)
def test_a_reason_names_what_to_set_instead(algo, settings, key, advice):
    assert advice in idle_for(algo, settings)[key]


def test_the_front_is_idle_unless_one_is_scored_or_drawn():
    def front(*arguments):
        return {key.removeprefix("front.") for key in idle_for(*arguments) if key.startswith("front.")}

    assert front("vdn") == {"preferences", "sampling", "episodes", "gamma", "reference"}
    assert front("vdn", {"algo.weights": [1, 1]}, "mo-penalty") == front("vdn") - {"gamma"}
    assert front("envelope", {}, "mo-penalty") == set()


def repeats_of(settings):
    return settings.epochs


class Direct(IAC):
    def make_learner(self, policy):
        return super().make_learner(policy) if self.epochs else None


class ThroughHelper(IAC):
    def make_baseline(self, policy):
        return [super().make_baseline(policy), repeats_of(self)][0]


class ThroughProperty(IAC):
    @property
    def repeats(self):
        return getattr(self, "epochs")  # noqa: B009


class Repeater(parts.QLearner):
    def update(self, batch, **options):
        return [super().update(batch, **options)] * self.policy.algorithm.lr_updates


class ThroughLearner(VDN):
    def make_learner(self, policy):
        return Repeater(policy, **self.learner_options(policy))


class ThroughEverything(IAC):
    def make_objective(self, policy):
        return super().make_objective(policy) if vars(self) else None


class DenseCritic(IPPO):
    def make_critic(self, task):
        return parts.Critic(parts.make_encoder(self, task, kind="mlp"), nn.Identity(), per_agent=True)


class Stepped(nn.Linear):
    def __init__(self, input_size, td_steps):
        super().__init__(input_size, td_steps)


@pytest.mark.parametrize(
    ("own", "parent", "name"),
    [
        *((kind(), IAC(), "epochs") for kind in (Direct, ThroughHelper, ThroughProperty, ThroughEverything)),
        (ThroughLearner(), VDN(), "lr_updates"),
        (DenseCritic(encoder="graph"), IPPO(encoder="graph"), "hidden"),
        (DenseCritic(), IPPO(), "chunk_length"),
        (IPPO(encoder=Stepped), IPPO(), "td_steps"),
        (VDN(encoder=Plain), VDN(encoder=Remembering), "hidden"),
    ],
)
def test_what_a_users_class_may_read_is_not_called_idle(own, parent, name):
    assert name in parent.idle_settings() and name not in own.idle_settings()


def test_a_subclass_keeps_the_reports_that_its_code_has_no_bearing_on():
    assert Normed().idle_settings().items() >= QMIX().idle_settings().items()
    assert Direct().idle_settings().keys() == IAC().idle_settings().keys() - {"epochs"}


def test_what_only_a_replaced_method_read_is_idle():
    class Wrapping(QMIX):
        def make_mixer(self, task):
            return nn.Sequential(super().make_mixer(task))

    class Borrowing(QMIX):
        def make_value(self, task, features):
            return parts.MixedValue(parts.make_head(self, task, features), QMIX.make_mixer(self, task))

    usual = QMIX().idle_settings().keys()
    assert Normed().idle_settings().keys() - usual == {"mixer_width", "hyper_width", "mixer_max_gain"}
    assert Wrapping().idle_settings().keys() == Borrowing().idle_settings().keys() == usual


def test_a_users_class_declares_its_own_idle_settings():
    @dataclass(frozen=True, kw_only=True)
    class Declaring(VDN):
        name = "declaring"
        unused_settings = ("tau",)
        mode: Literal["plain", "deep"] = "plain"
        depth: int = parts.setting(2, 1, 8, only_with=("mode", "deep"))

        def make_mixer(self, task):
            return super().make_mixer(task) if self.depth else None

    assert idle_for(Declaring)["algo.tau"] == "declaring does not use it"
    assert idle_for(Declaring)["algo.depth"] == "it needs algo.mode=deep"
    assert "algo.depth" not in idle_for(Declaring, {"algo.mode": "deep"})
