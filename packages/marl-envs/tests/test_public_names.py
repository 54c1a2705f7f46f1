"""The README and the docstrings keep up with the package."""

import re
from pathlib import Path

import pytest

import marl_envs
from marl_envs import lookup, parts

README = (Path(__file__).parents[1] / "README.md").read_text()


def test_the_readme_example_runs():
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, {})


@pytest.mark.parametrize("name", marl_envs.__all__)
def test_a_public_name_has_a_docstring_and_a_place_in_the_readme(name):
    docstring = getattr(marl_envs, name).__doc__
    assert docstring and not docstring.startswith(f"{name}(")  # A dataclass makes up the latter.
    assert f"`{name}`" in README


@pytest.mark.parametrize("module", [lookup, parts])
def test_the_readme_lists_the_names_of_the_other_public_modules(module):
    assert [name for name in module.__all__ if f"`{name}`" not in README] == []
