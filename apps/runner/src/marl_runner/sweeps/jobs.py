"""One run of a sweep, and what it takes to bring it to its end."""

import dataclasses
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from marl_envs import EnvCrash, EnvError
from marl_runner.configuring import load_config
from marl_runner.errors import UsageError
from marl_runner.settings.layers import flatten
from marl_runner.settings.schema import Config
from marl_runner.storage.folder import RunFolder

if TYPE_CHECKING:
    from marl_runner.training.callbacks import Callback

FREE_TO_CHANGE = ("fit", "given", "auto", "checkpoint.", "collect.timeout", "collect.ray_address")
"""Settings that have no part in a run's result."""


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    config: Config
    wandb: str | None = None

    def in_its_folder(self) -> "Job":
        """Return the job with the settings that its run has chosen for itself, if that has begun.

        Refuse a folder that holds anything but this run, so that no results are mixed up.
        """
        if not self.folder.config.exists():
            self.folder.check_unused()
        if not self.folder.has_begun:
            return self
        begun = load_config(self.folder.read_config())
        chosen = {key: begun.get(key) for key in begun.auto if key not in (self.config.given or begun.auto)}
        own = self.config.changed(chosen | {"fit": False, "given": None, "auto": tuple(chosen)})
        saved, wanted = (
            # A class goes by its name, as a notebook's has a file in one process and none in another.
            flatten(config.to_dict().items())
            | {f"algo.{key}": kind.__name__ for key, kind in config.classes.items()}
            for config in (begun, own)
        )
        for key in saved | wanted:
            if saved.get(key) != wanted.get(key) and not key.startswith(FREE_TO_CHANGE):
                raise UsageError(
                    f"{self.folder.path} holds a run with {key}={saved.get(key)}, not {wanted.get(key)}. "
                    "Choose another --out, or move that run away."
                )
        return dataclasses.replace(self, config=own)


class Worker(Protocol):
    """Trains one job after another, somewhere else."""

    def finish(self, job: Job) -> str | None:
        """Train or resume the run to its end. Return what went wrong, if anything did."""

    def stop(self) -> None:
        """Make `finish` return soon, with the run ready to be resumed. Another thread calls it."""

    def close(self) -> None: ...


def finish_here(
    folder: RunFolder, wandb: str | None, callbacks: Sequence["Callback"] = (), algo: Any = None
) -> str | None:
    """Train the run whose config.toml is in `folder`, from wherever it is. Return what went wrong."""
    try:
        # These import Tianshou, which only the process that trains should wait for.
        from marl_runner.runs import resume
        from marl_runner.training.weights_and_biases import WandbLogger

        loggers = [] if wandb is None else [WandbLogger(wandb)]
        resume(folder.path, algo=algo, callbacks=[*callbacks, *loggers], progress=False)
    except (UsageError, EnvError, EnvCrash, FloatingPointError, OSError) as error:
        return str(error)
    except (Exception, SystemExit):
        return traceback.format_exc().rstrip()
    return None
