"""Run each package's tests beside the lowest versions that its pyproject.toml allows.

    uv run .ci/lowest.py                          # Every case.
    uv run .ci/lowest.py marl-ops marl-envs -x    # Some cases, with options for pytest.

It tests the working tree. Each case gets a new environment under .lowest_cache.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".lowest_cache"
UV = [found] if (found := shutil.which("uv")) else [sys.executable, "-m", "uv"]


class Case(NamedTuple):
    """A package with some of its extras, and what its tests need besides."""

    folder: str
    extras: tuple[str, ...] = ()
    companions: tuple[str, ...] = ()
    more_tests: tuple[str, ...] = ()


TASKS = ("box2d", "lbforaging", "minigrid", "mpe2", "popgym", "pymunk", "rware")
CASES = {
    "marl-ops": Case("packages/marl-ops", ("numba",)),
    "marl-nets": Case("packages/marl-nets", ("dgl",)),
    "marl-buffers": Case("packages/marl-buffers"),
    "marl-algos": Case("packages/marl-algos"),
    "marl-morl": Case("packages/marl-morl"),
    "marl-envs": Case("packages/marl-envs"),
    # MOMAland needs a later Gymnasium and PettingZoo than the package itself does.
    "marl-envs-extras": Case(
        "packages/marl-envs", ("mo", "momaland", "openspiel", "vmas"), (*TASKS, "moocore")
    ),
    # Later releases of IPython refuse the lowest psutil.
    "marl-runner": Case(
        "apps/runner", ("onnx", "ray", "wandb"), (*TASKS, "vmas", "ipython==9.5.0"), ("tests",)
    ),
}


def lower_bounds(case: Case) -> dict[str, Version]:
    """Return the lowest release that the case allows of each library that it names."""
    project = tomllib.loads((ROOT / case.folder / "pyproject.toml").read_text())["project"]
    of_extras = [line for extra in case.extras for line in project["optional-dependencies"][extra]]
    bounds: dict[str, Version] = {}
    for requirement in map(Requirement, project["dependencies"] + of_extras):
        for limit in requirement.specifier:
            if limit.operator == ">=" and not requirement.name.startswith("marl-"):
                bounds[requirement.name] = max(
                    Version(limit.version), bounds.get(requirement.name, Version("0"))
                )
    return bounds


def usual_versions(names: tuple[str, ...]) -> list[str]:
    """Return the pins of constraints.txt, so that the tests' own tools are not lowered too."""
    listed = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    return [name if "==" in name else f"{name}=={listed[name]}" for name in names]


def passes(name: str, options: list[str]) -> bool:
    case, venv = CASES[name], CACHE / name
    # The resolver alone would quietly go above a bound that cannot be met. A pin makes that an error.
    pins = [f"{library}=={version}" for library, version in lower_bounds(case).items()]
    print(f"\n{name}: {' '.join(pins)}", flush=True)
    package = f"./{case.folder}[{','.join(case.extras)}]"
    tools = usual_versions(("pytest", "pytest-xdist", *case.companions))
    install = [*UV, "pip", "install", "--quiet", "--no-compile-bytecode", "--python", venv]
    commands = [
        [*UV, "venv", "--quiet", "--clear", "--python", sys.executable, venv],
        [*install, "--resolution", "lowest-direct", "--editable", package, *pins, *tools],
        # Some tests use the benchmarks' code. Their pins would undo the lowest versions.
        [*install, "--no-deps", "--editable", "./apps/bench"],
        [venv / "bin" / "python", "-m", "pytest", f"{case.folder}/tests", *case.more_tests, *options],
    ]
    variables = os.environ | {"PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    return all(subprocess.run(command, cwd=ROOT, env=variables).returncode == 0 for command in commands)


def main(words: list[str]) -> int:
    names, options = [word for word in words if word in CASES], [word for word in words if word not in CASES]
    results = {name: passes(name, options) for name in names or CASES}
    print(*(f"{name}: {'passed' if passed else 'FAILED'}" for name, passed in results.items()), sep="\n")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
