"""Fixtures that several files of tests share."""

import inspect

import pytest

import marl_runner


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Train in an empty folder, on a task that is given by its name or its class."""
    monkeypatch.chdir(tmp_path)

    def run(algo, env, steps, args=None, settings=None, **more):
        env = f"{inspect.getfile(env)}:{env.__name__}" if isinstance(env, type) else env
        settings = {"env.args": args or {}, **(settings or {})}
        return marl_runner.train(algo=algo, env=env, steps=steps, settings=settings, progress=False, **more)

    return run
