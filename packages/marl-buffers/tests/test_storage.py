"""What all the buffers share: memory, checks on input, and saving."""

import copy
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_equal

from marl_buffers import EpisodeReplay, SequenceReplay, TransitionReplay

every_kind = pytest.mark.parametrize(
    "kind",
    [TransitionReplay, partial(SequenceReplay, length=3), EpisodeReplay],
    ids=["transitions", "sequences", "episodes"],
)


def draw(buffer):
    return buffer.sample(3, np.random.default_rng(1)) if buffer.can_sample(3) else None


@every_kind
def test_each_frame_is_stored_once(reference, kind):
    lists, rng = reference(slots=100), np.random.default_rng(0)
    buffer = lists.attach(kind)
    for _ in range(30):
        lists.wander(rng, longest=8)
    stored = buffer.state_dict()["slots"]["number"]
    assert sorted(stored[stored > 0]) == list(range(1, lists.n_frames + 1))


@every_kind
def test_nbytes_is_what_is_allocated(reference, kind):
    lists = reference(num_envs=3, slots=20_000)
    tracemalloc.start()
    buffer = lists.attach(kind)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # A slot has an 8-byte number, 10 bytes of observation, two 4-byte rewards and a flag.
    assert buffer.nbytes == 60_000 * 27
    assert allocated == pytest.approx(buffer.nbytes, rel=0.02)


@every_kind
def test_a_replay_that_cannot_fit_is_refused_with_its_size_before_allocating(kind, monkeypatch):
    frame, step = {"obs": np.zeros((2, 10, 500), np.float32)}, {"action": np.zeros((2, 10), np.int8)}
    monkeypatch.setattr(np, "zeros", lambda *args: pytest.fail("Memory was allocated."))
    # A slot is 20,000 + 10 + 1 bytes. 5M of them are 100.055 GB, and 8 GB hold 399,780.
    with pytest.raises(MemoryError, match=r"needs 100\.0[56] GB, but only 8\.00 GB .* 399,780 steps"):
        kind(5_000_000, frame, step, max_bytes=8 * 10**9)


def test_capacity_is_rounded_down_and_must_give_each_environment_three_slots(reference):
    examples = reference(num_envs=4).examples()
    assert TransitionReplay(15, *examples, max_bytes=12 * 27).capacity == 12
    with pytest.raises(ValueError, match="Use at least 12"):
        TransitionReplay(11, *examples)


@pytest.mark.parametrize("name", ["obs", "valid"])
def test_a_name_that_would_clash_in_a_sample_is_refused(name):
    with pytest.raises(ValueError, match=f"'{name}'.* would clash"):
        TransitionReplay(9, {"obs": np.zeros(1)}, {name: np.zeros(1)})


@every_kind
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"step": {}}, "'reward' is missing"),
        ({"step": {"reward": np.zeros((3, 1), np.float32)}}, r"'reward' is float32 \(3, 1\)"),
        ({"next_frame": {"number": np.zeros(1, int)}}, r"'number' is int64 \(1,\)"),
        ({"frame": {"number": np.full(3, 0.5)}}, "'number' is float64"),
        ({"done": np.zeros(3, int)}, "done is int64"),
        ({"done": np.zeros((3, 1), bool)}, r"done is bool \(3, 1\)"),
    ],
)
def test_a_misshapen_step_is_refused_and_changes_nothing(reference, kind, change, message):
    lists = reference()
    buffer = lists.attach(kind)
    lists.add([True, False, True])
    before = copy.deepcopy(buffer.state_dict())
    frame, step = lists.examples()
    with pytest.raises(ValueError, match=message):
        buffer.add(**{"frame": frame, "step": step, "next_frame": frame, "done": np.ones(3, bool), **change})
    assert_equal(buffer.state_dict(), before)


@every_kind
def test_only_declared_names_are_kept_and_nothing_shares_memory_with_the_caller(reference, kind):
    lists = reference()
    buffer = lists.attach(kind)
    frame, step, next_frame = lists.frame([1, 3, 5]), lists.step([1, 3, 5]), lists.frame([2, 4, 6])
    buffer.add(frame, {**step, "note": "undeclared"}, next_frame, np.ones(3, bool))
    expected = copy.deepcopy(draw(buffer))
    for arrays in (frame, step, next_frame, draw(buffer)):
        for array in arrays.values():
            array[:] = 0
    assert_equal(draw(buffer), expected)
    assert set(lists.read(expected)) <= {(1, 2), (3, 4), (5, 6)}


@every_kind
@pytest.mark.parametrize("steps_before", [0, 4, 40], ids=["empty", "partly full", "wrapped"])
def test_a_restored_buffer_carries_on_like_the_original_whatever_it_held(reference, kind, steps_before):
    lists, other, rng = reference(), reference(), np.random.default_rng(0)
    original, restored = lists.attach(kind), other.attach(kind)
    for _ in range(steps_before):
        lists.wander(rng, longest=6)
    for _ in range(25):
        other.wander(rng, longest=6)
    restored.load_state_dict(original.state_dict())
    lists.buffers.append(restored)
    for _ in range(30):
        assert len(restored) == len(original)
        assert_equal(draw(restored), draw(original))
        lists.wander(rng, longest=6)
    assert draw(restored) is not None


@every_kind
def test_loading_a_buffer_s_own_state_loses_nothing(reference, kind):
    lists = reference()
    buffer = lists.attach(kind)
    lists.add([True] * 3)
    expected = draw(buffer)
    buffer.load_state_dict(buffer.state_dict())
    assert len(buffer) == 3
    assert_equal(draw(buffer), expected)


def test_only_the_written_part_is_saved(reference):
    lists = reference(slots=1000)
    buffer = lists.attach(TransitionReplay)
    lists.add([False] * 3)
    assert {len(array) for array in buffer.state_dict()["slots"].values()} == {2 * 3}


@pytest.mark.parametrize(
    ("capacity", "shape"),
    [(18, (2, 5)), (12, (4, 5)), (12, (2, 1))],
    ids=["capacity", "environments", "field"],
)
def test_the_state_of_a_differently_built_buffer_is_refused(capacity, shape):
    saved = TransitionReplay(capacity, {"obs": np.zeros(shape)}, {}).state_dict()
    with pytest.raises(ValueError, match=r"The saved \(capacity, environments, fields\)"):
        TransitionReplay(12, {"obs": np.zeros((2, 5))}, {}).load_state_dict(saved)
