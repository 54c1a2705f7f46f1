"""Other packages add algorithms, environments and presets, and can break nothing but their own names."""

import importlib
import os
import subprocess
import sys
import tomllib

import pytest
import torch

import marl_algos
import marl_runner
import plugin_page
from marl_envs import EnvError, make_env
from marl_envs.registry import is_batched
from marl_runner import UsageError, load_config
from marl_runner.cli import main
from toys import short_run, weights

HEADER = """
from dataclasses import dataclass, field
import torch
from marl_algos import VDN, ValueMixing
from marl_envs import make_env
settings = dataclass(frozen=True, kw_only=True)
"""


class Site:
    """A folder on the path, into which packages are installed as far as their metadata goes."""

    def __init__(self, path, monkeypatch):
        self.path, self._monkeypatch = path, monkeypatch
        self._named = dict(marl_algos.Algorithm.named)

    def install(self, package, entry_points, files=None, summary=""):
        record = self.path / f"{package.replace('-', '_')}-1.dist-info"
        lines = []
        for group, entries in entry_points.items():
            lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
        metadata = {
            record / "METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\nSummary: {summary}\n",
            record / "entry_points.txt": "\n".join(lines),
        }
        for name, text in (metadata | (files or {})).items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.restart()

    def install_page(self):
        plugin_page.write_files(self.path)
        project = tomllib.loads((self.path / "pyproject.toml").read_text())["project"]
        self.install(project["name"], project["entry-points"], summary=project["description"])

    def restart(self):
        """Forget all that a new process would not know. Starting one for each command would take a minute."""
        for name in {path.stem for path in self.path.iterdir()} - {"runs"}:
            for module in [module for module in sys.modules if module.partition(".")[0] == name]:
                del sys.modules[module]
        for name, kind in list(marl_algos.Algorithm.named.items()):
            if name not in self._named and not kind.__module__.startswith("marl_"):
                del marl_algos.Algorithm.named[name]
        self._monkeypatch.syspath_prepend(
            self.path
        )  # Entry points are looked up again when the path changes.
        importlib.invalidate_caches()


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    (tmp_path / "site").mkdir()
    site = Site(tmp_path / "site", monkeypatch)
    yield site
    site.restart()


def test_the_page_runs_and_its_mixer_learns_the_two_step_game(site, capfd):
    site.install_page()
    checked = []
    for (program, *words), printed in plugin_page.COMMANDS:
        if program == "marl":
            site.restart()
            assert main(words) == 0
            assert printed in capfd.readouterr().out
            checked.append(printed)
    assert checked.count("Greedy return 8.00") == 2
    site.restart()
    exec(plugin_page.EXAMPLE, {})
    assert load_config(None, {"algo": "softmin", "env": "two-step"}) == load_config("softmin-two-step")
    untrained = marl_runner.train("softmin-two-step", steps=16, progress=False)
    assert untrained.summary["eval"]["return_mean"] < 8


def test_a_new_process_lists_plugins_without_imports_and_loads_a_policy_without_the_runner(site):
    site.install_page()
    short_run("run", algo="softmin", env="two-step", steps=8)
    listing = """
from marl_runner.cli import main
main(["list"])
assert not {"torch", "weakest_link"} & sys.modules.keys()
"""
    loading = """
import marl_algos
print(marl_algos.load_policy("run/policy.safetensors").algorithm.name)
assert "marl_runner" not in sys.modules
"""
    listed, loaded = (
        subprocess.check_output(
            [sys.executable, "-c", f"import sys{script}"],
            env=os.environ | {"PYTHONPATH": str(site.path)},
            text=True,
        )
        for script in (listing, loading)
    )
    rows = [line.split()[0] for line in listed.splitlines() if "(from weakest-link)" in line]
    assert rows == ["softmin", "long-cue", "short-pole", "softmin-two-step"]
    assert "Warning" not in listed
    assert loaded == "softmin\n"


