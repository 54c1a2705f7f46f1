"""A user's own objects, classes and modules, through every door of the runner."""

import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest
from torch import nn
from torch.testing import assert_close

import marl_algos
import own_parts
from marl_algos import DCG, MAPPO, QMIX, VDN, parts
from marl_envs import make_env
from marl_runner import UsageError, evaluate, export, load_config, load_policy, resume, sweep, train
from marl_runner.errors import Interrupted
from own_parts import Normed, OwnCritic, Plain, Remembering, Whole
from toys import HERE, At, logged, weights

pytestmark = pytest.mark.usefixtures("no_figures")
TINY = {"collect.envs": 4, "eval.episodes": 3, "eval.every": "50%"}
MARKING = """
import pathlib
from torch import nn
from marl_algos import VDN

pathlib.Path("imported").touch()

class Net(nn.Linear):
    def __init__(self, size):
        super().__init__(size, 4)

class Marking(VDN):
    pass
"""
DEFINITIONS = """
from dataclasses import dataclass
from torch import nn
import marl_algos, marl_runner

WIDTH = 6

class Net(nn.Linear):
    def __init__(self, size):
        super().__init__(size, WIDTH)

@dataclass(frozen=True, kw_only=True)
class Mine(marl_algos.VDN):
    boldness: float = 1.0
"""
TRAINING = """
print("The top level ran.")
algo = Mine(encoder=Net, boldness=2.0)
marl_runner.train(algo=algo, env="two-step", steps=320, out="run")
marl_runner.sweep(algos=[algo], envs=["two-step"], seeds=[1], settings={"steps": 320}, out="sweep")
"""


def tiny_run(out, algo, **arguments):
    replay = {"replay.batch_size": 8, "replay.batch_episodes": 4, "replay.warmup": 0, "update.every": 8}
    settings = TINY | ({"rollout.length": 5} if isinstance(algo, MAPPO) else replay)
    arguments = {"env": f"{HERE}:Relay", "steps": 160, "progress": False, **arguments}
    return train(algo=algo, settings=settings, out=out, **arguments)


def test_an_objects_changed_fields_override_the_preset_and_settings_override_those():
    preset = load_config({"algo": "qmix", "env": "spread"})
    config = load_config({"algo": QMIX(lr=3e-4, lam=0.3), "env": "spread"}, {"algo.lam": 0.5})
    assert (preset.algo.lr, preset.algo.gamma) == (3e-3, 0.9)
    assert (config.algo.lr, config.algo.gamma, config.algo.lam) == (3e-4, 0.9, 0.5)
    assert load_config("spread", {"algo": QMIX(lr=3e-4)}).algo.lr == 3e-4


@pytest.mark.parametrize(
    ("child", "parent", "env"),
    [(Normed, "qmix", "spread"), (Normed, "qmix", "gym:Untuned-v0"), (OwnCritic, "mappo", "combat:2s3z")],
)
def test_a_subclass_gets_all_the_settings_of_its_parent(child, parent, env):
    own, baseline = (load_config({"algo": algo, "env": env}).to_dict() for algo in (child, parent))
    assert own | {"algo": None} == baseline | {"algo": None}
    assert own["algo"].items() >= (baseline["algo"] | {"name": child.name}).items()


def test_a_default_that_a_subclass_changes_is_not_replaced_by_a_preset():
    @dataclass(frozen=True, kw_only=True)
    class Patient(QMIX):
        gamma: float = 0.999

    algorithm = load_config({"algo": Patient, "env": "spread"}).algo
    assert (algorithm.gamma, algorithm.lr) == (0.999, 3e-3)


def test_another_encoder_drops_the_graph_settings_of_a_preset():
    assert load_config("combat-graph-qmix", {"algo.encoder": Plain}).algo.encoder is Plain


