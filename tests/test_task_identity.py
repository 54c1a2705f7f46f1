"""One task is one task however it is given, and two are never taken for one."""

import csv
import functools
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from mpe2 import simple_speaker_listener_v4, simple_spread_v4

import marl_runner
from marl_runner import UsageError, evaluate, load_config
from marl_runner.reporting import writing
from marl_runner.settings.identity import identify, name_of
from paying import FILE, TINY, Paying

pytestmark = pytest.mark.usefixtures("no_figures")

RULES = {"env.args.pay": 3, "env.team_reward": "sum", "env.max_steps": 4}
"""Two agents get 3 for 4 steps, which is 24."""
KETTLE = Path(__file__).parents[1] / "docs/examples/pomdp/kettle.pomdp"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(writing, "draw_figures", lambda *_: {})
    shutil.copy(FILE, "game.py")


def train(out, env="game.py:Paying", settings=None, algo="vdn", **more):
    settings = TINY | (settings or {})
    return marl_runner.train(algo=algo, env=env, settings=settings, out=out, progress=False, **more)


def table(name, *columns, **options):
    page = marl_runner.report("runs", **options)
    if not (path := page.parent / f"{name}.csv").exists():
        return []
    with path.open(encoding="utf-8-sig") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def paying(pay):
    return lambda: Paying(pay)


class Slotted:
    __slots__ = ("pay",)

    def __init__(self, pay):
        self.pay = pay

    def make(self):
        return Paying(self.pay)


def reading(options):
    return lambda: Paying(options.pay)


def test_every_way_of_giving_one_environment_has_one_identity():
    Path("moved.py").write_text("# A comment.\n\n" + FILE.read_text(), newline="\r\n")
    assert (
        len({identify(env) for env in (Paying, f"{FILE}:Paying", "game.py:Paying", "moved.py:Paying")}) == 1
    )
    assert identify(simple_spread_v4.parallel_env) == "pettingzoo:mpe2.simple_spread_v4"
    assert name_of(simple_spread_v4.parallel_env) == "python:mpe2.simple_spread_v4.parallel_env"
    assert identify(paying(2)) == identify(paying(2))
    assert identify(reading(SimpleNamespace(pay=2, seed=1))) == identify(
        reading(SimpleNamespace(pay=2, seed=2))
    )


def test_environments_of_one_name_differ_by_their_code_and_by_what_it_reads():
    Path("edited.py").write_text(FILE.read_text().replace("max_cycles = 5", "max_cycles = 6"))
    for side in "ab":
        Path(side).mkdir()
        Path(side, "task.py").write_text("from rules import make\n")
        Path(side, "rules.py").write_text(f"make = {side!r}\n")
    options = {"pay": 1}
    environments = [
        *("game.py:Paying", "edited.py:Paying", "a/task.py:make", "b/task.py:make"),
        *(simple_spread_v4.parallel_env, simple_speaker_listener_v4.parallel_env),
        *(lambda: simple_spread_v4.parallel_env(), lambda: simple_spread_v4.parallel_env(N=2)),
        *(paying(1), paying(2), reading(SimpleNamespace(pay=1)), reading(SimpleNamespace(pay=2))),
        *(functools.partial(Paying, 1), functools.partial(Paying, 2), functools.partial(Paying, pay=3)),
        lambda: Paying(options["pay"]),
    ]
    identities = set(map(identify, environments))
    options["pay"] = 2
    assert len(identities | {identify(environments[-1])}) == len(environments) + 1


def test_objects_that_all_refer_to_each_other_are_followed_once():
    def linked(pay):
        nodes = [SimpleNamespace(pay=1) for _ in range(200)]
        for node in nodes:
            node.others = list(nodes)
        nodes[-1].pay = pay
        return functools.partial(Paying, table=nodes[0])

    assert identify(linked(1)) == identify(linked(1)) != identify(linked(2))


def test_a_name_that_stands_for_the_users_own_code_follows_it(monkeypatch):
    identities = []
    for pay in (1, 2, 2):
        Path("own_module.py").write_text(f"PAY = {pay}")
        monkeypatch.setitem(gymnasium.registry, "Own-v0", EnvSpec("Own-v0", Paying, kwargs={"pay": pay}))
        held = (Slotted(pay).make, reading(np.random.default_rng(pay)))
        identities.append(
            set(map(identify, ["pettingzoo:own_module", "gym:own_module:X-v0", "gym:Own-v0", *held]))
        )
    assert len(identities[0] | identities[1]) == 10 and identities[1] == identities[2]
    assert identify("gym:CartPole-v1") == "gym:CartPole-v1"


def test_runs_that_start_from_their_own_parents_can_share_a_label():
    for seed in (1, 2):
        train(f"runs/{seed}", settings={"init_from": train(f"parent{seed}", seed=seed).folder}, seed=seed)
    labels = {name: "tuned" for (name,) in table("scores", "method")}
    assert len(labels) == 2 and table("scores", "method", "seeds", labels=labels) == [("tuned", "2")]
    train("runs/3", algo="iql")
    with pytest.raises(UsageError, match="Two methods on one task would be called 'tuned'"):
        table("scores", labels=labels | {"iql": "tuned"})


def test_of_a_package_only_what_the_environment_imports_counts():
    Path("project").mkdir()
    files = {
        "__init__": "",
        "task": "from . import rules\nfrom project.sizes import N",
        "rules": "",
        "sizes": "",
    }
    for name, text in (files | {"method": ""}).items():
        Path("project", f"{name}.py").write_text(text)
    identities = [identify("project/task.py:make")]
    for name in ("method", "rules", "sizes"):
        Path("project", f"{name}.py").write_text("N = 2")
        identities.append(identify("project/task.py:make"))
    assert identities[0] == identities[1] and len(set(identities)) == 3


