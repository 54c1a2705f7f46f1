"""Join a cluster that is already running. None is ever started."""

import importlib
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from marl_runner.errors import UsageError

FORMS = "Give HOST:PORT or auto on a node of a running cluster, or ray://HOST:PORT from outside it."


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Be connected to the cluster at `address`. A connection that the caller has made is used, and stays."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray: Any = importlib.import_module("ray")
    except ImportError:
        raise UsageError("A Ray cluster needs the runner's `ray` extra: uv pip install ray") from None
    if ray.is_initialized():
        yield
        return
    if address != "auto":
        _check_listening(address)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ImportError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot join the Ray cluster at {address}: {error} {FORMS}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_listening(address: str) -> None:
    """Ray itself would retry a wrong address for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except ValueError:
        raise UsageError(f"{address!r} is not the address of a Ray cluster. {FORMS}") from None
    except OSError as error:
        raise UsageError(f"No Ray cluster answers at {address} ({error}). {FORMS}") from None