@pytest.mark.parametrize(
    "algo",
    [
        pytest.param(Normed(encoder=Plain, width=5), id="mixer"),
        pytest.param(OwnCritic(encoder=Remembering), id="critic", marks=pytest.mark.slow),
        pytest.param(DCG(encoder=Whole), id="frames", marks=pytest.mark.slow),
    ],
)
def test_own_modules_with_dropout_and_batch_norm_resume_exactly_and_export(algo, tmp_path):
    whole = tiny_run(tmp_path / "whole", algo)
    with pytest.raises(Interrupted):
        tiny_run(
            tmp_path / "broken", algo, callbacks=[At(80, lambda trainer: signal.raise_signal(signal.SIGINT))]
        )
    assert logged(tmp_path / "broken")[-1]["updates"] > 0
    resumed = resume(tmp_path / "broken", progress=False)
    assert whole.summary["updates"] > 2
    assert (weights(resumed), logged(resumed)) == (weights(whole), logged(whole))
    assert evaluate(whole, episodes=5) == evaluate(resumed, episodes=5, algo=algo)
    assert (exported := export(whole)).same == exported.compared > 0


@pytest.mark.slow
def test_an_own_recurrent_module_remembers_a_cue(tmp_path):
    run = train(algo=VDN(encoder=Remembering, lr=0.01), env="cue", out=tmp_path, progress=False)
    assert run.rows[0]["eval/return_mean"] < 0.45
    assert run.rows[-1]["eval/return_mean"] == 1


def wrong(change, size=4):
    class Wrong(nn.Linear):
        def __init__(self, input_size):
            super().__init__(input_size, size)

        def forward(self, inputs, *others):
            return change(super().forward(inputs))

    return Wrong


class SpareAxis(QMIX):
    def make_mixer(self, task):
        return wrong(lambda team: team, 1)(task.n_agents)


class TwoValues(MAPPO):
    def make_critic(self, task):
        return nn.Linear(task.state_size, 2)


class ReadsTheState(parts.QSettings):
    def make_value(self, task, features):
        class Value(parts.MixedValue):
            def greedy(self, features, rows):
                return rows["state"]

        return Value(parts.make_head(self, task, features))


class Undecorated(QMIX):
    width: int = 3


class Untyped(QMIX):
    lr = 0.0123


class Misspelt(QMIX):
    def make_mixer(self, task):
        return nn.Linear(task.state_dim, 1)


class TooManyScores(MAPPO):
    def make_actor(self, task):
        encoder = parts.make_encoder(self, task)
        return parts.Actor(encoder, parts.CategoricalHead(nn.Linear(encoder.output_size, 7)))


