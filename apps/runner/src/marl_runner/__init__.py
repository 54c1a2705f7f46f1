"""Train, resume and evaluate teams. Names load on first use, so that `marl --help` need not import torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marl_runner.collection.bridge import TianshouEnv, TianshouPolicy
    from marl_runner.collection.collector import TeamCollector
    from marl_runner.errors import UsageError
    from marl_runner.launch import Run
    from marl_runner.policies import Actor, load_policy
    from marl_runner.runs import resume, train
    from marl_runner.scoring import evaluate, infer
    from marl_runner.settings.loading import load_config
    from marl_runner.settings.schema import Config
    from marl_runner.training.callbacks import Callback
    from marl_runner.training.trainer import Trainer

__all__ = [
    "Actor",
    "Callback",
    "Config",
    "Run",
    "TeamCollector",
    "TianshouEnv",
    "TianshouPolicy",
    "Trainer",
    "UsageError",
    "evaluate",
    "infer",
    "load_config",
    "load_policy",
    "resume",
    "train",
]

_HOMES = {
    "collection.bridge": ("TianshouEnv", "TianshouPolicy"),
    "collection.collector": ("TeamCollector",),
    "errors": ("UsageError",),
    "launch": ("Run",),
    "policies": ("Actor", "load_policy"),
    "runs": ("resume", "train"),
    "scoring": ("evaluate", "infer"),
    "settings.loading": ("load_config",),
    "settings.schema": ("Config",),
    "training.callbacks": ("Callback",),
    "training.trainer": ("Trainer",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
