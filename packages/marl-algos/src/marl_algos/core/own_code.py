"""What a user's subclass does for itself, where nothing that is known of its parent need hold."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import fields
from types import CodeType, FunctionType, ModuleType
from typing import Any

from marl_algos.classes import is_built_in

READ_ALL = {"vars", "__dict__", "asdict", "astuple", "fields", "changes"}
"""Code that uses one of these can read a setting without naming it."""


def overrides(settings: object, *methods: str) -> bool:
    """Say whether a user's class defines any of these `methods` of `settings`."""
    return any(name in vars(base) for base in _own_bases(type(settings)) for name in methods)


def required_arguments(kind: type) -> set[str]:
    """Return the arguments without a default, which a user's encoder is given from the settings."""
    return {name for name, each in inspect.signature(kind).parameters.items() if each.default is each.empty}


def named_in_own_code(settings: Any) -> set[str]:
    """Return the fields that the user's classes may read: those named in their code, or in what it calls."""
    kind, names = type(settings), set[str]()
    for value in vars(settings).values():
        names |= required_arguments(value) if isinstance(value, type) else set()
    waiting = [function for base in _own_bases(kind) for function in _functions_in(base)]
    homes = {function.__module__ for function in waiting}
    seen = {function for function in waiting if function.__name__ == "idle_settings"}
    while waiting:
        if (function := waiting.pop()) in seen:
            continue
        seen.add(function)
        named = set(_names_in(function.__code__))
        if named & READ_ALL and not is_built_in(function):  # type: ignore[arg-type]
            return {field.name for field in fields(settings)}
        names |= named
        called = _called_by(function, named, kind)
        waiting += [each for each in called if _is_near(each, homes)]
    return names & {field.name for field in fields(settings)}


def _own_bases(kind: type) -> list[type]:
    return [
        base for base in kind.__mro__ if not is_built_in(base) and base.__module__ not in ("builtins", "abc")
    ]


def _is_near(function: FunctionType, homes: set[str]) -> bool:
    """Say whether a function can know of the settings, as those of installed libraries cannot."""
    file = function.__code__.co_filename
    packages = {name.partition(".")[0] for name in (*homes, "marl_algos", "marl_morl")}
    is_library = "-packages" in file or file.startswith(inspect.__file__.removesuffix("inspect.py"))
    return not is_library or str(function.__module__).partition(".")[0] in packages


def _functions_in(thing: object) -> Iterator[FunctionType]:
    """Yield a function itself, the one behind a property or a decorator, or the methods of a class."""
    if isinstance(thing, type):
        for member in vars(thing).values():
            yield from () if isinstance(member, type) else _functions_in(member)
    elif isinstance(thing, FunctionType) and "__create_fn__" in thing.__code__.co_qualname:
        return  # A dataclass writes methods that name every field.
    else:
        yield from [thing] if isinstance(thing, FunctionType) else []
        for name in ("fget", "func", "__wrapped__"):
            if (inner := inspect.getattr_static(thing, name, None)) is not None:
                yield from _functions_in(getattr(thing, name, inner))


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the attributes, globals and strings that `code` and the functions inside it name."""
    yield from code.co_names
    for constant in code.co_consts:
        for each in constant if isinstance(constant, tuple | frozenset) else [constant]:
            yield from _names_in(each) if isinstance(each, CodeType) else [each] * isinstance(each, str)


def _called_by(function: FunctionType, named: set[str], kind: type) -> Iterator[FunctionType]:
    """Yield the functions that the `named` things of `function` may lead to."""
    things = [function.__globals__[name] for name in named if name in function.__globals__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            things += [] if name == "__class__" else [cell.cell_contents]
    for thing in things:
        if isinstance(thing, ModuleType) or (isinstance(thing, type) and is_built_in(thing)):
            members = [inspect.getattr_static(thing, name, None) for name in named]
        else:
            members = [thing]
        for member in members:
            yield from _functions_in(member)
    # A method that hands over to its parent's reads what that one does, which the parent has stated.
    for name in named - {function.__name__}:
        yield from _functions_in(inspect.getattr_static(kind, name, None))
