"""What prioritised replay draws, how it weights it, and what it refuses."""

import copy
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_buffers import EpisodeReplay, PrioritisedReplay, SequenceReplay, TransitionReplay


def newest_episodes(lists):
    """There can be fewer than `max_episodes`: an evicted one stays out when a newer one is overwritten."""
    return lists.episodes()[::-1][: len(lists.buffers[0].state_dict()["episodes"])]


KINDS = {
    "transitions": (TransitionReplay, lambda lists: lists.sequences(1)),
    "sequences": (partial(SequenceReplay, length=3), lambda lists: lists.sequences(3)),
    "episodes": (EpisodeReplay, lambda lists: lists.episodes()),
    "newest episodes": (partial(EpisodeReplay, max_episodes=2), newest_episodes),
}
every_kind = pytest.mark.parametrize("kind", [kind for kind, _ in KINDS.values()], ids=list(KINDS))


def attach(lists, kind=TransitionReplay, **args):
    return lists.attach(lambda *sizes: PrioritisedReplay(kind(*sizes), **args))


def holding(lists, priorities, kind=TransitionReplay, **args):
    """Return a buffer with a one-step episode of each environment. Index i has p = priorities[i]."""
    buffer = attach(lists, kind, **args)
    lists.add([True] * lists.num_envs)
    buffer.update_priorities(np.arange(lists.num_envs), np.array(priorities) - 1e-5)
    return buffer


def importances(buffer):
    batch = buffer.sample(300, np.random.default_rng(0))
    return dict(zip(batch["index"].tolist(), batch["importance"].tolist(), strict=True))


@pytest.mark.parametrize("kind", [TransitionReplay, partial(SequenceReplay, length=3), EpisodeReplay])
@pytest.mark.parametrize(("alpha", "expected"), [(0.5, [1000, 2000, 3000]), (0, [2000] * 3)])
def test_frequencies_follow_the_priorities_to_the_power_alpha(reference, kind, alpha, expected):
    # The roots of 1, 4 and 9 give P = 1/6, 2/6 and 3/6.
    batch = holding(reference(), [1, 4, 9], kind, alpha=alpha).sample(6000, np.random.default_rng(0))
    assert np.bincount(batch["index"]) == pytest.approx(expected, abs=155)  # four standard errors
    assert (batch["index"].dtype, batch["importance"].dtype) == (np.int64, np.float32)


def test_importance_is_corrected_more_as_steps_are_added(reference):
    lists = reference()
    buffer = holding(lists, [1, 16, 81], alpha=0.5, correction=0.25, correction_steps=9)
    # n P = 3 (1, 4, 9) / 14. After 3 steps of 9, b = 0.25 + 0.75 / 3 = 1/2.
    assert importances(buffer) == pytest.approx({0: 1, 1: 1 / 2, 2: 1 / 3})
    lists.add([False], envs=[0])  # One step more: b = 0.25 + 0.75 * 4/9 = 7/12.
    assert importances(buffer)[1] == pytest.approx(4 ** (-7 / 12))
    for _ in range(3):  # b stops at 1.
        lists.add([False] * 3)
    assert importances(buffer)[1] == pytest.approx(1 / 4)


def test_importance_is_relative_to_the_batch_and_not_the_buffer(reference):
    buffer = holding(reference(), [1e-5, 1e6, 2e6], alpha=1, correction=1)
    assert importances(buffer) == pytest.approx({1: 1, 2: 1 / 2})


def test_no_correction_gives_ones(reference):
    assert importances(holding(reference(), [1, 4, 9], correction=None)) == {0: 1, 1: 1, 2: 1}


def test_a_new_item_gets_the_largest_priority_so_far_even_if_none_has_it_now(reference):
    lists = reference(num_envs=1)
    buffer = holding(lists, [0.5], alpha=1, correction=1)
    lists.add([False])  # Slot 1 has the last frame, so this is slot 2. Its priority is 1.
    assert importances(buffer) == pytest.approx({0: 1, 2: 0.5})
    buffer.update_priorities([2], [4 - 1e-5])
    buffer.update_priorities([2, 2, 1], [3, 2 - 1e-5, 99])  # The last repeat counts; slot 1 has no item.
    lists.add([False])
    assert importances(buffer) == pytest.approx({0: 1, 2: 0.5 / 2, 3: 0.5 / 4})


def test_an_overwritten_transition_is_not_revived_by_a_late_update(reference):
    lists = reference(num_envs=1, slots=3)
    buffer = attach(lists)
    for _ in range(3):  # The last frame lands on slot 0.
        lists.add([False])
    buffer.update_priorities([0], [1e6])
    assert importances(buffer) == {1: 1, 2: 1}


