"""The source files that a user's file needs."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path


def source_files(path: Path) -> tuple[Path, list[Path]]:
    """Return the folder from which the file at `path` imports, and the files there that go with it.

    Those are itself, any package that it is in, and the neighbours that they import.
    """
    home, files = path.parent, [path]
    while (home / "__init__.py").is_file():
        home, files = home.parent, sorted(home.glob("**/*.py"))
    for file in files:  # It grows on the way.
        files += [found for found in dict.fromkeys(_imported(file, home)) if found not in files]
    return home, files


def _imported(file: Path, home: Path) -> Iterator[Path]:
    """Yield the source files in `home` that `file` imports, with whole packages."""
    with contextlib.suppress(SyntaxError, ValueError):  # The run reports that, with its place.
        for node in ast.walk(ast.parse(file.read_bytes())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            for top in (module.partition(".")[0] for module in modules):
                yield from (*home.glob(f"{top}.py"), *sorted(home.glob(f"{top}/**/*.py")))
