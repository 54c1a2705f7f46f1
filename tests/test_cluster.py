"""Sweeps and environments on a real Ray cluster."""

import json
import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath
from unittest.mock import MagicMock

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from loopback_cluster import LOOPBACK, Cluster
from marl_envs import EnvCrash
from marl_runner import UsageError, load_config, sweep, train, tune
from marl_runner.cluster.bundles import pack_env, pack_policy
from marl_runner.cluster.connection import connected
from marl_runner.storage.folder import RunFolder
from toys import HERE, SMALL, logged, short_run, weights

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray has several nodes on Linux only")

# On a node it refuses to be the caller's file, and it dawdles for as long as the file HOLD exists.
TASK = """
import os, time
from pathlib import Path
from neighbour import Relay

class Task(Relay):
    def step(self, actions):
        if "ON_A_NODE" in os.environ:
            assert Path(__file__).parent != Path({home!r})
            time.sleep(0.1 * os.path.exists({hold!r}))
        return super().step(actions)
"""


def wait_until(is_so):
    for _ in range(600):
        if is_so():
            return
        time.sleep(0.1)
    pytest.fail("It never came to be.")


@pytest.fixture
def task(tmp_path):
    source = HERE.read_text()
    relay = source[source.index("class Relay") : source.index("class Faulty")]
    imports = "import numpy as np\nfrom gymnasium import spaces\nfrom pettingzoo import ParallelEnv\n"
    (tmp_path / "neighbour.py").write_text(imports + relay)
    (tmp_path / "task.py").write_text(TASK.format(home=str(tmp_path), hold=str(tmp_path / "hold")))
    return f"{tmp_path / 'task.py'}:Task"


@pytest.fixture(scope="module")
def cluster():
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray would leave loopback. See conftest.py."
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOOPBACK.items():
            patch.setenv(name, value)
        with Cluster() as started:
            assert started.listening_hosts() == {"127.0.0.1"}
            yield started


@pytest.fixture(params=["address", "client_address"])
def address(request, cluster):
    return getattr(cluster, request.param)


