"""The registry of marl-algos, with its refusals as usage errors."""

from typing import TYPE_CHECKING, Any

from marl_algos import registry
from marl_algos.registry import BUILT_IN as ALGORITHMS
from marl_algos.registry import DEFAULT as DEFAULT_ALGORITHM
from marl_algos.registry import algorithm_plugins
from marl_runner.errors import UsageError

if TYPE_CHECKING:
    from marl_algos import Algorithm

__all__ = ["ALGORITHMS", "DEFAULT_ALGORITHM", "algorithm_plugins", "find_algorithm"]


def find_algorithm(wanted: Any) -> type["Algorithm"]:
    """Return the class that a name, PATH.py:CLASS or a class stands for."""
    try:
        return registry.find_algorithm(wanted if isinstance(wanted, type) else str(wanted))
    except ValueError as error:
        raise UsageError(str(error)) from error
