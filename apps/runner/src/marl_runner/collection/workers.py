"""Copies of an environment in Tianshou's in-process, subprocess or Ray vector environments.

Tianshou sends one action to each worker and stacks what comes back. A worker here holds a whole group of
copies, so its "action" is a call on that group, and the result travels in `info`. One message a step then
serves every copy in the group, and nothing is reset behind the collector's back.
"""

import contextlib
import copy
import functools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
import psutil
from tianshou.env import BaseVectorEnv, DummyVectorEnv
from tianshou.env.worker import SubprocEnvWorker

from marl_envs import EnvCrash, EnvError, InexactRestore, KnownFront, Outcome, TeamEnv, TeamLayout
from marl_envs.parts import Frame, join_arrays
from marl_runner.cluster.connection import connected

GRACE_SECONDS = 2.0


class WorkerEnv(TeamEnv):
    """`num_envs` copies from `build(count, first_copy=)`, shared evenly among `workers` subprocesses.

    With no workers they stay in this process, and with a `ray_address` the workers run on that cluster.
    A worker that is silent for `timeout` seconds is an error.
    """

    def __init__(
        self,
        build: Callable[..., TeamEnv],
        num_envs: int,
        workers: int,
        timeout: float,
        ray_address: str | None = None,
    ) -> None:
        self._connection = contextlib.ExitStack()
        if ray_address is not None:
            self._connection.enter_context(connected(ray_address))
            from marl_runner.collection import ray_workers

            build = ray_workers.portable(build)
        self._groups = np.array_split(np.arange(num_envs), max(min(workers, num_envs), 1))
        builders = [functools.partial(build, len(group), first_copy=int(group[0])) for group in self._groups]
        labels = iter(f"Worker {i} (copies {g[0]} to {g[-1]})" for i, g in enumerate(self._groups))
        self._vector: Any
        if workers == 0:
            self._vector = DummyVectorEnv([lambda: _Group(builders[0])])
        elif ray_address is not None:
            self._vector = BaseVectorEnv(
                [functools.partial(_RayGroup, builder) for builder in builders],
                lambda make_group: ray_workers.WatchedRayWorker(make_group, next(labels), timeout),
            )
        else:
            self._vector = BaseVectorEnv(
                [functools.partial(_ChildGroup, builder, os.getpid()) for builder in builders],
                lambda make_group: _WatchedWorker(make_group, next(labels), timeout),
            )
        try:
            described = self._call_all("describe")
            if any(other != described[0] for other in described):
                raise EnvError("The workers built environments with different spaces. Make them equal.")
        except BaseException:
            self.close()
            raise
        spec, self._layout = described[0]
        super().__init__(spec, num_envs)

    @property
    def layout(self) -> TeamLayout:
        return self._layout

    def known_front(self, gamma: float) -> KnownFront | None:
        return self._call({0: ("known_front", gamma)})[0]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        return [result for group in self._call_all("call", name, args, kwargs) for result in group]

    def set_attr(self, name: str, value: Any) -> None:
        self._call_all("set_attr", name, value)

    def state_dict(self) -> dict[str, Any]:
        return {"groups": self._call_all("state_dict")}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if len(state["groups"]) != len(self._groups):
            raise InexactRestore("collect.workers has changed")
        self._call({index: ("load_state_dict", saved) for index, saved in enumerate(state["groups"])})

    def close(self) -> None:
        if not self._vector.is_closed:
            self._vector.close()
        self._connection.close()

    def _reset(self, seeds: np.ndarray, copies: np.ndarray) -> Frame:
        return join_arrays(self._scatter("reset", seeds, copies))

    def _step(self, actions: np.ndarray, copies: np.ndarray) -> Outcome:
        return Outcome.join(self._scatter("step", actions, copies))

    def _scatter(self, method: str, rows: np.ndarray, copies: np.ndarray) -> list[Any]:
        calls = {}
        for index, group in enumerate(self._groups):
            own = (copies >= group[0]) & (copies <= group[-1])
            if own.any():
                calls[index] = (method, rows[own], copies[own] - group[0])
        return self._call(calls)

    def _call_all(self, method: str, *args: Any) -> list[Any]:
        return self._call(dict.fromkeys(range(len(self._groups)), (method, *args)))

    def _call(self, calls: Mapping[int, tuple]) -> list[Any]:
        *_, infos = self._vector.step(list(calls.values()), list(calls))
        for info in infos:
            if "error" in info:
                raise info["error"]
        return [info["result"] for info in infos]