@pytest.fixture
def under_uv_run(monkeypatch, tmp_path):
    """Make Ray find `uv run` among this process's ancestors."""
    hooks = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hooks}._get_uv_run_cmdline", lambda: ["uv", "run", "marl"])
    monkeypatch.setattr("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_uv_run_sends_the_working_folder_only_if_asked_to(is_asked_for, under_uv_run, monkeypatch):
    from ray.util.client import _apply_uv_hook_for_client

    def init(address, **options):
        sent.extend([ray._private.worker._maybe_modify_runtime_env({}, False), _apply_uv_hook_for_client({})])

    sent = []
    monkeypatch.setattr(ray, "init", init)
    if is_asked_for:
        monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1")
    with connected("auto"):
        assert ["working_dir" in runtime for runtime in sent] == [is_asked_for] * 2
        assert ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV


@pytest.mark.slow
def test_under_uv_run_a_node_gets_no_folder_and_keeps_its_python(cluster, address, under_uv_run):
    with connected(address):
        runtime = ray.remote(lambda: dict(ray.get_runtime_context().runtime_env)).remote()
        assert not {"working_dir", "py_executable"} & ray.get(runtime, timeout=120).keys()
        assert cluster.listening_hosts() == {"127.0.0.1"}


@pytest.mark.slow
def test_ray_workers_collect_what_local_ones_do(cluster, address, task, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("marl_runner.collection.ray_workers.EXIT_SECONDS", 60)  # The machine may be busy.
    before = cluster.scratch_folders()
    local = short_run(tmp_path / "local", {"collect.workers": 2}, env=task)
    on_ray = {"collect.workers": 2, "collect.ray_address": address}
    remote = short_run(tmp_path / "remote", on_ray, env=task)
    assert (weights(remote), logged(remote)) == (weights(local), logged(local))
    assert "Worker" not in caplog.text
    wait_until(lambda: cluster.scratch_folders() <= before)


@pytest.mark.slow
def test_a_ray_worker_that_dies_is_named_and_none_is_left(cluster, tmp_path):
    settings = {"env.args.fault": "die", "collect.workers": 1, "collect.ray_address": cluster.client_address}
    with pytest.raises(EnvCrash, match=r"Worker 0 \(copies 0 to 3\) died"):
        short_run(tmp_path, settings, env=f"{HERE}:Faulty")
    wait_until(lambda: not any("SetAttr" in title for title in cluster.titles()))


@pytest.mark.slow
def test_own_classes_go_to_a_node_that_lacks_their_files(cluster, tmp_path):
    source = (HERE.parent / "own_parts.py").read_text()
    is_elsewhere = f"assert 'ON_A_NODE' not in os.environ or not __file__.startswith({str(tmp_path)!r})"
    (tmp_path / "mine.py").write_text(f"{source}\nimport os\n{is_elsewhere}\n")
    own = {"algo": f"{tmp_path / 'mine.py'}:Normed", "algo.encoder": f"{tmp_path / 'mine.py'}:Plain"}
    settings = SMALL | own | {"steps": 160, "env": "two-step"}
    ((run,),) = sweep(
        settings=settings, seeds=[1], out=tmp_path / "sweep", ray_address=cluster.client_address
    ).values()
    alone = train(settings=settings, seed=1, out=tmp_path / "alone", progress=False)
    assert (weights(run), logged(run)) == (weights(alone), logged(alone))
    assert load_config(run.folder / "config.toml").algo == load_config(settings).algo


@pytest.mark.slow
def test_a_search_on_a_cluster_equals_a_local_one(cluster, task, tmp_path):
    results = []
    for out, address in ((tmp_path / "ray", cluster.address), (tmp_path / "local", None)):
        own = {"trials": 14, "confirm": 1, "ranges": {"algo.lr": "1e-6..1e-1"}, "jobs": 1}
        settings = SMALL | {"steps": 600, "algo": "vdn", "env": task, "eval.every": "10%"}
        tune(settings=settings, out=out, ray_address=address, **own)
        saved = json.loads((out / "search.json").read_text())["results"]
        results.append({name: (own["curve"], own["error"]) for name, own in saved.items()})
    assert results[0] == results[1]
    assert {curve[-1][0] < 600 for curve, _ in results[0].values()} == {True, False}


@pytest.mark.slow
def test_a_sweep_that_loses_a_node_equals_an_undisturbed_one(cluster, address, task, tmp_path, caplog):
    out, hold = tmp_path / "sweep", tmp_path / "hold"
    settings = SMALL | {"steps": 160, "checkpoint.seconds": 1, "algo": "vdn", "env": task}
    hold.touch()
    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(sweep, settings=settings, out=out, ray_address=address)
        try:
            # Both nodes are in the middle of a run, and its checkpoint has come home.
            while len({p.parts[-3] for p in out.glob("*/checkpoint/*.zip") if int(p.stem)}) < 2:
                assert not sweeping.done(), sweeping.result()
                time.sleep(0.05)
            cluster.kill_node()
        finally:
            hold.unlink()
        (runs,) = sweeping.result().values()
    cluster.add_node()
    assert caplog.text.count("has lost its process or its node") == 1
    assert len(runs) == 3
    for seed, run in enumerate(runs, 1):
        alone = train(settings=settings, seed=seed, out=tmp_path / str(seed), progress=False)
        assert (weights(run), logged(run)) == (weights(alone), logged(alone))
        assert run.summary["env"] == load_config(run.folder / "config.toml").env.name == task
        assert len(list(run.folder.glob("checkpoint/*"))) == 1
        events = EventAccumulator(str(run.folder)).Reload().Scalars("eval/return_mean")
        assert [event.step for event in events] == [row["step"] for row in run.rows]


def test_luggage_holds_what_the_settings_name_and_no_more(task, tmp_path):
    (tmp_path / "private.py").write_text("")
    assert [name for name, _ in pack_env(task).files] == ["task.py", "neighbour.py"]
    assert pack_env("gym:CartPole-v1").unpack(tmp_path / "node") == "gym:CartPole-v1"
    model = shutil.copy(HERE.parents[1] / "docs/examples/pomdp/kettle.pomdp", tmp_path)
    moved = pack_env(f"pomdp:{model}").unpack(tmp_path / "node")
    assert moved.startswith(f"pomdp:{tmp_path / 'node'}")
    assert (
        load_config({"algo": "bgn", "env": moved}).algo
        == load_config({"algo": "bgn", "env": f"pomdp:{model}"}).algo
    )
    saved = HERE.parent / "saved" / "format-1"
    assert weights(pack_policy(str(saved)).unpack(tmp_path / "node")) == weights(saved)


@pytest.mark.parametrize("name", ["task.py:Task", "./task.py:Task", "{here}//task.py:Task", "pomdp:p"])
def test_luggage_is_found_on_the_node_however_its_path_was_spelled(name, task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p").write_text("")
    moved = pack_env(name.format(here=tmp_path)).unpack(tmp_path / "node")
    (home,) = (tmp_path / "node").iterdir()
    assert moved == (f"pomdp:{home / 'p'}" if name == "pomdp:p" else f"{home / 'task.py'}:Task")


def test_luggage_from_windows_is_found_on_a_node(tmp_path, monkeypatch):
    class OnWindows(PureWindowsPath):
        def is_file(self):
            return self.name == "task.py"

        def read_bytes(self):
            return b"pass"

        def stat(self):
            return tmp_path.stat()

    monkeypatch.setattr("marl_runner.cluster.bundles.Path", OnWindows)
    file, _, name = pack_env(r"C:\Users\Ada\task.py:Task").unpack(tmp_path).rpartition(":")
    assert (Path(file).read_bytes(), name) == (b"pass", "Task")


def test_a_broken_connection_is_named_and_does_not_hinder_closing(monkeypatch):
    from marl_runner.collection.ray_workers import ActorWorker

    def refuse(*arguments, **options):
        raise Exception("Ray Client is not connected.")

    monkeypatch.setattr(ray, "remote", MagicMock())
    monkeypatch.setattr(ray, "get", MagicMock())
    worker = ActorWorker(lambda: None, "Worker 0", timeout=1)
    worker.send(("describe",))
    worker.env.step.remote = worker.env.close.remote = refuse
    for name in ("get", "kill"):
        monkeypatch.setattr(ray, name, refuse)
    for call in (worker.recv, lambda: worker.send(("describe",))):
        with pytest.raises(EnvCrash, match="Worker 0 is out of reach"):
            call()
    worker.close()


def test_work_that_a_node_sets_aside_comes_home(tmp_path):
    from marl_runner.sweeps.on_ray import unpack
    from marl_runner.sweeps.ray_node import Parcel, run_files

    node, home = RunFolder(tmp_path / "node"), RunFolder(tmp_path / "home")
    (node.superseded / "100").mkdir(parents=True)
    (node.superseded / "100" / node.policy.name).write_text("later")
    files = {path.relative_to(node.path).as_posix(): path.read_bytes() for path in run_files(node)}
    unpack(Parcel(files, []), home)
    assert (home.superseded / "100" / home.policy.name).read_text() == "later"


def test_a_wrong_address_is_refused_at_once(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        for given, message in ((address, "No Ray cluster answers"), ("local", "not the address")):
            with pytest.raises(UsageError, match=message):
                sweep(envs=["penalty"], out=tmp_path, ray_address=given)
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.slow
def test_a_game_takes_its_opponents_to_a_node_and_brings_back_every_team(cluster, tmp_path):
    games, both = (
        HERE.with_name("games.py"),
        {"teams.hunters.agents": "hunter_*", "teams.prey.agents": "prey"},
    )
    settings = both | {"env": f"{games}:Chase", "eval.episodes": 4}
    source = train(settings=settings, steps=1, out=tmp_path / "source", progress=False)
    vary = {"teams.prey.policy": ["none", str(source.folder), f"{games}:steady_prey"]}
    there, here = (
        sweep(settings=settings, vary=vary, steps=1, seeds=[1], out=tmp_path / name, ray_address=address)
        for name, address in (("there", cluster.address), ("here", None))
    )
    for (ours,), (theirs,) in zip(here.values(), there.values(), strict=True):
        assert load_config(ours.folder / "config.toml") == load_config(theirs.folder / "config.toml")
        assert (logged(ours), ours.summary["task"]) == (logged(theirs), theirs.summary["task"])
        teams = (sorted(path.name for path in (run.folder / "teams").iterdir()) for run in (ours, theirs))
        assert next(teams) == next(teams)
