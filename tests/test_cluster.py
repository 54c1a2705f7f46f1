"""Sweeps and environments on a real Ray cluster."""

import shutil
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopback_cluster import LOOPBACK, Cluster
from marl_runner import UsageError, load_config, sweep, train
from marl_runner.cluster.bundles import pack_env, pack_policy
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
            yield started


@pytest.mark.slow
def test_ray_workers_collect_what_local_ones_do(cluster, task, tmp_path):
    local = short_run(tmp_path / "local", {"collect.workers": 2}, env=task)
    on_ray = {"collect.workers": 2, "collect.ray_address": cluster.address}
    remote = short_run(tmp_path / "remote", on_ray, env=task)
    assert (weights(remote), logged(remote)) == (weights(local), logged(local))


@pytest.mark.slow
def test_own_classes_go_to_a_node_that_lacks_their_files(cluster, tmp_path):
    source = (HERE.parent / "own_parts.py").read_text()
    is_elsewhere = f"assert 'ON_A_NODE' not in os.environ or not __file__.startswith({str(tmp_path)!r})"
    (tmp_path / "mine.py").write_text(f"{source}\nimport os\n{is_elsewhere}\n")
    own = {"algo": f"{tmp_path / 'mine.py'}:Normed", "algo.encoder": f"{tmp_path / 'mine.py'}:Plain"}
    settings = SMALL | own | {"steps": 160, "env": "two-step"}
    ((run,),) = sweep(
        settings=settings, seeds=[1], out=tmp_path / "sweep", ray_address=cluster.address
    ).values()
    alone = train(settings=settings, seed=1, out=tmp_path / "alone", progress=False)
    assert (weights(run), logged(run)) == (weights(alone), logged(alone))
    assert load_config(run.folder / "config.toml").algo == load_config(settings).algo


@pytest.mark.slow
def test_a_sweep_that_loses_a_node_equals_an_undisturbed_one(cluster, task, tmp_path, caplog):
    out, hold = tmp_path / "sweep", tmp_path / "hold"
    settings = SMALL | {"steps": 160, "checkpoint.seconds": 1, "algo": "vdn", "env": task}
    hold.touch()
    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(sweep, settings=settings, out=out, ray_address=cluster.address)
        try:
            # Both nodes are in the middle of a run, and its checkpoint has come home.
            while len({p.parts[-3] for p in out.glob("*/checkpoint/*.zip") if int(p.stem)}) < 2:
                assert not sweeping.done(), sweeping.result()
                time.sleep(0.05)
            cluster.kill_node()
        finally:
            hold.unlink()
        (runs,) = sweeping.result().values()
    assert caplog.text.count("has lost its process or its node") == 1
    assert len(runs) == 3
    for seed, run in enumerate(runs, 1):
        alone = train(settings=settings, seed=seed, out=tmp_path / str(seed), progress=False)
        assert (weights(run), logged(run)) == (weights(alone), logged(alone))
        assert run.summary["env"] == load_config(run.folder / "config.toml").env.name == task
        assert len(list(run.folder.glob("checkpoint/*"))) == 1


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


def test_a_wrong_address_is_refused_at_once(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        for given, message in ((address, "No Ray cluster answers"), ("local", "not the address")):
            with pytest.raises(UsageError, match=message):
                sweep(envs=["penalty"], out=tmp_path, ray_address=given)
    assert not list(tmp_path.glob("*/*"))
