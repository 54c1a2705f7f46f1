"""The environment that the manual offers for copying."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from marl_envs import check_env, make_env

PATH = Path(__file__).parents[3] / "docs/examples/meeting.py"
STAY, RIGHT, DOWN, LEFT, UP = range(5)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("size", [2, 5])
def test_check_env_finds_masks_a_state_and_nothing_to_warn_of(size):
    with make_env(f"{PATH}:make_env", args={"size": size}) as env:
        report = check_env(env)
    assert report.warnings == []
    assert report.repeats_from_seed and report.spec.has_state and report.legal_share < 1


def test_it_passes_pettingzoo_s_own_tests():
    build = runpy.run_path(str(PATH))["make_env"]
    parallel_api_test(build(), num_cycles=50)
    parallel_seed_test(build, num_cycles=50)


def test_walking_towards_each_other_earns_the_optimum_and_random_play_far_less():
    with make_env(f"{PATH}:make_env") as env:
        for seed in range(20):
            frame, total, done = env.reset([seed]), 0.0, False
            distance = np.abs(4 * frame["obs"][0, 0, 2:]).sum()
            while not done:
                rows, columns = 4 * frame["obs"][0, 0, 2:]
                towards = (DOWN if rows > 0 else UP) if rows else (RIGHT if columns > 0 else LEFT)
                back = (LEFT if columns > 0 else RIGHT) if columns else (UP if rows > 0 else DOWN)
                outcome = env.step(np.array([[towards, back if abs(rows) + abs(columns) > 1 else STAY]]))
                frame, total, done = outcome.frame, total + outcome.reward.item(), outcome.done.item()
            # The gap closes by two cells a step, and all steps but the last cost 0.1.
            assert total == pytest.approx(1 - 0.1 * (np.ceil(distance / 2) - 1))
        assert check_env(env, episodes=30).return_mean[0] < -0.5