def test_an_evicted_episode_is_not_revived_though_its_steps_remain(reference):
    buffer = holding(reference(), [1e6, 1, 1], partial(EpisodeReplay, max_episodes=2))
    assert importances(buffer) == {1: 1, 2: 1}


def test_episodes_are_padded_only_to_the_longest_drawn(reference):
    lists = reference(num_envs=1, slots=20)
    buffer = attach(lists, EpisodeReplay, alpha=1)
    for done in (False, True, False, False, False, True):  # They start at slots 0 and 3.
        lists.add([done])
    buffer.update_priorities([0, 3], [1e9, 0])
    assert buffer.sample(5, np.random.default_rng(0))["number"].T.tolist() == [[1, 2, 3]] * 5


def test_without_replacement_each_item_is_drawn_from_those_left(reference):
    buffer, rng = holding(reference(), [1, 2, 7], alpha=1, replace=False), np.random.default_rng(0)
    counts = Counter(tuple(buffer.sample(2, rng)["index"]) for _ in range(1000))
    # P(i, then j) = P(i) P(j) / (1 - P(i)), with P = 0.1, 0.2 and 0.7.
    expected = {(0, 1): 22.2, (0, 2): 77.8, (1, 0): 25, (1, 2): 175, (2, 0): 233.3, (2, 1): 466.7}
    assert counts.keys() == expected.keys()
    assert sum((counts[pair] - n) ** 2 / n for pair, n in expected.items()) < 20.5  # chi-squared, p = 0.001


@pytest.mark.parametrize(("kind", "held"), KINDS.values(), ids=list(KINDS))
@pytest.mark.parametrize(("num_envs", "slots", "uneven"), [(1, 3, False), (3, 7, False), (3, 5, True)])
def test_items_and_weights_match_a_dictionary_of_priorities(reference, kind, held, num_envs, slots, uneven):
    lists, rng = reference(num_envs, slots), np.random.default_rng(0)
    buffer = attach(lists, kind, alpha=0.7, correction=1, replace=False)
    priority, largest = {}, 1.0  # An item is known by its first frame's number.
    for _ in range(60):
        lists.wander(rng, longest=slots - 1, uneven=uneven)
        expected = held(lists)
        priority = {item[0]: priority.get(item[0], largest) for item in expected}
        assert np.count_nonzero(buffer.state_dict()["priorities"]["weights"]) == len(expected)
        if not expected:
            continue
        batch = buffer.sample(len(expected), rng)
        index, importance = batch.pop("index"), batch.pop("importance")
        assert sorted(lists.read(batch)) == sorted(expected)
        p = np.array([priority[number] for number in batch["number"][0]]) ** 0.7
        weights = 1 / (len(p) * p / p.sum())
        assert_allclose(importance, weights / weights.max(), rtol=1e-5)
        values = rng.exponential(size=len(index[:2])) ** 3
        buffer.update_priorities(index[:2], values)
        priority.update(zip(batch["number"][0, :2], values + 1e-5, strict=True))
        largest = max(largest, *priority.values())


def test_newest_is_what_the_last_add_created(reference):
    lists = reference()
    buffer = attach(lists, partial(SequenceReplay, length=2), alpha=1)
    lists.add([False, True, False])  # Frames 1 to 6.
    lists.add([False, True], envs=[1, 2])
    batch = buffer.newest()
    index = batch.pop("index")
    assert lists.read(batch) == [(7, 8), (6, 9)]
    buffer.update_priorities(index, [0, 1e9])
    assert set(buffer.sample(20, np.random.default_rng(0))["number"][0]) == {6}


@pytest.mark.parametrize(
    ("kind", "message"), [(TransitionReplay, "no new items"), (EpisodeReplay, "needs tr")]
)
def test_newest_is_refused_before_any_add_and_for_episodes(reference, kind, message):
    with pytest.raises(ValueError, match=message):
        attach(reference(), kind).newest()


@every_kind
def test_wrapping_a_filled_replay_is_like_having_wrapped_it_empty(reference, kind):
    lists, rng = reference(), np.random.default_rng(0)
    early, plain = attach(lists, kind), lists.attach(kind)
    for _ in range(30):
        lists.wander(rng, longest=4)
    late = PrioritisedReplay(plain)
    assert_equal(late.sample(50, np.random.default_rng(1)), early.sample(50, np.random.default_rng(1)))
    assert (len(late), late.num_envs, late.capacity) == (len(plain), 3, 33)


