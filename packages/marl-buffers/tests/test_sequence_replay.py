"""What transition and sequence replay return."""

from collections import Counter

import numpy as np
import pytest

from marl_buffers import SequenceReplay, TransitionReplay


@pytest.mark.parametrize(("num_envs", "slots"), [(1, 3), (2, 4), (3, 11)])
@pytest.mark.parametrize("length", [1, 3, 12])
def test_samples_are_exactly_the_reference_s_sequences_as_the_ring_wraps(reference, num_envs, slots, length):
    lists, rng = reference(num_envs, slots), np.random.default_rng(0)
    buffer = lists.attach(SequenceReplay, length=length)
    for _ in range(80):
        lists.wander(rng, longest=20)
        expected = lists.sequences(length)
        sample = buffer.sample(400, rng)
        assert sample["valid"].shape == (length, 400)
        assert set(lists.read(sample)) == expected
        assert len(buffer) == len(expected)
        assert buffer.can_sample(len(expected)) and not buffer.can_sample(len(expected) + 1)


def test_a_transition_ends_on_the_true_last_frame_and_none_crosses_a_reset(reference):
    lists = reference(num_envs=1)
    buffer = lists.attach(TransitionReplay)
    for done in (False, True, False):  # Frames 1, 2, 3, then a reset, then 4, 5.
        lists.add([done])
    assert set(lists.read(buffer.sample(50, np.random.default_rng(0)))) == {(1, 2), (2, 3), (4, 5)}


def test_a_sequence_stops_at_a_cut_and_at_the_newest_step(reference):
    lists = reference(num_envs=1)
    buffer = lists.attach(SequenceReplay, length=3)
    lists.add([False])
    lists.add([False])
    lists.cut()
    lists.add([False])
    columns = buffer.sample(50, np.random.default_rng(0))["number"].T.tolist()
    assert set(map(tuple, columns)) == {(1, 2, 3, 3), (2, 3, 3, 3), (4, 5, 5, 5)}


def test_steps_are_drawn_uniformly_whatever_their_episodes_lengths(reference):
    lists = reference(num_envs=2, slots=20)
    buffer = lists.attach(TransitionReplay)
    for _ in range(5):
        lists.add([True, False])
    counts = Counter(lists.read(buffer.sample(10_000, np.random.default_rng(0))))
    assert list(counts.values()) == pytest.approx([1000] * 10, abs=120)  # four standard errors


def test_an_empty_buffer_refuses_to_sample(reference):
    buffer = reference().attach(TransitionReplay)
    assert not buffer.can_sample(1)
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1, np.random.default_rng(0))


def test_a_length_below_one_is_refused(reference):
    with pytest.raises(ValueError, match="length=0"):
        reference().attach(SequenceReplay, length=0)