class _Group(gymnasium.Env):
    """Builds its copies on the first call, so that a failure to build is reported like any other."""

    def __init__(self, build: Callable[[], TeamEnv]) -> None:
        self.action_space = self.observation_space = gymnasium.spaces.Discrete(1)
        self._build = build
        self._env: TeamEnv | None = None

    def step(self, action: tuple) -> tuple[int, float, bool, bool, dict[str, Any]]:
        return 0, 0.0, False, False, self._answer(*action)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _answer(self, method: str, *args: Any) -> dict[str, Any]:
        env = self._env = self._env or self._build()
        if method == "call":
            return {"result": env.call(args[0], *args[1], **args[2])}
        return {"result": (env.spec, env.layout) if method == "describe" else getattr(env, method)(*args)}


class _RemoteGroup(_Group):
    def _answer(self, method: str, *args: Any) -> dict[str, Any]:
        try:
            return super()._answer(method, *args)
        except (EnvError, EnvCrash, InexactRestore) as error:
            return {"error": error}
        except Exception:
            return {"error": EnvCrash(f"A worker raised:\n{traceback.format_exc().rstrip()}")}


class _ChildGroup(_RemoteGroup):
    def __init__(self, build: Callable[[], TeamEnv], parent: int) -> None:
        super().__init__(build)
        # Ctrl-C reaches every process of a terminal, but the parent needs its workers for the checkpoint.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


class _RayGroup(_RemoteGroup):
    def _answer(self, method: str, *args: Any) -> dict[str, Any]:
        return super()._answer(method, *copy.deepcopy(args))  # Ray's arrays are read-only.


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    _kill_tree(os.getpid())


def _kill_tree(pid: int) -> None:
    """Kill a worker and whatever its environments started, such as a game's own process."""
    with contextlib.suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        for process in [*worker.children(recursive=True), worker]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class _WatchedWorker(SubprocEnvWorker):
    """Tianshou's worker waits for ever on a child that hangs. This one does not."""

    def __init__(self, make_group: Callable[[], gymnasium.Env], label: str, timeout: float) -> None:
        self._label, self._timeout, self._busy = label, timeout, False
        # A forked worker need not import torch again, and can run a function from a notebook.
        super().__init__(make_group, context="fork" if sys.platform == "linux" else "spawn")

    def send(self, action: Any, **kwargs: Any) -> None:
        self._busy = True
        # A restore replays whole episodes.
        self._patience = self._timeout * (10 if action[0] == "load_state_dict" else 1)
        with contextlib.suppress(OSError):  # A dead worker is reported by `recv`.
            super().send(action, **kwargs)

    def recv(self) -> Any:
        try:
            if not self.parent_remote.poll(self._patience):
                raise EnvCrash(
                    f"{self._label} hung: no answer in {self._patience:g} seconds. "
                    "If the environment is only slow, raise collect.timeout."
                )
            result = super().recv()
        except (EOFError, OSError):
            self.process.join(GRACE_SECONDS)
            raise EnvCrash(f"{self._label} died with exit code {self.process.exitcode}.") from None
        self._busy = False
        return result

    def close_env(self) -> None:
        if not self._busy:
            with contextlib.suppress(OSError):
                self.parent_remote.send(["close", None])
            self.process.join(GRACE_SECONDS)
        if self.process.is_alive():
            _kill_tree(self.process.pid)
        self.process.join()
        self.parent_remote.close()
