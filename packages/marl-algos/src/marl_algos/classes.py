"""A user's classes by reference, as PATH.py:CLASS or MODULE:CLASS, so that a settings file can name them."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from marl_algos.definitions import defining, top_level

__all__ = ["import_class", "is_built_in", "is_findable", "notebook_source", "reference_to"]

_handed_out: dict[str, type] = {}
"""By reference. No import could find a class again that a function or a notebook defined."""


def is_built_in(kind: type | None) -> bool:
    """Say whether one of marl's own packages of networks or algorithms defines `kind`."""
    return kind is not None and kind.__module__.partition(".")[0] in ("marl_nets", "marl_algos", "marl_morl")


def reference_to(kind: type, file: Path | None = None) -> str:
    """Return what `import_class` takes to find `kind`: its file, or its module if that is installed.

    `file` is where its `notebook_source` was written.
    """
    reference = f"{file or _own_file(kind) or kind.__module__}:{kind.__qualname__}"
    _handed_out[reference] = kind
    return reference


def is_findable(kind: type) -> bool:
    """Say whether another process could import `kind` by its reference."""
    module = sys.modules.get(kind.__module__)
    if not hasattr(module, "__file__") or getattr(module, kind.__qualname__, None) is not kind:
        return False
    if (file := _own_file(kind)) is None:
        return kind.__module__ != "__main__"
    try:
        script = _script_definitions(file)
    except (OSError, SyntaxError, ValueError):
        return False
    return script is None or any(getattr(statement, "name", None) == kind.__name__ for statement in script)


@functools.cache
def notebook_source(kind: type) -> str | None:
    """Return a module that defines `kind`, from the cells that IPython has run; or None if there is none."""
    names = vars(sys.modules["__main__"])
    if names.get(kind.__qualname__) is not kind or "get_ipython" not in names:
        return None
    statements: list[ast.stmt] = []
    for cell in names.get("_ih", ()):
        with contextlib.suppress(SyntaxError):  # Such a cell never ran.
            compile(cell, "<cell>", "exec")
            statements += top_level(ast.parse(cell).body)
    try:
        found = defining(statements, [kind.__name__], latest=True)
    except ValueError:
        return None
    if not any(getattr(statement, "name", None) == kind.__name__ for statement in found):
        return None
    return ast.unparse(ast.Module(found, [])) + "\n"


def import_class(reference: str) -> Any:
    """Return what `reference` names. This runs the file's code, once in each process.

    A file that imports marl_runner is a script. Only the statements that its classes need are run.
    """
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
        if place in ("__main__", "builtins"):
            raise ValueError(
                f"{name} was defined in another Python session, and has no file. Define it again, "
                "and give it as algo."
            ) from None
        own = [k for k, v in vars(module).items() if isinstance(v, type) and v.__module__ == module.__name__]
        raise ValueError(f"{place} has no class {name!r}. It defines: {', '.join(own) or 'none'}.") from None


def _own_file(kind: type) -> Path | None:
    """Return the file that defines `kind`, unless it belongs to an installed package."""
    file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    is_installed = is_built_in(kind) or "site-packages" in file.parts
    return file.resolve() if file.suffix == ".py" and not is_installed else None


def _script_definitions(path: Path) -> list[ast.stmt] | None:
    """Return what defines the classes of a script, which must not train again; or None for a plain module."""
    tree = ast.parse(path.read_bytes(), path)
    imported = [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    imported += [node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    if "marl_runner" not in (name.partition(".")[0] for name in imported):
        return None
    statements = list(top_level(tree.body))
    return defining(
        statements, [each.name for each in statements if isinstance(each, ast.ClassDef)], latest=False
    )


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
    try:
        if (definitions := _script_definitions(path)) is None:
            spec.loader.exec_module(module)
        else:
            exec(compile(ast.Module(definitions, []), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _means_another_file(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin != str(path)
