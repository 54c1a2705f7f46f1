"""The manual's example of supplying common knowledge."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from pettingzoo.test import parallel_api_test, parallel_seed_test

from marl_envs import check_env, make_env
from marl_envs.frame_extras import COMMON_FIELDS

PATH = Path(__file__).parents[3] / "docs/examples/common_knowledge.py"

pytestmark = pytest.mark.filterwarnings("error")


def test_it_passes_pettingzoo_s_own_tests():
    build = runpy.run_path(str(PATH))["make_env"]
    parallel_api_test(build(), num_cycles=20)
    parallel_seed_test(build, num_cycles=20)


def test_a_pair_that_acts_on_its_common_knowledge_earns_the_optimum_and_random_play_far_less():
    with make_env(f"{PATH}:make_env", 20, extras=COMMON_FIELDS) as env:
        frame, total, rows = env.reset(range(20)), 0, np.arange(20)
        for _ in range(3):
            alone = frame["common.team"].argmax(-1)
            assert_equal(frame["common.known"][:, :, 0], np.eye(3)[2 - alone])  # Pairs are 01, 02 and 12.
            actions = np.repeat(frame["common.pair"][rows, 2 - alone].argmax(-1), 3, 1)
            actions[rows, alone] = frame["obs"][rows, alone, 3:].argmax(-1)
            assert_equal(actions, frame["obs"][:, :, 3:].argmax(-1))  # Each member saw that door itself.
            outcome = env.step(actions)
            frame, total = outcome.frame, total + outcome.reward
        assert (total == 3).all() and outcome.terminated.all()
        report = check_env(env, episodes=60)
    assert report.warnings == [] and report.return_mean[0] == pytest.approx(2 / 3, abs=0.2)
