"""Groups of copies in Tianshou's Ray workers."""

import contextlib
import copy
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import ray
from tianshou.env.worker import RayEnvWorker

from marl_envs import EnvCrash, TeamEnv
from marl_runner.cluster.bundles import FileBundle, pack_env

GRACE_SECONDS = 2.0


def portable(build: Any) -> Callable[..., TeamEnv]:
    """Return `build`, a partial `make_env`, in a form that takes the environment's files with it."""
    (source,) = build.args
    if not isinstance(source, str):
        return build
    return functools.partial(_build_on_node, build.func, pack_env(source), **build.keywords)


def _build_on_node(make: Callable[..., TeamEnv], bundle: FileBundle, *args: Any, **options: Any) -> TeamEnv:
    root = Path(_scratch().name) if bundle.files else Path()
    return make(bundle.unpack(root), *args, **options)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Return a folder that lasts as long as the process, since an environment may import late."""
    return tempfile.TemporaryDirectory(prefix="marl-")


class WatchedRayWorker(RayEnvWorker):
    """Tianshou's worker waits for ever on an actor that hangs. This one does not."""

    env: Any
    result: Any

    def __init__(self, make_group: Callable[[], gymnasium.Env], label: str, timeout: float) -> None:
        self._label, self._timeout = label, timeout
        super().__init__(make_group)

    def send(self, action: Any, **kwargs: Any) -> None:
        # A restore replays whole episodes.
        self._patience = self._timeout * (10 if action[0] == "load_state_dict" else 1)
        super().send(action, **kwargs)

    def recv(self) -> Any:
        try:
            return copy.deepcopy(ray.get(self.result, timeout=self._patience))  # Ray's arrays are read-only.
        except ray.exceptions.GetTimeoutError:
            raise EnvCrash(
                f"{self._label} hung: no answer in {self._patience:g} seconds. "
                "If the environment is only slow, raise collect.timeout."
            ) from None
        except ray.exceptions.RayError as error:
            raise EnvCrash(f"{self._label} died, or lost its node: {error}") from None

    def close_env(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.get(self.env.close.remote(), timeout=GRACE_SECONDS)
            # An orderly end removes its temporary files.
            ray.get(self.env.__ray_terminate__.remote(), timeout=GRACE_SECONDS)
        ray.kill(self.env)