@pytest.mark.parametrize(("env", "workers"), [("long-cue", 0), ("short-pole", 1)])
def test_a_run_of_plugins_resumes_exactly(site, env, workers):
    site.install_page()
    assert is_batched(env) == (env == "long-cue")
    settings = {"collect.workers": workers}
    whole = short_run("whole", settings, algo="softmin", env=env, steps=96)
    short_run("parts", settings, algo="softmin", env=env, steps=48)
    site.restart()
    marl_runner.resume("parts", steps=96, progress=False)
    assert whole.summary["updates"] > 0
    assert weights("parts") == weights("whole")


def test_a_run_whose_plugin_is_gone_says_so(site, capfd):
    site.install_page()
    short_run("run", algo="softmin", env="two-step", steps=8)
    (site.path / "weakest_link-1.dist-info" / "entry_points.txt").unlink()
    site.restart()
    with pytest.raises(ValueError, match="'softmin' policy, from the plug-in weakest-link"):
        marl_algos.load_policy("run/policy.safetensors")
    assert main(["eval", "run"]) == main(["resume", "run"]) == 2
    evaluating, resuming = capfd.readouterr().err.splitlines()
    assert "plug-in weakest-link" in evaluating
    assert "If a plug-in adds it" in resuming


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_there", "No module named 'not_there'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "has no attribute 'Mine'"),
        ("Mine = VDN()", "not a subclass"),
        ("class Mine(VDN): pass", "has the name 'vdn'"),
        ("class Mine(VDN): name = 'qmix'", "has the name 'qmix'"),
        ("class Mine(ValueMixing): name = 'mine'", "lacks make_mixer"),
        ("class Mine(VDN): name = 'mine'; size: int = 1", "not a dataclass"),
        ("@settings\nclass Mine(VDN): name: str = 'mine'", "makes its name a setting"),
        ("@settings\nclass Mine(VDN): name = 'mine'; size: int", "size has no default"),
        ("@settings\nclass Mine(VDN): name = 'mine'; size: dict = None", "size has the type"),
    ],
)
def test_a_broken_algorithm_breaks_only_its_own_name(site, source, message):
    files = {"faulty.py": HEADER + source, "sound.py": HEADER + "class Fine(VDN): name = 'fine'"}
    site.install("acme", {"marl.algorithms": {"mine": "faulty:Mine", "fine": "sound:Fine"}}, files)
    with pytest.raises(UsageError, match=f"'mine' of acme is broken.*{message}"):
        load_config({"algo": "mine"})
    assert load_config({"algo": "fine"}).algo.name == "fine"
    assert marl_algos.Algorithm.named["qmix"] is marl_algos.QMIX


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        (lambda values, alive: values.sum(-1, keepdim=True), r"returned \[2, 1\] for 2 rows"),
        (lambda values, alive: (values * alive).sum(-1) / alive.sum(-1), "Keep both finite"),
    ],
)
def test_a_mixer_that_would_spoil_the_loss_is_refused(monkeypatch, mix, message):
    class Mixer(torch.nn.Module):
        def forward(self, values, alive, state):
            return mix(values, alive)

    monkeypatch.setattr(marl_algos.QMIX, "make_mixer", lambda self, task: Mixer())
    with pytest.raises(ValueError, match=message):
        marl_algos.QMIX().make_policy(make_env("two-step").spec)


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        ("1 / 0", {}, "ZeroDivisionError"),
        ("make = 'cue'", {}, "is a str"),
        ("def make(): return 3", {}, "but got int"),
        ("def make(): return make_env('cue')", {}, "must take num_envs"),
        ("def make(num_envs): return 3", {}, "must return a TeamEnv"),
        ("def make(num_envs): return make_env('cue')", {}, "built 1 copies for num_envs=2"),
        ("def make(num_envs, size=1): pass", {"sise": 2}, "Did you mean 'size'"),
        ("def make(size=1): pass", {"sise": 2}, "Did you mean 'size'"),
    ],
)
def test_a_broken_environment_breaks_only_its_own_name(site, source, args, message):
    files = {"faulty.py": HEADER + source}
    site.install("acme", {"marl.envs": {"mine": "faulty:make", "fine": "marl_envs.tasks.cue:Cue"}}, files)
    with pytest.raises(EnvError, match=f"'mine' of acme failed.*{message}"):
        make_env("mine", 2, args=args)
    assert make_env("fine", 3).num_envs == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = = 1", "not valid TOML"),
        ("tuned_for = 3", "must be a list of names"),
        ("description = 3", "must be text"),
        ("stepz = 1", "Did you mean 'steps'"),
        ("algo = 'nothing'", "Unknown algorithm"),
        ("algo = 'vdn'\n'algo.name' = 'iql'", "set twice"),
    ],
)
def test_a_broken_preset_breaks_only_its_own_name(site, capfd, text, message):
    default = load_config()
    files = {"acme/__init__.py": "1 / 0", "acme/sets/mine.toml": text, "acme/sets/fine.toml": "steps = 7"}
    site.install("acme", {"marl.presets": {"all": "acme.sets"}}, files)
    assert main(["train", "mine"]) == 2
    error = capfd.readouterr().err
    assert message in error and "'mine' of acme" in error
    assert load_config("fine").steps == 7
    assert load_config() == default


