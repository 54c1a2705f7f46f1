"""Finding an environment by name."""

import re
import sys

import pytest

from marl_envs import EnvCrash, EnvError, make_env

USER_FILE = """
import gymnasium

def build(limit=7):
    return gymnasium.make("CartPole-v1", max_episode_steps=limit)

def needy(level):
    return build()

def faulty():
    return len(3)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(USER_FILE)
    return tmp_path


def test_a_file_s_function_is_called_with_the_arguments(folder):
    assert make_env("mine.py:build").spec.max_steps == 7
    assert make_env(f"{folder}/mine.py:build", args={"limit": 9}).spec.max_steps == 9


def test_a_file_may_import_its_neighbours_and_hides_no_installed_module(folder):
    (folder / "neighbour_of_json.py").write_text(USER_FILE)
    (folder / "json.py").write_text("from neighbour_of_json import build")
    assert make_env("json.py:build").spec.max_steps == 7
    assert hasattr(sys.modules["json"], "dumps")


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("predator_prey", {}, "Did you mean 'predator-prey'?"),
        ("petingzoo:x", {}, "Did you mean 'pettingzoo'?"),
        ("pettingzoo:json", {}, "json has no parallel_env()"),
        ("pettingzoo:a/b", {}, "not the name of a module"),
        ("pettingzoo:json.nothing", {}, "Check the spelling against the installed json"),
        ("gym:CartPol-v1", {}, "gym:PACKAGE:CartPol-v1"),
        ("gym:CartPole-v1", {"length": 2}, "no argument 'length'"),
        ("mine.py", {}, "as in mine.py:make_env"),
        ("yours.py:build", {}, "There is no file"),
        ("mine.py:biuld", {}, "Did you mean 'build'?"),
        ("mine.py:build", {"limt": 3}, "no argument 'limt'. Did you mean 'limit'?"),
        ("mine.py:needy", {}, "missing 1 required positional argument: 'level'"),
    ],
)
def test_a_wrong_name_or_argument_is_explained(folder, name, args, message):
    with pytest.raises(EnvError, match=re.escape(message)):
        make_env(name, args=args)


def test_a_fault_in_the_file_is_not_blamed_on_the_arguments(folder):
    (folder / "broken.py").write_text("undefined_name")
    with pytest.raises(EnvCrash, match=r"(?s)in faulty.*TypeError"):
        make_env("mine.py:faulty")
    with pytest.raises(EnvCrash, match=r"(?s)broken\.py.*NameError"):
        make_env("broken.py:build")


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("pettingzoo:mpe2.simple_spread_v4", "mpe2", "mpe2"),
        ("gym:lbforaging:Foraging-8x8-2p-2f-v3", "lbforaging", "lbforaging"),
        ("mo:deep-sea-treasure-v0", "mo_gymnasium", "mo-gymnasium"),
    ],
)
def test_a_missing_family_names_its_package(monkeypatch, name, module, package):
    class Uninstalled:
        def find_spec(self, fullname, path, target=None):
            if fullname == module:
                raise ModuleNotFoundError(f"No module named {module!r}", name=module)

    for loaded in [key for key in sys.modules if key.partition(".")[0] == module]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setattr(sys, "meta_path", [Uninstalled(), *sys.meta_path])
    with pytest.raises(EnvError, match=f"not installed.*pip install {package}"):
        make_env(name)
