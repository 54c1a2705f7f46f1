import os
import random
from importlib.util import find_spec

import pytest

# Tests run side by side, and their networks are far too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The first keeps Ray on loopback, on any system. It is read once, when Ray is imported, as Tianshou does.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")


@pytest.fixture(autouse=True)
def seeded():
    """Seed the global generators, so that no test depends on chance or on the tests before it."""
    import numpy as np  # It and torch read OMP_NUM_THREADS as they load, so they wait until it is set.

    random.seed(0)
    np.random.seed(0)
    if find_spec("torch"):  # marl-buffers and marl-envs are also tested without it.
        import torch

        torch.default_generator.manual_seed(0)


@pytest.fixture
def no_figures(monkeypatch):
    """Leave a run's figures unrendered. Rendering takes about as long as a short run's training."""
    monkeypatch.setattr("marl_runner.training.recorder._save_figure", lambda figure, path: None)
