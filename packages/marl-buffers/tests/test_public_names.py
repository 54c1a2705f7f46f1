"""The README and the docstrings keep up with the package."""

import re
from pathlib import Path

import pytest

import marl_buffers

README = (Path(__file__).parents[1] / "README.md").read_text()


def test_the_readme_examples_run():
    uniform, prioritised = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(uniform, {})
    exec(prioritised, {})


@pytest.mark.parametrize("name", marl_buffers.__all__)
def test_a_public_name_has_a_docstring_and_a_place_in_the_readme(name):
    docstring = getattr(marl_buffers, name).__doc__
    assert docstring and not docstring.startswith(f"{name}(")  # A dataclass makes up the latter.
    assert f"`{name}`" in README
