"""What an environment is, whatever it is called: its name, or a digest of the code that defines it."""

import dis
import functools
import hashlib
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from marl_envs.lookup import is_file_name
from marl_runner.errors import UsageError
from marl_runner.settings.sources import code_of

Factory = Callable[..., Any]
FROM_PYTHON, POMDP = "python:", "pomdp:"
DEEPEST = 12
"""How far the values that a function holds are followed into each other."""


def name_of(env: str | Factory) -> str:
    """Return what config.toml calls an environment."""
    if isinstance(env, str):
        return env
    if not callable(env):
        raise UsageError(
            f"env is a {type(env).__name__}. Pass a function that builds a new environment on each call."
        )
    while isinstance(env, functools.partial):
        env = env.func
    module = _pettingzoo_module(env)
    return FROM_PYTHON + (f"{module}.parallel_env" if module else own_name(env))


def own_name(function: Factory) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def canonical(name: str) -> str:
    """Return a name that means the same from any folder."""
    if name.startswith(POMDP):
        return f"{POMDP}{Path(name.removeprefix(POMDP)).expanduser().resolve()}"
    if is_file_name(name) and not name.endswith(".py"):
        file, _, function = name.rpartition(":")
        return f"{Path(file).expanduser().resolve()}:{function}"
    return name


def identify(env: str | Factory) -> str | None:
    """Return text that is equal for two ways of giving one environment, and differs between environments.

    It is None for a file that cannot be read, and for the mere name of a Python function.
    """
    if not isinstance(env, str):
        return _importable(env) or _digest(_describe(env, ()))
    try:
        if env.startswith(POMDP):
            with Path(env.removeprefix(POMDP)).expanduser().open("rb") as file:
                return _digest(b" ".join(line.split()) for line in file if line.strip())
        if is_file_name(env):
            place, _, function = env.rpartition(":")
            return _of_file(Path(place).expanduser().resolve(), function)
    except OSError:
        return None
    return None if env.startswith(FROM_PYTHON) else env


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
        digest.update(b"\n")
    return digest.hexdigest()[:12]


def _of_file(path: Path, name: str) -> str:
    """A file's place, comments and layout do not count, so it can be moved, or sent to another machine."""
    return _digest([name, *code_of(path)])


def _pettingzoo_module(function: object) -> str | None:
    """PettingZoo makes every `parallel_env` with one wrapper, so only its module tells which it is."""
    names = [
        name
        for name, module in list(sys.modules.items())
        if re.search(r"_v\d+$", name) and getattr(module, "__dict__", {}).get("parallel_env") is function
    ]
    return min(names, key=lambda name: (len(name), name), default=None)


def _importable(value: Any) -> str | None:
    """Return the identity of a function or class that another process could be given by name."""
    if not isinstance(value, type | types.FunctionType):
        return None
    if module_name := _pettingzoo_module(value):
        return f"pettingzoo:{module_name}"
    names = getattr(sys.modules.get(value.__module__), "__dict__", {})
    module, name = value.__module__, value.__qualname__
    if module == "__main__" or names.get(name) is not value:
        return None
    path = Path(names.get("__file__") or "")
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    if is_installed or module.partition(".")[0] in (*sys.stdlib_module_names, "marl_envs"):
        return f"{module}.{name}"
    return _of_file(path.resolve(), name) if path.suffix == ".py" and path.is_file() else None


def _describe(value: Any, within: tuple[int, ...]) -> Iterator[object]:
    """Yield all that decides what `value` does. It lies `within` the objects that have these ids."""
    if id(value) in within or len(within) > DEEPEST:
        return
    if value is None or isinstance(value, str | bytes | int | float):
        yield value
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif identity := _importable(value):
        yield identity
    elif isinstance(value, set | frozenset):
        yield sorted(_digest(_describe(item, (*within, id(value)))) for item in value)
    else:
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _describe(part, (*within, id(value)))
        yield ")"


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.FunctionType):
        return value.__code__, value.__defaults__, value.__kwdefaults__, *_values_read(value)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, *value.co_consts
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if name != "__firstlineno__"}
        return value.__name__, *value.__bases__, members
    if isinstance(value, Mapping):
        return [part for pair in sorted(value.items(), key=lambda pair: str(pair[0])) for part in pair]
    if isinstance(value, list | tuple):
        return value
    if hasattr(value, "tolist"):
        return [ascii(value.tolist())]
    if attributes := getattr(value, "__dict__", None):
        return type(value), attributes
    return type(value), re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _values_read(function: types.FunctionType) -> Iterator[Any]:
    """Yield what a function reads from around it. Of `args.size` that is the size, and not `args.seed`."""
    steps = _instructions(function.__code__)
    outside = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            outside[name] = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            outside.pop(name, None)
    # What it assigns itself, such as a count of its calls, is not part of what it is.
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval in outside.keys() - assigned:
            yield _narrowed(outside[step.argval], steps[index + 1 :])


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    inner = (_instructions(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return [*dis.get_instructions(code), *(step for steps in inner for step in steps)]


def _narrowed(value: Any, steps: list[dis.Instruction]) -> Any:
    """Follow the attributes and the constant keys that the next `steps` take of `value`."""
    first, name = steps[0].opname, steps[0].argval
    if first in ("LOAD_ATTR", "LOAD_METHOD") and not isinstance(value, type):
        attributes = getattr(value, "__dict__", {})
        return _narrowed(attributes[name], steps[1:]) if name in attributes else value
    if first == "LOAD_CONST" and isinstance(value, dict) and steps[1].opname == "BINARY_SUBSCR":
        return _narrowed(value[name], steps[2:]) if name in value else value
    return value
