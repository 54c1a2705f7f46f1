"""Stopping at a moment when the run can be saved."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from marl_runner.errors import Interrupted
from marl_runner.training.callbacks import Callback
from marl_runner.training.trainer import Trainer


class SaveOnSignal(Callback):
    """On Ctrl-C or SIGTERM, finishes the iteration, calls `save` and raises `Interrupted`.

    A second Ctrl-C stops at once, in case the environment hangs. The last checkpoint survives that.
    """

    def __init__(self, save: Callable[[Trainer], None], advice: str) -> None:
        self._save, self._advice = save, advice
        self._received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {n: signal.signal(n, self._receive) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def on_iteration_end(self, trainer: Trainer) -> None:
        if trainer.peers.anyone(self._received is not None):
            self._save(trainer)
            message = f"Stopped and saved at step {trainer.step:,}. {self._advice}"
            raise Interrupted(message, self._received or signal.SIGTERM)

    def _receive(self, number: int, frame: object) -> None:
        now = time.monotonic()
        if self._received is None:
            self._received, self._received_at = number, now
        # A launcher may pass on the signal that its whole group got, so an echo is not a second press.
        elif number == signal.SIGINT and now - self._received_at > 1:
            raise KeyboardInterrupt
