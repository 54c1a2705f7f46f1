"""A user's classes by reference, as PATH.py:CLASS or MODULE:CLASS, so that a settings file can name them."""

import functools
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

__all__ = ["import_class", "is_built_in", "reference_to", "stop_import"]

_handed_out: dict[str, type] = {}
"""By reference. No import could find a class again that a function or a notebook defined."""
_importing: list[Path] = []


class _ImportStopped(BaseException):
    """It is no `Exception`, so that a script's own handlers let it pass."""


def is_built_in(kind: type | None) -> bool:
    """Say whether one of marl's own packages of networks or algorithms defines `kind`."""
    return kind is not None and kind.__module__.partition(".")[0] in ("marl_nets", "marl_algos", "marl_morl")


def reference_to(kind: type) -> str:
    """Return what `import_class` takes to find `kind`: its file, or its module if that is installed."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_own_file = file.endswith(".py") and not is_built_in(kind) and "site-packages" not in Path(file).parts
    reference = f"{Path(file).resolve() if is_own_file else kind.__module__}:{kind.__qualname__}"
    _handed_out[reference] = kind
    return reference


def import_class(reference: str) -> Any:
    """Return what `reference` names. This runs the file's code, once in each process."""
    if reference in _handed_out:
        return _handed_out[reference]
    place, _, name = (part.strip() for part in reference.rpartition(":"))
    if "<locals>" in name:
        raise ValueError(
            f"{reference} was defined inside a function, where no other process can find it. "
            "Define it at the top level of its file."
        )
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise ValueError(f"There is no file {path} to take {name} from. Correct its path.")
    try:
        module = _import_file(path) if path else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        where = f" in line {lines[-1]}" if lines else ""
        raise ValueError(
            f"Importing {place} raised {error!r}{where}. Mend it, or correct its name."
        ) from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [k for k, v in vars(module).items() if isinstance(v, type) and v.__module__ == module.__name__]
        raise ValueError(f"{place} has no class {name!r}. It defines: {', '.join(own) or 'none'}.") from None


def stop_import() -> None:
    """End the import of a file by `import_class` here, if one is under way.

    Whatever starts or opens a run calls this first. A script that trains without a `__main__` guard then
    gives up its classes, and does not train again.
    """
    if _importing:
        raise _ImportStopped


def _import_file(path: Path) -> ModuleType:
    """Import a file as Python would: as part of its package, and able to import the files beside it."""
    root, packages = path.parent, list[str]()
    while (root / "__init__.py").is_file():
        root, packages = root.parent, [root.name, *packages]
    if str(root) not in sys.path:
        sys.path.append(str(root))
    if packages:
        importlib.import_module(".".join(packages))
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path:
            return module
    name = ".".join([*packages, path.stem.replace(".", "_")])
    while name in sys.modules or (not packages and _means_another_file(name, path)):
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _importing.append(path)
    arguments, sys.argv = sys.argv, [str(path)]  # A script must not parse another program's flags.
    try:
        spec.loader.exec_module(module)
    except _ImportStopped:
        pass
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.argv = arguments
        _importing.pop()
    return module


def _means_another_file(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin != str(path)