class Headless(MAPPO):
    def make_actor(self, task):
        return parts.Actor(parts.make_encoder(self, task), nn.Identity())


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (VDN(encoder=wrong(lambda rows: rows.mean(0, keepdim=True))), r"encoder Wrong.* \[1, 4\] for 2 rows"),
        (VDN(encoder=wrong(lambda rows: (rows, rows))), "encoder Wrong.* returned a tuple"),
        (VDN(encoder=wrong(lambda rows: rows @ rows)), "encoder Wrong.* failed in a trial call"),
        (SpareAxis, r"mixer of spareaxis returned \[2, 1\] for 2 rows"),
        (TwoValues, r"critic Linear.* returned \[2, 2\] .*\[rows, 1\]"),
        (ReadsTheState, "greedy, which may not read the state"),
        (Undecorated, "Add @dataclass"),
        (Untyped, "sets lr without a type"),
        (Misspelt, r"test_own_algorithms.py, line \d+: AttributeError.*state_dim"),
        (TooManyScores, r"returned \[2, 2, 7\] for 2 rows. .*\[2, 2, 2\]"),
        (Headless, "must return an Actor"),
        (Plain, "not a subclass of marl_algos.Algorithm"),
        ("nowhere.py:Mine", "no file .*nowhere.py"),
        (f"{own_parts.__file__}:Missing", "no class 'Missing'. It defines: Plain"),
        (own_parts.__file__, "Name the algorithm's class too"),
    ],
    ids=range(15),
)
def test_a_mistake_is_named_before_anything_is_written(algo, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(algo=algo, env="two-step", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_method_that_nothing_calls_is_warned_of(tmp_path, caplog):
    class Unmixed(DCG):
        def make_mixer(self, task):
            raise AssertionError

        def make_value(self, task, features):
            return super().make_value(task, features)

    tiny_run(tmp_path, Unmixed, steps=8)
    assert re.findall(r"(\w+) of unmixed was never called", caplog.text) == ["make_mixer"]


@pytest.mark.parametrize("encoder", ["mlp", "gru", "graph"])
@pytest.mark.parametrize("parent", [MAPPO, marl_algos.MACKRL, marl_algos.JAL])
def test_a_sound_actor_of_any_kind_passes_its_trial(parent, encoder):
    class Own(parent):
        def make_actor(self, task):
            return super().make_actor(task)

    task = make_env("combat:3m", extras=Own(encoder=encoder).needs.fields).spec
    own, baseline = (kind(encoder=encoder).make_policy(task, seed=0) for kind in (Own, parent))
    assert_close(own.state_dict(), baseline.state_dict())


def test_a_class_inside_a_function_sweeps_in_this_process(tmp_path, caplog):
    class Local(VDN):
        pass

    arguments = {"envs": ["two-step"], "seeds": [1], "settings": {"steps": 320}, "out": tmp_path}
    (run,) = sweep(algos=[Local(lr=0.02)], **arguments)["two-step-local-lr=0.02"]
    assert "one at a time" in caplog.text
    assert load_policy(run).policy.algorithm.lr == 0.02
    with pytest.raises(UsageError, match="cannot go to a cluster"):
        sweep(algos=[Local(lr=0.03)], ray_address="127.0.0.1:1", **arguments)


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_run_imports_its_files_and_a_lone_policy_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "marking.py").write_text(MARKING)
    settings = {"algo.encoder": "marking.py:Net"}
    run = train(algo="marking.py:Marking", env="two-step", steps=64, settings=settings, progress=False)
    lone = shutil.copy(run.folder / "policy.safetensors", tmp_path / "lone.safetensors")
    trained = load_policy(run).policy.algorithm
    assert load_policy(lone, algo=trained).policy.algorithm == trained
    assert marl_algos.load_policy(lone, classes=[type(trained), trained.encoder]).algorithm == trained
    (tmp_path / "imported").unlink()
    check = f"""
import os, pytest, marl_runner
with pytest.raises(marl_runner.UsageError, match="give its class"):
    marl_runner.load_policy("lone.safetensors")
assert not os.path.exists("imported")
marl_runner.load_policy({str(run.folder)!r})
"""
    python(tmp_path, "-c", check)
    assert (tmp_path / "imported").exists()


def reopen_elsewhere(folder):
    """Resume, score and export the run in a new process, and compare it with the sweep's."""
    assert len(list(folder.glob("sweep/*/summary.json"))) == 1
    check = """
import marl_runner
assert marl_runner.resume("run", steps=640).summary["steps"] == 640
assert marl_runner.load_policy("run").policy.algorithm.boldness == 2
assert marl_runner.load_policy("run").policy.encoder.output_size == 6
marl_runner.evaluate("run", episodes=1)
"""
    assert "The top level ran" not in python(folder, "-c", check)


@pytest.mark.slow
def test_a_script_without_a_main_guard_trains_once(tmp_path):
    (tmp_path / "script.py").write_text(DEFINITIONS + TRAINING)
    assert python(tmp_path, "script.py").count("The top level ran") == 1
    reopen_elsewhere(tmp_path)


@pytest.mark.slow
def test_a_notebooks_classes_travel_with_the_run(tmp_path):
    cells = [DEFINITIONS.replace("WIDTH = 6", "WIDTH = 3"), "a typo (", "%env A=1", DEFINITIONS, TRAINING]
    notebook = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
results = [shell.run_cell(cell, store_history=True) for cell in {cells!r}]
results[-1].raise_error()
"""
    (tmp_path / "first").mkdir()
    assert "one at a time" not in python(tmp_path / "first", "-c", notebook)
    reopen_elsewhere((tmp_path / "first").rename(tmp_path / "moved"))
