"""What the commands have in common: kinds of flag, and how their text is read."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import tyro

from marl_runner.errors import UsageError
from marl_runner.settings.layers import flatten
from marl_runner.settings.values import parse_text

Pairs = Annotated[tuple[str, ...], tyro.conf.arg(metavar="KEY=VALUE")]
Folder = Annotated[str, tyro.conf.arg(metavar="DIR")]
File = Annotated[str | None, tyro.conf.arg(metavar="FILE")]
Project = Annotated[str | None, tyro.conf.arg(metavar="PROJECT")]
OwnClass = Annotated[str | None, tyro.conf.arg(metavar="PATH.py:CLASS")]
Spec = Annotated[str | None, tyro.conf.arg(metavar="SPEC")]
Steps = Annotated[str | None, tyro.conf.arg(metavar="N")]
Against = Annotated[str | None, tyro.conf.arg(metavar="random|DIR")]
Weights = Annotated[str | None, tyro.conf.arg(metavar="W1,W2,...")]
Target = Annotated[str | None, tyro.conf.arg(metavar="R1,R2,...")]


def read_weights(text: str | None, what: str = "preference") -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(word) for word in re.split(r"\s*,\s*|\s+", text.strip("[]() "))]
    except ValueError:
        raise UsageError(f"The {what} {text!r} must be numbers with commas between, as in 0.8,0.2.") from None


def read_sampling(sample: bool, greedy: bool) -> bool | None:
    """Return whether policies are to draw their actions, or None to leave that to each."""
    if sample and greedy:
        raise UsageError("--sample and --greedy ask for opposite things. Keep one.")
    return sample if sample or greedy else None


def read_settings(
    env_args: Sequence[str], pairs: Sequence[str], flags: dict[str, Any], only: tuple[str, ...] = ("",)
) -> dict[str, Any]:
    """Return all the overrides of a command line by dotted key."""
    given = [(key, value) for key, value in flags.items() if value is not None]
    for prefix, texts in (("env.args.", env_args), ("", pairs)):
        for text in texts:
            key, equals, value = text.partition("=")
            if not (key.strip() and equals):
                raise UsageError(f"{text!r} must have the form KEY=VALUE.")
            if not (key := prefix + key.strip()).startswith(only):
                raise UsageError(f"{key} has no effect on this command. It takes {' and '.join(only)} keys.")
            given.append((key, parse_text(value)))
    return flatten(given)


@contextmanager
def output_to_standard_error() -> Iterator[None]:
    """Keep standard output for the result, even from an environment's compiled code or subprocesses."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
