"""Packages and the runner declare ranges, experiments pin, and constraints.txt agrees with both."""

import runpy
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
LOWEST = runpy.run_path(str(ROOT / ".ci/lowest.py"))
REUSABLE = [*sorted(f"packages/{folder.name}" for folder in ROOT.glob("packages/marl-*")), "apps/runner"]
EXPERIMENTS = sorted(
    {f"apps/{file.parent.name}" for file in ROOT.glob("apps/*/pyproject.toml")} - {*REUSABLE}
)
LISTED = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()]
MAIN_LIBRARIES = {"torch", "numpy", "numba", "gymnasium", "pettingzoo"}


def project_in(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def libraries_of(folder):
    project = project_in(folder)
    lines = project["dependencies"] + [
        line for extra in project.get("optional-dependencies", {}).values() for line in extra
    ]
    return [library for library in map(Requirement, lines) if not library.name.startswith("marl-")]


def operators(library):
    return {limit.operator for limit in library.specifier}


@pytest.mark.parametrize("folder", REUSABLE)
def test_what_joins_a_users_project_pins_only_tianshou_and_dgl(folder):
    for library in libraries_of(folder):
        if library.name in ("tianshou", "dgl"):
            assert operators(library) == {"=="}, library
        else:
            assert operators(library) in ({">="}, {">=", "<"}), library


@pytest.mark.parametrize("folder", EXPERIMENTS)
def test_an_experiment_pins_the_runner_and_the_main_libraries(folder):
    required = map(Requirement, project_in(folder)["dependencies"])
    assert {library.name for library in required if operators(library) == {"=="}} >= {
        "marl-runner",
        *MAIN_LIBRARIES,
    }


@pytest.mark.parametrize("folder", REUSABLE + EXPERIMENTS)
def test_the_listed_versions_lie_in_the_declared_ranges(folder):
    pairs = [(ours, listed) for ours in libraries_of(folder) for listed in LISTED if listed.name == ours.name]
    assert pairs
    for ours, listed in pairs:
        (pin,) = listed.specifier
        assert pin.version in ours.specifier, listed


@pytest.mark.parametrize("folder", REUSABLE)
def test_every_lower_bound_is_one_that_a_case_installs(folder):
    cases = [case for case in LOWEST["CASES"].values() if case.folder == folder]
    installed = {pair for case in cases for pair in LOWEST["lower_bounds"](case).items()}
    for library in libraries_of(folder):
        for limit in library.specifier:
            assert limit.operator != ">=" or (library.name, Version(limit.version)) in installed, library
