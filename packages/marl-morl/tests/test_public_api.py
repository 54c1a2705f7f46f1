import ast
import inspect
import re
from pathlib import Path

import pytest

import marl_morl

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def test_the_readme_example_prints_what_its_comments_say(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", example)


@pytest.mark.parametrize("name", marl_morl.__all__)
def test_every_public_name_has_its_own_docstring_and_is_in_the_readme(name):
    # The source is read because dataclasses and named tuples make up a __doc__ when they have none.
    (definition,) = ast.parse(inspect.getsource(getattr(marl_morl, name))).body
    assert ast.get_docstring(definition)
    assert f"`{name}`" in README
