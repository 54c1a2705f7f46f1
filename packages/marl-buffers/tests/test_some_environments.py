"""Adding steps of some environments only, which fills the rings unevenly."""

import copy
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_equal

from marl_buffers import EpisodeReplay, SequenceReplay, TransitionReplay


def test_uneven_rings_give_exactly_the_reference_s_sequences_and_episodes(reference):
    lists, rng = reference(num_envs=4, slots=6), np.random.default_rng(0)
    sequences, episodes = lists.attach(SequenceReplay, length=3), lists.attach(EpisodeReplay)
    for _ in range(60):
        lists.wander(rng, longest=5, uneven=True)
        assert set(lists.read(sequences.sample(300, rng))) == lists.sequences(3)
        assert len(sequences) == len(lists.sequences(3))
        expected = lists.episodes()
        assert not episodes.can_sample(len(expected) + 1)
        if expected:
            assert sorted(lists.read(episodes.sample(len(expected), rng))) == sorted(expected)


def test_steps_are_drawn_uniformly_when_most_rings_are_empty(reference):
    lists = reference(num_envs=200, slots=20)
    buffer = lists.attach(TransitionReplay)
    for env in (7, 7, 7, 7, 199):
        lists.add([True], envs=[env])
    counts = Counter(lists.read(buffer.sample(2000, np.random.default_rng(0))))
    assert list(counts.values()) == pytest.approx([400] * 5, abs=72)  # four standard errors


def test_listing_every_environment_is_the_usual_add_and_listing_none_adds_nothing(reference):
    usual, listed = reference(), reference()
    expected, buffer = usual.attach(EpisodeReplay), listed.attach(EpisodeReplay)
    usual.add([False, True, False])
    listed.add([False, True, False], envs=[0, 1, 2])
    buffer.add(listed.frame([]), listed.step([]), listed.frame([]), np.zeros(0, bool), envs=[])
    assert_equal(buffer.state_dict(), expected.state_dict())


def test_only_the_listed_environments_can_outgrow_their_rings(reference):
    lists = reference(num_envs=2, slots=3)
    buffer = lists.attach(EpisodeReplay)
    lists.add([False], envs=[0])
    lists.add([False], envs=[0])
    lists.add([True], envs=[1])
    assert buffer.can_sample(1)
    with pytest.raises(ValueError, match="outgrown"):
        lists.add([True], envs=[0])


@pytest.mark.parametrize("kind", [TransitionReplay, EpisodeReplay])
@pytest.mark.parametrize(
    ("envs", "message"),
    [
        *((envs, "ascending") for envs in ([1, 0], [1, 1], [-1, 0], [2, 3], [0.0, 1.0], [[0, 1]], 1)),
        ([False, True], "For a mask"),
        ([1], r"'number' is int64 \(2,\), but these envs need int64 \(1,\)"),
    ],
)
def test_bad_envs_are_refused_and_change_nothing(reference, kind, envs, message):
    lists = reference()
    buffer = lists.attach(kind)
    before = copy.deepcopy(buffer.state_dict())
    with pytest.raises(ValueError, match=message):
        buffer.add(lists.frame([1, 3]), lists.step([1, 3]), lists.frame([2, 4]), np.ones(2, bool), envs=envs)
    assert_equal(buffer.state_dict(), before)
