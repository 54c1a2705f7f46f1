"""CPU and wall time, split by phase."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

APART = frozenset({"startup", "compile", "warmup", "evaluate", "probe", "closing"})
"""The phases that are not training. They keep the time of the training phases inside them."""


class Stopwatch:
    """Books every moment since the process was `launched` to exactly one phase, the innermost."""

    def __init__(self, launched: float) -> None:
        self.cpu: dict[str, float] = defaultdict(float)
        self.wall: dict[str, float] = defaultdict(float)
        self.calls: Counter[str] = Counter()
        self._stack = ["startup"]
        self._cpu_mark, self._wall_mark = 0.0, launched

    @property
    def current(self) -> str:
        return self._stack[-1]

    def training(self) -> tuple[float, float]:
        """Return the CPU and the wall seconds of training so far."""
        self._book()
        phases = self.cpu.keys() - APART
        return sum(self.cpu[phase] for phase in phases), sum(self.wall[phase] for phase in phases)

    def switch(self, phase: str) -> None:
        """Let the rest of the current phase count as `phase`."""
        self._book()
        self._stack[-1] = phase

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._book()
        self._stack.append(name)
        try:
            yield
        finally:
            self._book()
            self._stack.pop()

    def timed(self, function: Callable[..., Any], phase: str) -> Callable[..., Any]:
        """Return `function`, booked to `phase`. What its first call takes over its second is "compile"."""
        calls, is_owed = 0, False

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls, is_owed
            calls += 1
            if self._stack[-1] in APART and phase not in APART:
                return function(*args, **kwargs)
            self.calls[phase] += 1
            if calls == 1 and phase not in APART:
                is_owed = True
                with self.phase("compile"):
                    return function(*args, **kwargs)
            if is_owed:
                is_owed = False
                with self._paying_twice(phase):
                    return function(*args, **kwargs)
            self._book()  # As `self.phase`, without a generator's cost in the hot path.
            self._stack.append(phase)
            try:
                return function(*args, **kwargs)
            finally:
                self._book()
                self._stack.pop()

        return call

    @contextmanager
    def _paying_twice(self, phase: str) -> Iterator[None]:
        """Move the cost of an ordinary call from "compile" to `phase`, as the first call also did work."""
        before = self.training()
        with self.phase(phase):
            yield
        for clock, start, end in zip((self.cpu, self.wall), before, self.training(), strict=True):
            moved = min(end - start, clock["compile"])
            clock["compile"] -= moved
            clock[phase] += moved

    def _book(self) -> None:
        cpu, wall, phase = time.process_time(), time.monotonic(), self._stack[-1]
        self.cpu[phase] += cpu - self._cpu_mark
        self.wall[phase] += wall - self._wall_mark
        self._cpu_mark, self._wall_mark = cpu, wall
