"""Train, resume and evaluate teams. Names load on first use, so that `marl --help` need not import torch."""

from typing import TYPE_CHECKING

from marl_runner.lazy import lazy_getattr

if TYPE_CHECKING:
    from marl_runner.actor import Actor, load_policy
    from marl_runner.collection.bridge import TianshouEnv, TianshouPolicy
    from marl_runner.collection.collector import TeamCollector
    from marl_runner.comparing import versus
    from marl_runner.configuring import load_config
    from marl_runner.errors import RunFailure, UsageError
    from marl_runner.exporting import export
    from marl_runner.reporting import report
    from marl_runner.runs import resume, train
    from marl_runner.scoring import evaluate, infer
    from marl_runner.settings.schema import Config
    from marl_runner.stock_trainer.algorithm import TianshouAlgorithm
    from marl_runner.storage.folder import Run
    from marl_runner.sweeps.running import sweep
    from marl_runner.training.callbacks import Callback
    from marl_runner.training.step_log import StepLog
    from marl_runner.training.trainer import Trainer
    from marl_runner.training.weights_and_biases import WandbLogger
    from marl_runner.tuning import tune
    from marl_runner.watching import watch

__all__ = [
    "Actor",
    "Callback",
    "Config",
    "Run",
    "RunFailure",
    "StepLog",
    "TeamCollector",
    "TianshouAlgorithm",
    "TianshouEnv",
    "TianshouPolicy",
    "Trainer",
    "UsageError",
    "WandbLogger",
    "evaluate",
    "export",
    "infer",
    "load_config",
    "load_policy",
    "report",
    "resume",
    "sweep",
    "train",
    "tune",
    "versus",
    "watch",
]

_HOMES = {
    "actor": ("Actor", "load_policy"),
    "collection.bridge": ("TianshouEnv", "TianshouPolicy"),
    "collection.collector": ("TeamCollector",),
    "comparing": ("versus",),
    "configuring": ("load_config",),
    "errors": ("RunFailure", "UsageError"),
    "exporting": ("export",),
    "reporting": ("report",),
    "runs": ("resume", "train"),
    "scoring": ("evaluate", "infer"),
    "settings.schema": ("Config",),
    "stock_trainer.algorithm": ("TianshouAlgorithm",),
    "storage.folder": ("Run",),
    "sweeps.running": ("sweep",),
    "training.callbacks": ("Callback",),
    "training.step_log": ("StepLog",),
    "training.trainer": ("Trainer",),
    "training.weights_and_biases": ("WandbLogger",),
    "tuning": ("tune",),
    "watching": ("watch",),
}

__getattr__ = lazy_getattr(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
