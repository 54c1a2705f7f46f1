"""What episode replay returns."""

from collections import Counter

import numpy as np
import pytest

from marl_buffers import EpisodeReplay


@pytest.mark.parametrize(("num_envs", "slots"), [(1, 3), (2, 4), (3, 11)])
def test_samples_are_exactly_the_reference_s_whole_episodes_as_the_ring_wraps(reference, num_envs, slots):
    lists, rng = reference(num_envs, slots), np.random.default_rng(0)
    buffer = lists.attach(EpisodeReplay)
    for _ in range(150):
        lists.wander(rng, longest=slots - 1)
        expected = lists.episodes()
        assert not buffer.can_sample(len(expected) + 1)
        if expected:
            assert buffer.can_sample(len(expected))
            assert sorted(lists.read(buffer.sample(len(expected), rng))) == sorted(expected)


def test_max_episodes_keeps_only_the_newest(reference):
    lists, rng = reference(slots=100), np.random.default_rng(0)
    buffer = lists.attach(EpisodeReplay, max_episodes=4)
    for _ in range(30):
        lists.wander(rng, longest=5)
    assert not buffer.can_sample(5)
    assert set(lists.read(buffer.sample(4, rng))) == set(lists.episodes()[-4:])


@pytest.mark.parametrize("max_episodes", [0, -1])
def test_max_episodes_below_one_is_refused(reference, max_episodes):
    with pytest.raises(ValueError, match=f"max_episodes={max_episodes}"):
        reference().attach(EpisodeReplay, max_episodes=max_episodes)


def test_episodes_are_drawn_uniformly_and_padded_only_to_the_longest_drawn(reference):
    lists, rng = reference(num_envs=1, slots=20), np.random.default_rng(0)
    buffer = lists.attach(EpisodeReplay)
    for length in (1, 2, 6):
        for step in range(1, length + 1):
            lists.add([step == length])
    lengths = Counter(len(buffer.sample(2, rng)["valid"]) for _ in range(600))
    # Of the three pairs, one has 2 as its longest and two have 6.
    assert dict(lengths) == pytest.approx({2: 200, 6: 400}, abs=45)


def test_a_running_episode_is_sampled_only_once_it_is_cut(reference):
    lists, rng = reference(num_envs=2), np.random.default_rng(0)
    buffer = lists.attach(EpisodeReplay)
    lists.add([False, True])
    with pytest.raises(ValueError, match="Asked for 2 episodes, but 1 are held"):
        buffer.sample(2, rng)
    lists.cut()
    lists.cut()
    assert not buffer.can_sample(3)
    assert set(lists.read(buffer.sample(2, rng))) == {(1, 2), (3, 4)}


def test_an_episode_that_outgrows_its_ring_is_refused_before_it_is_damaged(reference):
    lists = reference(num_envs=1, slots=4)
    buffer = lists.attach(EpisodeReplay)
    for _ in range(3):
        lists.add([False])
    with pytest.raises(ValueError, match="outgrown the 4 slots"):
        lists.add([True])
    buffer.cut_episodes()
    assert lists.read(buffer.sample(1, np.random.default_rng(0))) == [(1, 2, 3, 4)]
