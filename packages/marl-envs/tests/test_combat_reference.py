"""Combat against battles recorded in the real SMAX by `marl-bench combat-check`."""

from pathlib import Path

import numpy as np
import pytest

from marl_bench.sides import smax_comparison as check
from marl_envs.tasks.combat.scenarios import SCENARIOS

HERE = Path(__file__).parent
CASES = check.load(HERE / "data/smax.npz")


def test_the_maps_and_their_teams_are_those_of_smax():
    with np.load(HERE / "data/smax.npz") as file:
        theirs = {key.removeprefix("line-ups/"): file[key].tolist() for key in file if "line-ups/" in key}
    assert {name: [len(s.allies), *s.allies, *s.enemies] for name, s in SCENARIOS.items()} == theirs


@pytest.mark.parametrize("case", CASES)
def test_every_recorded_step_is_repeated(case):
    assert check.compare(case, CASES[case]) == ((~CASES[case]["done"]).sum(), 0, [])


@pytest.mark.parametrize("name", ["position", "cooldown", "health", "obs", "state", "reward"])
def test_the_comparison_notices_a_small_difference(name):
    spoiled = CASES["3m {}"][name].copy()
    spoiled[np.flatnonzero(CASES["3m {}"]["done"])[0]] += 0.001
    [fault] = check.compare("3m {}", CASES["3m {}"] | {name: spoiled}).wrong
    assert fault.endswith(f": {name}")


def test_the_recording_has_four_maps_each_way_of_playing_and_every_ending():
    assert {case.split()[0] for case in CASES} == {"3m", "2s3z", "5m_vs_6m", "smacv2_5_units"}
    endings, wall_deaths = set(), 0
    for arrays in CASES.values():
        assert {check.SCRIPTED, check.LEGAL} <= set(arrays["style"])
        n_allies, alive = arrays["action_mask"].shape[1], arrays["alive"][arrays["done"]]
        endings |= set(zip(alive[:, :n_allies].any(1), alive[:, n_allies:].any(1), strict=True))
        wall_deaths += np.isin(arrays["position"][~arrays["alive"]], (0, 32)).sum()
    assert len(endings) == 4 and wall_deaths  # A win, a defeat, a draw and a time-out.


@pytest.mark.parametrize("case", CASES)
def test_starts_win_rates_and_lengths_are_distributed_as_in_the_recording(case):
    gaps = check.whole_battles(case, CASES[case], battles=500)
    assert {name: gap for name, gap in gaps.items() if abs(gap[2]) > 3.5} == {}
