"""The compiled max-plus runs whatever the state of numba's cache."""

import runpy
import shutil

import numpy as np
import pytest

numba = pytest.importorskip("numba")
from marl_ops import _maxplus_numba  # noqa: E402

# Agent 0 prefers action 0 by 1, but the pair earns 5 for (1, 0).
PROBLEM = (np.array([[[1.0, 0], [0, 0]]]), np.array([[[[0.0, 0], [5, 0]]]]), np.array([[0, 1]]), 2)


@pytest.fixture
def fresh_module(tmp_path, monkeypatch):
    """Return a function that loads the module anew, as another process would. Its cache is in `tmp_path`."""
    path = shutil.copy(_maxplus_numba.__file__, tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return lambda: runpy.run_path(path, run_name="builtins")


def refuse(*args, **keywords):  # Permissions would not stop a test that runs as root.
    raise OSError("refused")


def test_it_runs_with_a_read_only_install_and_home(fresh_module, monkeypatch):
    monkeypatch.setattr("os.makedirs", refuse)
    search = fresh_module()["Kernel"](
        lambda utilities, payoffs, edges, rounds: edges + rounds
    )  # It compiles quickly.
    with pytest.warns(UserWarning, match="Set NUMBA_CACHE_DIR") as warned:
        assert [search(*PROBLEM).tolist() for _ in range(2)] == [[[2, 3]]] * 2
    assert len(warned) == 1


@pytest.mark.slow
def test_it_runs_when_the_disk_fills_up(fresh_module, monkeypatch):
    monkeypatch.setattr("os.replace", refuse)
    with pytest.warns(UserWarning, match="Set NUMBA_CACHE_DIR"):
        assert fresh_module()["search"](*PROBLEM).tolist() == [[1, 0]]


@pytest.mark.slow
def test_it_is_cached_and_survives_a_damaged_cache(fresh_module, tmp_path):
    searches = [fresh_module()["search"] for _ in range(2)]
    assert [search(*PROBLEM).tolist() for search in searches] == [[[1, 0]]] * 2
    assert [sum(s._compiled.stats.cache_hits.values()) for s in searches] == [0, 1]
    [index] = tmp_path.glob("__pycache__/*.nbi")
    index.write_bytes(b"")
    with pytest.warns(UserWarning, match="Set NUMBA_CACHE_DIR"):
        assert fresh_module()["search"](*PROBLEM).tolist() == [[1, 0]]
