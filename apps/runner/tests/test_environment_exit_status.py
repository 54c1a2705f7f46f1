"""An environment that exits gives status 1 and a true message, whichever command plays it."""

import pytest

from marl_runner.cli import main

ENVIRONMENT = """
import os

import marl_envs


def make():
    env = marl_envs.parallel_env("penalty")
    step, calls = env.step, []

    def misbehave(actions):
        calls.append(actions)
        if len(calls) > 1 and (error := os.environ.get("RAISES")):  # The trial step passes.
            raise {"SystemExit": SystemExit(0), "StopIteration": StopIteration()}[error]
        return step(actions)

    env.step = misbehave
    return env
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("error", ["SystemExit", "StopIteration"])
def test_every_command_fails_with_the_environments_traceback(tmp_path, monkeypatch, capsys, error, workers):
    (tmp_path / "exits.py").write_text(ENVIRONMENT)
    name, run = f"{tmp_path / 'exits.py'}:make", str(tmp_path / "run")
    train = ["train", "--algo", "vdn", "--env", name, "--steps", "50", "--set", f"collect.workers={workers}"]
    assert main([*train, "--out", run]) == 0
    monkeypatch.setenv("RAISES", error)
    for command in ([*train, "--out", str(tmp_path / "other")], ["eval", run], ["check-env", name]):
        capsys.readouterr()
        assert main(command) == 1
        message = capsys.readouterr().err
        assert "in misbehave" in message and error in message
