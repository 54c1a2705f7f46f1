"""Film a saved policy as a GIF or an MP4."""

from marl_runner.watching.filming import watch

__all__ = ["watch"]
