"""Finding an algorithm by its name, among those imported and the entry points of installed packages."""

import dataclasses
import inspect
from importlib import metadata
from typing import Any

from marl_algos.interfaces import OWN_PACKAGES, Algorithm, is_built_in


def find_class(name: str) -> type[Algorithm] | None:
    """Return the algorithm called `name`: a built-in one, or else a plug-in's, or else any imported one."""
    imported = Algorithm.named.get(name)
    if is_built_in(imported) or not (entries := _entry_points(name)):
        return imported
    entries = [entry for entry in entries if entry.value.partition(":")[0] in OWN_PACKAGES] or entries
    packages = " and ".join(sorted(map(_package_of, entries)))
    if len(entries) > 1:
        raise ValueError(f"The algorithm {name!r} is claimed by {packages}. Uninstall or rename one.")
    broken = f"The algorithm {name!r} of {packages} is broken: {entries[0].value}"
    try:
        kind = entries[0].load()
    except (Exception, SystemExit) as error:
        raise ValueError(f"{broken} raised {error!r} on import. Mend or reinstall that package.") from error
    if fault := _fault_of(kind, name):
        raise ValueError(f"{broken} {fault}.")
    return kind


def package_offering(name: str) -> str | None:
    """Return the installed package that has an entry point for the algorithm `name`, if there is one."""
    return next(map(_package_of, _entry_points(name)), None)


def _entry_points(name: str) -> list[metadata.EntryPoint]:
    return list(metadata.entry_points(group="marl.algorithms", name=name))


def _package_of(entry: metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.value


def _fault_of(kind: Any, name: str) -> str | None:
    """Say why `kind` cannot be the algorithm `name`, if it cannot."""
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        return "is not a subclass of marl_algos.Algorithm. Name the class itself"
    if (own := getattr(kind, "name", None)) != name:
        return f'has the name {own!r}. Set name = "{name}" in the class, or rename the entry point'
    if inspect.isabstract(kind):
        return f"lacks {', '.join(sorted(kind.__abstractmethods__))}. Define it"
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        return "is not a dataclass, so its settings would be lost. Add @dataclass(frozen=True, kw_only=True)"
    if any(setting.name == "name" for setting in dataclasses.fields(kind)):
        return f'makes its name a setting. Write name = "{name}", without a type'
    return None
