"""Fixtures that several files of tests share."""

import inspect

import pytest

import marl_runner
from marl_runner.cli import main


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Train in an empty folder, on a task that is given by its name or its class."""
    monkeypatch.chdir(tmp_path)

    def run(algo, env, steps, args=None, settings=None, **more):
        env = f"{inspect.getfile(env)}:{env.__name__}" if isinstance(env, type) else env
        settings = {"env.args": args or {}, **(settings or {})}
        return marl_runner.train(algo=algo, env=env, steps=steps, settings=settings, progress=False, **more)

    return run


@pytest.fixture
def marl(capfd, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and return its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run