def test_a_missing_folder_of_presets_is_reported(site, capfd):
    site.install("acme", {"marl.presets": {"all": "not_there.sets"}})
    assert main(["train", "mine"]) == 2
    assert "The presets 'all' of acme are missing" in capfd.readouterr().err


def test_built_in_names_stay_and_clashes_are_reported(site, capfd):
    pairs = [{}, {"env": "two-step"}, {"env": "tiger"}, {"algo": "qmix", "env": "two-step"}]
    before = [load_config(pair) for pair in pairs]
    for package in ("acme", "zenith"):
        entry_points = {
            "marl.algorithms": dict.fromkeys(["qmix", "twice"], f"{package}.code:Mine"),
            "marl.envs": dict.fromkeys(["two-step", "twice"], f"{package}.code:make"),
            "marl.presets": {"all": package},
        }
        files = {f"{package}/{name}.toml": "steps = 1" for name in ("two-step", "twice")}
        files[f"{package}/code.py"] = HEADER + "class Mine(VDN): name = 'qmix'"
        for env in ("two-step", "tiger"):  # Their names sort before the built-in presets'.
            tuned = f"tuned_for = ['qmix']\nalgo = 'qmix'\nenv = '{env}'\nsteps = 1"
            files[f"{package}/a-{package}-{env}.toml"] = tuned
        site.install(package, entry_points, files)

    with pytest.warns(UserWarning, match="of acme and zenith is ignored") as warned:
        assert [load_config(pair) for pair in pairs] == before
        assert load_config({"algo": "qmix", "env": "tiger"}).steps == 1  # No built-in preset has this pair.
    assert {str(warning.message).split()[1] for warning in warned} == {"algorithm", "environment", "preset"}

    importlib.import_module("acme.code")
    marl_algos.save_policy(marl_algos.QMIX().make_policy(make_env("two-step").spec), "policy.safetensors")
    assert type(marl_algos.load_policy("policy.safetensors").algorithm) is marl_algos.QMIX

    for line in ("train twice", "train --algo twice", "check-env twice"):
        assert main(line.split()) == 2
        assert "'twice' is claimed by acme and zenith" in capfd.readouterr().err
    assert main(["list"]) == 0
    assert capfd.readouterr().out.count("acme and zenith") == 6


def test_a_name_that_was_built_in_later_stays_with_its_plug_in(site, capfd):
    code = HEADER + "class Mine(VDN): name = 'pqn'\ndef make(num_envs): return make_env('two-step', num_envs)"
    entry_points = {"marl.algorithms": {"pqn": "early:Mine"}, "marl.envs": {"relay": "early:make"}}
    site.install("early", entry_points, {"early.py": code})
    assert type(load_config({"algo": "pqn", "env": "relay"}).algo).__name__ == "Mine"
    assert make_env("relay").spec == make_env("two-step").spec
    assert main(["list"]) == 0
    listed = [
        line for line in capfd.readouterr().out.splitlines() if line.split()[:1] in (["pqn"], ["relay"])
    ]
    assert len(listed) == 2 and all("early" in line for line in listed)
