"""The model, its filter and the generators."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import EnvError, pomdp_model, read_pomdp

FILES = Path(__file__).parents[3].parent / "shared" / "pomdp"
TIGER = pomdp_model("tiger")


def test_hearing_the_tiger_twice_sharpens_the_belief_and_a_contradiction_undoes_it():
    once, first = TIGER.update_belief(TIGER.start_belief(), 0, 0)
    twice, second = TIGER.update_belief(once, 0, 0)
    # 0.85^2 + 0.15^2 = 0.745, and 0.85^2 / 0.745 = 0.969799.
    assert_allclose([first, second, once[0], twice[0]], [0.5, 0.745, 0.85, 0.969799], atol=1e-6)
    assert_allclose(TIGER.update_belief(once, 0, 1)[0], [0.5, 0.5])


def test_heaven_is_a_coin_toss_until_the_priest():
    model = pomdp_model("heaven-hell")
    south, _ = model.update_belief(model.start_belief(), 1, 4)
    assert_equal(south[[4, 10]], [0.5, 0.5])
    for side in range(2):
        assert_equal(model.update_belief(south, 2, 5 + side)[0], np.eye(12)[5 + 6 * side])


def test_carrying_on_is_evidence_only_in_the_episodic_mode():
    model = TIGER.with_terminal(["tiger-left"])
    belief, chance = model.update_belief(model.start, 0, 0, "episodic")
    assert_allclose([*belief, chance], [0, 1, 0.5 * 0.15])
    # The left half restarts, so (1/4, 3/4) arrive: 0.85 / 4 + 0.15 * 3 / 4 = 0.325.
    belief, chance = model.update_belief(model.start, 0, 0, "continuing")
    assert_allclose([belief[0], chance], [0.2125 / 0.325, 0.325])


def test_an_impossible_observation_is_named():
    model = pomdp_model("heaven-hell")
    with pytest.raises(EnvError, match="Observation 3 cannot follow action 1"):
        model.update_belief(model.start, 1, 3)
    with pytest.raises(EnvError, match="No episode starts with observation 2"):
        pomdp_model("top-plate").start_belief(2)


def test_a_terminal_state_restarts_and_its_expected_reward_follows():
    rewards = np.array([[0, 2, 2], [4, 2, 2]])  # 4 for arriving on the right.
    model = dataclasses.replace(TIGER, rewards=rewards, sampled_reward=lambda a, s, s2, o: 4.0 * s2)
    ended = model.with_terminal([0])
    assert_equal(ended.ends[0], [True, False])
    assert_equal(ended.transitions[0].toarray(), [[0.5, 0.5], [0, 1]])
    assert_allclose(ended.rewards[:, 0], [2, 4])
    with pytest.raises(EnvError, match="Did you mean 'tiger-left'"):
        model.with_terminal(["tiger-lfet"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"discount": 1.5}, "discount=1.5"),
        ({"start": [0.5, 0.4]}, "start sums to 0.9"),
        ({"start": [1.5, -0.5]}, "start holds -0.5"),
        ({"rewards": np.zeros((3, 2))}, r"rewards is \(3, 2\), but must be \(2, 3\)"),
        ({"rewards": np.full((2, 3), np.nan)}, "finite"),
        ({"transitions": (np.zeros((2, 2)),) * 3}, r"Row 0 of transitions\[0\] sums to 0"),
        ({"observations": (np.eye(2),)}, "3 transition and 1 observation"),
        ({"start_observation": np.array([0, 2])}, "between 0 and 1"),
        ({"action_names": ("listen",)}, "action_names"),
    ],
)
def test_an_unsound_model_is_refused(change, message):
    with pytest.raises(EnvError, match=message):
        dataclasses.replace(TIGER, **change)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("tiger", {}, (2, 3, 2, 2, 0.95, False)),
        ("heaven-hell", {"n": 3}, (28, 4, 15, 2, 0.99, True)),
        ("rock-sample", {}, (257, 9, 2, 16, 0.95, True)),
        ("rock-sample", {"size": 5}, (801, 10, 2, 32, 0.95, True)),
        ("top-plate", {}, (55, 3, 17, 5, 0.99, True)),
        ("two-bumps-1d", {}, (663, 4, 37, 507, 0.99, True)),
        ("two-bumps-2d", {}, (12_184, 5, 76, 2688, 0.99, True)),
    ],
)
def test_sizes_start_states_discount_and_mode(name, args, expected):
    model = pomdp_model(name, args)
    sizes = (model.n_states, model.n_actions, model.n_observations, np.count_nonzero(model.start))
    assert (*sizes, model.discount, model.is_episodic()) == expected


def test_the_rewards_of_the_larger_rock_sample_add_up():
    # For each of 32 qualities: 15 fatal exits, 5 eastern ones and 20 empty cells. The rocks cancel out.
    assert pomdp_model("rock-sample", {"size": 5}).rewards.sum() == 32 * (-1500 + 50 - 2000) == -110_400


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("two-bumps-1d", 1 / 9 / 6, 1 / 9), ("two-bumps-2d", 1 / 16 / 13, 1 / 16 / 11)],
)
def test_the_prior_is_that_of_placing_one_bump_after_the_other(name, least, most):
    model = pomdp_model(name)
    prior = np.bincount(model.layout, model.start)
    assert_allclose([prior.min(), prior.max()], [least, most])


def test_grasping_the_big_bump_pays_only_after_touching_both():
    model = pomdp_model("two-bumps-2d")
    # The first start state has the big bump at (0, 0), the finger at (0, 1) and the small bump at (0, 2).
    state, record = np.flatnonzero(model.start)[0], []
    for action in (2, 2, 3, 3, 2, 2):  # Onto the big one, against the edge, to the small one, and back.
        [state] = model.transitions[action][[state]].nonzero()[1]
        record.append((*model.known_features[state, -2:], model.rewards[state, 4]))
    assert record == [(1, 0, 0), (1, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 0), (1, 1, 1)]


@pytest.mark.skipif(not FILES.is_dir(), reason="The public .pomdp files are not part of the project.")
@pytest.mark.parametrize(
    ("name", "args", "file"),
    [
        ("tiger", {}, "tiger.pomdp"),
        ("heaven-hell", {}, "heavenhell_1.pomdp"),
        ("heaven-hell", {"n": 3}, "heavenhell_3.pomdp"),
        ("rock-sample", {}, "rocksample44.pomdp"),
    ],
)
def test_a_generator_matches_its_public_file_cell_for_cell(name, args, file):
    ours, theirs = pomdp_model(name, args), read_pomdp(FILES / file)
    for field in ("discount", "start", "rewards", "ends"):
        assert_allclose(getattr(ours, field), getattr(theirs, field), rtol=0, atol=1e-6)
    for field in ("transitions", "observations"):
        for our, their in zip(getattr(ours, field), getattr(theirs, field), strict=True):
            assert abs(our - their).max() <= 1e-6
