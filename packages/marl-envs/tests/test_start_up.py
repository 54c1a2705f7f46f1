"""What is imported when, and that compiled tasks run whatever the state of their cache."""

import runpy
import subprocess
import sys

import numba
import pytest

from marl_envs import compiled

LIBRARIES = {"numpy", "numba", "scipy", "gymnasium", "pettingzoo"}
SCRIPT = f"""
import sys

def report():
    print(*sorted({LIBRARIES!r} & sys.modules.keys()))

import marl_envs.lookup
assert marl_envs.lookup.is_batched("tiger") and marl_envs.lookup.is_batched("combat:3m")
report()
marl_envs.list_tasks()
for name in ("predator-prey", "spread", "combat:3m", "dialogue"):
    marl_envs.make_env(name)
marl_envs.make_env("cue").reset([0])
report()
marl_envs.make_env("tiger")
report()
"""
KERNEL = """
from marl_envs.compiled import kernel

@kernel
def double(x):
    return 2 * x
"""


def test_a_library_is_imported_only_once_something_needs_it():
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    assert lines == ["", "numpy", "numpy scipy"]


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Return a function that loads one kernel anew, as another process would. Its cache is in `tmp_path`."""
    (tmp_path / "doubling.py").write_text(KERNEL)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    compiled._warn_once.cache_clear()
    return lambda: runpy.run_path(str(tmp_path / "doubling.py"), run_name="builtins")["double"]


def test_a_kernel_is_cached_and_survives_a_damaged_cache(fresh_kernel, tmp_path):
    first, second = fresh_kernel(), fresh_kernel()
    assert (first(3), second(4)) == (6, 8)
    assert [sum(kernel._compiled.stats.cache_hits.values()) for kernel in (first, second)] == [0, 1]
    [index] = tmp_path.glob("__pycache__/*.nbi")
    index.write_bytes(b"")
    with pytest.warns(UserWarning, match="Set NUMBA_CACHE_DIR"):
        assert fresh_kernel()(5) == 10


@pytest.mark.parametrize("function", ["os.makedirs", "os.replace"])
def test_a_kernel_runs_if_its_cache_is_read_only_or_fills_up(fresh_kernel, monkeypatch, function):
    def refuse(*args, **keywords):  # Permissions would not stop a test that runs as root.
        raise OSError("refused")

    monkeypatch.setattr(function, refuse)
    with pytest.warns(UserWarning, match="Set NUMBA_CACHE_DIR"):
        assert fresh_kernel()(5) == 10