def test_a_report_pools_by_identity_and_not_by_name():
    for seed, env in enumerate([paying(1), paying(2), paying(2), "game.py:Paying", Paying]):
        train(f"runs/{seed}", env, seed=seed)
    assert sorted(table("scores", "seeds", "mean")) == [("1", "5"), ("2", "10"), ("2", "5")]


def test_one_label_joins_tasks_that_differ_in_code_but_not_in_rules(caplog):
    train("runs/1", seed=1)
    Path("game.py").write_text(FILE.read_text() + "\nUNUSED = 1\n")
    train("runs/2", seed=2)
    labels = {name: "Pay $" for (name,) in table("scores", "task")}
    assert len(labels) == 2 and "kept apart" in caplog.text
    assert table("scores", "task", "method", "seeds", labels=labels | {"vdn": "V"}) == [("Pay $", "V", "2")]
    train("runs/3", settings={"env.args.pay": 2})
    train("runs/4", settings={"env.args.pay": 3})
    with pytest.raises(UsageError, match=r"Two tasks would be called 'all'.*env.args.pay"):
        table("scores", labels=[f"{name}=all" for (name,) in table("scores", "task")])
    with pytest.raises(UsageError, match="No task or method is called 'vnd'"):
        table("scores", labels=["vnd=V"])


def test_rules_that_make_no_difference_part_no_runs():
    train("runs/1", "spread", {"env.args.max_steps": 2}, seed=1)
    train("runs/2", "spread", {"env.max_steps": 2, "env.team_reward": "sum"}, seed=2)
    assert table("scores", "task", "seeds") == [("spread", "2")]


@pytest.mark.parametrize("env", ["game.py:Paying", "./game.py:Paying", f"{FILE}:Paying", Paying])
def test_the_rules_go_with_the_task_however_it_is_named(env):
    run = train("a", settings=RULES)
    lone = shutil.copy("a/policy.safetensors", "lone.safetensors")
    again = marl_runner.train("a/config.toml", env=env, out="b", progress=False)
    started = [train(out, env, {"init_from": start}) for out, start in (("c", "a"), ("d", lone))]
    assert [each.summary["eval"]["return_mean"] for each in (run, again, *started)] == [24] * 4
    assert [evaluate(policy, env=env, episodes=1)["return_mean"] for policy in (run, lone)] == [24] * 2


def test_a_lone_policy_names_its_task_but_imports_nothing():
    lone = shutil.copy(train("a").folder / "policy.safetensors", "lone.safetensors")
    with pytest.raises(UsageError, match=r"which was game.py:Paying. Give it with --env"):
        evaluate(lone)
    with pytest.raises(UsageError, match=r"trained on game.py:Paying, but is away from its run. Give --env"):
        load_config({"init_from": lone})


def test_another_environment_drops_the_rules_and_says_so():
    train("a", settings=RULES)
    with pytest.warns(UserWarning, match="env.team_reward, env.max_steps, env.args.pay"):
        assert load_config("a/config.toml", {"env": "gym:CartPole-v1"}).env.args == {}


def test_a_pomdp_file_keeps_its_mode_under_another_path():
    shutil.copy(KETTLE, "renamed.pomdp")
    run = train("a", f"pomdp:{KETTLE}", {"env.args": {"mode": "continuing", "max_steps": 20}}, algo="iql")
    assert evaluate(run, env="pomdp:renamed.pomdp", episodes=5)["length_mean"] == 20


def test_an_edit_to_the_task_after_training_is_never_silent(caplog):
    config = train("runs/a", settings=RULES).folder / "config.toml"
    config.write_text(config.read_text().replace("pay = 3", "pay = 4"))
    assert evaluate("runs/a", episodes=1)["return_mean"] == 32
    assert "not the task of training: env.args.pay from 3 to 4" in caplog.text
    table("scores")
    assert "edited since the run last trained: env.args.pay from 3 to 4" in caplog.text


@pytest.mark.parametrize(
    ("changes", "metric", "ranked"),
    [
        ([{"front.preferences": 2}, {"front.preferences": 5}], None, False),
        ([{"front.sampling": "grid"}, {"front.sampling": "dirichlet"}], "mean_regret", False),
        ([{"algo.gamma": 0.5}, {"algo.gamma": 0.9}], "utility", False),
        ([{"algo.gamma": 0}, {"algo.gamma": 0.9}], "discounted_return_mean/0", False),
        ([{"algo.gamma": 0.5}, {"algo.gamma": 0.9}], None, True),
    ],
)
def test_scores_are_ranked_only_if_they_were_taken_alike(changes, metric, ranked):
    shared = {"front.gamma": 1, "front.preferences": 3, "front.episodes": 1, "algo.head_hidden": [4]}
    for index, change in enumerate(changes):
        train(f"runs/{index}", "mo-penalty", shared | change, algo="mo-vdn")
    assert len(table("improvement", "method", metric=metric)) == ranked


def test_a_lone_policy_is_scored_as_its_run_was():
    front = {"front.gamma": 0.5, "front.preferences": 3, "front.episodes": 1, "algo.head_hidden": [4]}
    run = train("a", "mo-penalty", front, algo="mo-vdn")
    lone = shutil.copy("a/policy.safetensors", "lone.safetensors")
    assert evaluate(lone, env="mo-penalty", episodes=1) == evaluate(run, episodes=1)