@every_kind
@pytest.mark.parametrize(("steps_before", "slots"), [(0, 11), (40, 11), (10, 500)])
def test_a_restored_buffer_carries_on_bit_for_bit_whatever_it_held(reference, kind, steps_before, slots):
    def play(lists, steps):
        rng, batches = np.random.default_rng(steps), [[] for _ in lists.buffers]
        for step in range(steps):
            lists.wander(rng, longest=4)
            for buffer, drawn in zip(lists.buffers, batches, strict=True):
                if buffer.can_sample(1):
                    drawn.append(buffer.sample(4, np.random.default_rng(step)))
                    buffer.update_priorities(drawn[-1]["index"], drawn[-1]["number"][0] % 7)
        return batches

    lists, other = reference(slots=slots), reference(slots=slots)
    original, restored = (attach(each, kind, correction_steps=200) for each in (lists, other))
    play(lists, steps_before)
    play(other, 25)
    restored.load_state_dict(original.state_dict())
    restored.load_state_dict(restored.state_dict())  # Its own views do it no harm.
    assert_equal(restored.state_dict(), original.state_dict())
    lists.buffers.append(restored)
    expected, batches = play(lists, 12)
    assert expected
    assert_equal(batches, expected)


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(reference):
    buffer = holding(reference(), [1, 2, 3])
    before = copy.deepcopy(buffer.state_dict())
    for other, message in [
        (reference().attach(TransitionReplay), "has no priorities"),
        (attach(reference(), alpha=1), "saved with alpha=1.0, not 0.6"),
        (attach(reference(slots=12)), "capacity"),
    ]:
        with pytest.raises(ValueError, match=message):
            buffer.load_state_dict(other.state_dict())
        assert_equal(buffer.state_dict(), before)


@pytest.mark.parametrize("replace", [True, False])
def test_the_global_generator_is_untouched(reference, replace):
    before = np.random.get_state()
    holding(reference(), [1, 2, 300], replace=replace).sample(3, np.random.default_rng(0))
    assert_equal(np.random.get_state(), before)


def test_nbytes_includes_the_tree(reference):
    lists = reference(slots=20_000)
    tracemalloc.start()
    buffer = attach(lists)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert buffer.nbytes == pytest.approx(allocated, rel=0.02)


@pytest.mark.parametrize(
    ("index", "priorities", "message"),
    [
        *(([0, 1], [5, value], "Got the priority") for value in (-1e-9, np.nan, np.inf, 1e308)),
        ([0, 1], [5], r"priorities are \(1,\)"),
        ([0, 1], [[5], [5]], r"priorities are \(2, 1\)"),
        ([[0, 1]], [[5, 5]], r"index is int64 \(1, 2\)"),
        ([0.0, 1.0], [5, 5], "index is float64"),
        ([0, -1], [5, 5], "-1 is outside 0 to 32"),
        ([0, 33], [5, 5], "33 is outside 0 to 32"),
    ],
)
def test_a_bad_update_is_refused_and_changes_nothing(reference, index, priorities, message):
    buffer = holding(reference(), [1, 2, 3])
    before = copy.deepcopy(buffer.state_dict())
    with pytest.raises(ValueError, match=message):
        buffer.update_priorities(index, priorities)
    assert_equal(buffer.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [("alpha", -0.1), ("alpha", 1.5), ("alpha", np.nan), ("correction", 1.5), ("correction_steps", 0)],
)
def test_a_setting_out_of_range_is_refused(reference, name, value):
    with pytest.raises(ValueError, match=f"{name}={value}"):
        attach(reference(), **{name: value})


@pytest.mark.parametrize("name", ["index", "importance"])
def test_a_name_that_would_clash_in_a_sample_is_refused(name):
    with pytest.raises(ValueError, match=f"'{name}'.* would clash"):
        PrioritisedReplay(TransitionReplay(9, {"obs": np.zeros(1)}, {name: np.zeros(1)}))


def test_a_wrapper_cannot_be_wrapped(reference):
    with pytest.raises(TypeError, match="Cannot wrap a PrioritisedReplay"):
        PrioritisedReplay(attach(reference()))


def test_a_batch_that_cannot_be_drawn_is_refused(reference):
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="Asked for 1 items, but 0 are held"):
        attach(reference()).sample(1, rng)
    buffer = holding(reference(), [1, 2, 3], replace=False)
    with pytest.raises(ValueError, match="Asked for 4 items, but 3 are held"):
        buffer.sample(4, rng)
    with pytest.raises(ValueError, match="batch_size=0"):
        buffer.sample(0, rng)
