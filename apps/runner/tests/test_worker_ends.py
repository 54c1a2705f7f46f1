"""However a worker or its parent ends, the message is true and no process is left."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest

from marl_envs import EnvCrash, make_env
from marl_runner.collection.workers import WorkerEnv
from toys import HERE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These workers must be forked")


class Game(gymnasium.Env):
    """Starts a process, as a real game does, and leaves the ids of that and its own in `folder`."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, folder, on_step=None, on_close=None):
        self.on_step, self.on_close = on_step, on_close
        self.is_armed = False
        if (engine := os.fork()) == 0:
            time.sleep(100)
            os._exit(0)
        for pid in (engine, os.getpid()):
            (folder / str(pid)).touch()

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.is_armed:
            self.on_step()
        return np.zeros(1, np.float32), 0.0, True, False, {}

    def close(self):
        if self.is_armed and self.on_close:
            self.on_close()


def workers_of(folder, **faults):
    env = WorkerEnv(functools.partial(make_env, lambda: Game(folder, **faults)), 2, workers=2, timeout=60)
    env.set_attr("is_armed", True)  # Building has already tried a step.
    return env


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_all_end(folder):
    pids = [int(path.name) for path in folder.iterdir()]
    assert len(pids) >= 4
    for _ in range(400):
        if not (left := list(filter(is_running, pids))):
            break
        time.sleep(0.05)
    for pid in left:
        psutil.Process(pid).kill()
    assert not left


def hang():
    time.sleep(100)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: sys.exit(0), r"(?s)sys\.exit"),
        (lambda: os._exit(0), r"Worker 0 \(copies 0 to 0\) died with exit code 0"),
    ],
    ids=["sys.exit", "os._exit"],
)
def test_an_exit_in_a_step_is_an_error(fault, message, tmp_path):
    with pytest.raises(EnvCrash, match=message), workers_of(tmp_path, on_step=fault) as env:
        env.reset([0, 1])
        env.step(np.zeros((2, 1), int))
    assert_all_end(tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (hang, "did not close in 0.5 seconds, so it is killed"),
        (lambda: os._exit(3), "died with exit code 3"),
    ],
    ids=["hang", "os._exit"],
)
def test_a_failure_to_close_is_a_warning(fault, message, tmp_path, caplog, monkeypatch):
    if fault is hang:
        monkeypatch.setattr("marl_runner.collection.groups.CLOSE_SECONDS", 0.5)
    workers_of(tmp_path, on_close=fault).close()
    assert [message in warning for warning in caplog.messages] == [True, True]
    assert_all_end(tmp_path)


def test_an_exit_in_a_batched_environment_is_reported_too(caplog):
    def build(count, first_copy):
        env = make_env("penalty", count)
        env.known_front, env.close = lambda gamma: sys.exit("no front"), lambda: sys.exit("no display")
        return env

    with pytest.raises(EnvCrash, match="SystemExit: no front"), WorkerEnv(build, 1, 1, timeout=60) as env:
        env.known_front(1.0)
    assert "could not close" in caplog.text and "SystemExit: no display" in caplog.text


def test_a_sound_close_reaches_every_copy_and_says_nothing(tmp_path, caplog):
    (pids := tmp_path / "pids").mkdir()
    workers_of(pids, on_close=lambda: (tmp_path / f"closed-{os.getpid()}").touch()).close()
    assert len(list(tmp_path.glob("closed-*"))) == 2
    assert not caplog.messages
    assert_all_end(pids)


@pytest.mark.parametrize("is_stepping", [False, True])
def test_workers_end_with_a_parent_whose_id_stays_as_on_windows(is_stepping, tmp_path):
    if (parent := os.fork()) == 0:
        try:
            os.getppid = functools.partial(int, os.getpid())
            env = workers_of(tmp_path, on_step=hang)
            env.reset([0, 1])
            if is_stepping:
                for worker in env._vector.workers:
                    worker.send(("step", np.zeros((1, 1), int), np.zeros(1, int)))
        finally:
            os._exit(0)
    os.waitid(os.P_PID, parent, os.WEXITED | os.WNOWAIT)  # That leaves it a zombie.
    assert_all_end(tmp_path)
    os.waitpid(parent, 0)


@pytest.mark.slow
def test_a_worker_that_is_spawned_as_on_windows_steps_and_its_death_is_told(monkeypatch):
    monkeypatch.setattr("marl_runner.collection.local_workers.sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(os, "killpg")
    build = functools.partial(make_env, f"{HERE}:Faulty", args={"fault": "die", "after": 3})
    with pytest.raises(EnvCrash, match="died with exit code 7"), WorkerEnv(build, 1, 1, timeout=120) as env:
        env.reset([0])
        for _ in range(3):
            env.step(np.zeros((1, 1), int))


@pytest.mark.slow
def test_a_program_that_never_closes_its_workers_still_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parent), prepend=os.pathsep)
    program = "import pathlib, runpy, sys; env = runpy.run_path(sys.argv[1])['workers_of'](pathlib.Path())"
    subprocess.run([sys.executable, "-c", program, __file__], cwd=tmp_path, check=True, timeout=90)
    assert_all_end(tmp_path)
