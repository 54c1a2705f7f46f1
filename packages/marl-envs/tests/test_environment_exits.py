"""Whatever an environment raises, wherever it does so, becomes an error that names it."""

import asyncio
import copy
import dataclasses
import os
import sys

import numpy as np
import pytest

from marl_envs import EnvCrash, EnvError, InexactRestore, check_env, make_env, plugins, registry
from marl_envs.tasks.cue import Cue

ERRORS = [SystemExit(0), StopIteration(), GeneratorExit(), asyncio.CancelledError(), BrokenPipeError()]
METHODS = [
    "__init__",
    "reset",
    "step",
    "state",
    "render",
    "observation_space",
    "action_space",
    "reward_space",
]
PROPERTIES = ["max_cycles", "state_space", "render_mode", "unwrapped"]
each_error = pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)


class Terminated(KeyboardInterrupt):
    """What a program's signal handler might raise."""


def raising(error):
    def misbehave(*args, **keywords):
        raise error.with_traceback(None)

    return misbehave


def use_fully(source):
    with make_env(source) as env:
        check_env(env, episodes=1)
        env.enable_rendering()


@pytest.fixture
def breaking_in(scripted_zoo):
    """Return an environment's class whose method or property `name` raises `error`."""

    def build(name, error):
        member = property(raising(error)) if name in PROPERTIES else raising(error)
        return type("Breaking", (scripted_zoo,), {"max_cycles": 1, "state": lambda self: [0], name: member})

    return build


@each_error
@pytest.mark.parametrize("name", METHODS + PROPERTIES)
def test_any_error_in_any_call_is_a_crash_with_its_traceback(breaking_in, name, error):
    with pytest.raises(EnvCrash, match=rf"(?s)in misbehave.*{type(error).__name__}"):
        use_fully(breaking_in(name, error))


@pytest.mark.parametrize("name", [*METHODS, *PROPERTIES, "close"])
def test_an_interrupt_passes_through_any_call(breaking_in, name):
    with pytest.raises(Terminated):
        use_fully(breaking_in(name, Terminated()))


def test_an_exit_is_explained_without_our_own_frames(zoo, play):
    env = zoo({}, {}, lambda env: sys.exit(0))
    with pytest.raises(EnvCrash, match=r"(?s)^Step 2 \(seed 0\) .* end the program with exit\(0\)") as crash:
        play(env, 2)
    assert f"marl_envs{os.sep}" not in str(crash.value)


@each_error
def test_code_that_runs_while_a_result_is_read_is_guarded(zoo, play, error):
    lazy = type("Lazy", (), {"__array__": raising(error)})()
    with pytest.raises(EnvCrash, match=rf"(?s)Step 2 .*{type(error).__name__}"):
        play(zoo({}, {}, {"obs": {"a": lazy, "b": lazy}}), 2)


@each_error
def test_a_method_called_by_name_is_guarded(zoo, error):
    with pytest.raises(EnvCrash, match=r"harder\(\) of environment copy 0"):
        zoo(harder=raising(error)).call("harder")


@pytest.mark.parametrize("form", ["{path}:make", "pettingzoo:{module}", "gym:{module}:Task-v0"])
@pytest.mark.parametrize("error", ["SystemExit", "StopIteration"])
def test_a_file_that_exits_on_import_is_a_crash(tmp_path, monkeypatch, form, error):
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "exits_on_import.py").write_text(f"raise {error}")
    with pytest.raises(EnvCrash, match=rf"(?s)Importing .*exits_on_import.*{error}"):
        make_env(form.format(path=path, module=path.stem))


@each_error
def test_a_failure_to_close_is_a_warning_and_the_other_copies_are_closed(zoo, error):
    env = zoo(copies=2, close=raising(error))
    with pytest.warns(UserWarning, match=rf"(?s)could not be closed.*{type(error).__name__}") as warned:
        env.close()
    assert len(warned) == 2


def test_a_failure_to_close_does_not_hide_the_first_error(zoo):
    with (
        pytest.warns(UserWarning, match="could not be closed"),
        pytest.raises(EnvCrash, match="ZeroDivision"),
    ):
        zoo({}, lambda env: 1 / 0, close=lambda: sys.exit(0))


@pytest.mark.parametrize("name", ["terminated", "truncated"])
@pytest.mark.parametrize(
    "flag", [np.nan, np.float32("nan"), [np.nan], np.inf, 0.5, None, "False", {}, 1j, []]
)
def test_a_flag_that_is_neither_true_nor_false_is_refused(zoo, gym, name, flag):
    with pytest.raises(EnvError, match=f"flag {name} of agent 'b'"):
        zoo({}, {name: {"a": False, "b": flag}})
    with pytest.raises(EnvError, match=f"flag {name} of agent 'agent_0'"):
        gym({}, {name: flag})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("flag", "ends"), [(0, False), (1, True), (1.0, True), (np.array([False]), False)])
def test_zero_and_one_are_flags(gym, play, flag, ends):
    assert play(gym({}, {"terminated": flag}), 1)[1][0].terminated.item() == ends


def test_a_count_as_a_flag_ends_the_episode_with_a_warning(gym, play):
    with pytest.warns(UserWarning, match="counts as True"):
        assert play(gym({}, {"terminated": 2}), 1)[1][0].terminated.item()


def test_a_local_package_is_built_again_after_it_moves_to_a_folder_that_is_gone(tmp_path, monkeypatch):
    (tmp_path / "moves_away.py").write_text(
        "import os, tempfile, marl_envs\n"
        "def parallel_env():\n"
        "    with tempfile.TemporaryDirectory() as folder:\n"
        "        os.chdir(folder)\n"
        "    return marl_envs.parallel_env('penalty')\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ["pettingzoo:moves_away"] * 2 + [f"{tmp_path / 'moves_away.py'}:parallel_env"]:
        assert check_env(make_env(name, 2), episodes=1).length_mean == 1


@pytest.fixture
def batch_plugin(monkeypatch):
    """Return a function that builds a plug-in's batch: the task `cue` with some methods replaced."""

    def build(**methods):
        monkeypatch.setattr(registry, "_find_plugin", lambda name: plugins.Plugin(name, "package", "target"))
        monkeypatch.setattr(plugins, "load_factory", lambda plugin: type("Own", (Cue,), methods))
        return make_env("own")

    return build


@each_error
@pytest.mark.parametrize("name", ["_reset", "_step", "state_dict", "load_state_dict"])
def test_a_plug_ins_batch_is_guarded_too(batch_plugin, name, error):
    env = batch_plugin(**{name: raising(error)})
    with pytest.raises(EnvCrash, match=rf"(?s){name}\(\) raised.*{type(error).__name__}"):
        check_env(env, episodes=1)
        env.load_state_dict(env.state_dict())


def test_a_plug_ins_batch_keeps_its_class_its_copies_and_its_refusal_to_restore(batch_plugin):
    env = batch_plugin(load_state_dict=raising(InexactRestore("no way back")))
    env.reset([0])
    twin = copy.deepcopy(env)
    twin.step(np.zeros((1, 2), int))
    assert isinstance(env, Cue) and (env.arrays["time"].item(), twin.arrays["time"].item()) == (0, 1)
    with pytest.raises(InexactRestore):
        env.load_state_dict({})


def test_a_plug_ins_batch_must_end_episodes_with_flags(batch_plugin):
    def step(self, actions, copies):
        return dataclasses.replace(Cue._step(self, actions, copies), truncated=np.array([np.nan]))

    with pytest.raises(EnvError, match="gave truncated as float64"):
        check_env(batch_plugin(_step=step))
