"""Search for the settings that suit a task."""

from marl_runner.tuning.searching import tune

__all__ = ["tune"]
