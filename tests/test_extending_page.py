"""The examples of docs/extending.md run as they are written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from marl_runner.cli import main

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
FILES = {named[1]: text for _, text in BLOCKS if (named := re.match(r"# (\w+\.py)\n", text))}


@pytest.mark.parametrize("name", ["residual.py", "weakest.py"])
def test_an_own_encoder_and_mixer_are_short_and_public_and_learn(
    name, tmp_path, monkeypatch, capsys, no_figures
):
    assert len(FILES[name].splitlines()) < 20
    assert not re.search(r"\b_(?!_init__)", FILES[name])
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(FILES[name])
    (commands,) = [text for language, text in BLOCKS if language == "sh" and name in text]
    assert "Greedy return 8.00" in commands
    for command, _, printed in (line.partition("# ") for line in commands.splitlines()):
        assert not main(shlex.split(command)[1:])
        assert printed in capsys.readouterr().out


@pytest.mark.slow
def test_the_other_examples_run_as_one_script(tmp_path):
    script = "".join(text for language, text in BLOCKS if language == "python" and text not in FILES.values())
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    finished = {summary.parent.name for summary in tmp_path.glob("runs/sweep/*/summary.json")}
    assert finished == {"two-step-mappo-seed1", "two-step-dropout-critic-dropout=0.2-seed1"}
