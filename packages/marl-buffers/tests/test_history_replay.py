import numpy as np
import pytest

from marl_buffers import HistoryReplay, PrioritisedReplay

FRAME, STEP = {"time": np.zeros(2, int)}, {"reward": np.zeros(2, int)}


def fill(buffer, n_steps, lengths):
    """Environment b has episodes of lengths[b] steps. A frame is 100 * its episode + its time in it."""
    now = np.array([0, 10_000])
    for _ in range(n_steps):
        done = (now + 1) % 100 == lengths
        buffer.add({"time": now}, {"reward": now}, {"time": now + 1}, done)
        now = np.where(done, now // 100 * 100 + 100, now + 1)
    return buffer


def test_a_window_repeats_the_first_frame_before_the_start():
    batch = fill(HistoryReplay(100, FRAME, STEP, history=3), 3, [5, 5]).sample(200, np.random.default_rng(0))
    # Step 2 has the history (0, 0, 1), and the next frame has (0, 1, 2).
    assert set(map(tuple, batch["time"].T % 100)) == {(0, 0, 0, 0, 1), (0, 0, 0, 1, 2), (0, 0, 1, 2, 3)}
    assert batch["valid"].mean(1).tolist() == [0, 0, 0, 1]
    np.testing.assert_array_equal(batch["reward"][3], batch["time"][3])


@pytest.mark.parametrize("n_steps", range(5, 30, 2))
@pytest.mark.parametrize("prioritised", [False, True])
def test_no_window_leaves_its_episode_or_reads_what_was_overwritten(n_steps, prioritised):
    replay = HistoryReplay(20, FRAME, STEP, history=2, length=2)
    buffer = fill(PrioritisedReplay(replay) if prioritised else replay, n_steps, [3, 13])
    batch = buffer.sample(300, np.random.default_rng(0))
    now = batch["time"][2]
    np.testing.assert_array_equal(batch["time"][:2], np.maximum(now - [[2], [1]], now // 100 * 100))
    assert len(set(now)) >= len(replay) - 2 * 2  # Only the oldest two of each environment are left out.


def test_a_history_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="history=8 must be from 0 to 7"):
        HistoryReplay(20, FRAME, STEP, history=8)


def test_steps_whose_history_is_gone_do_not_count_towards_a_batch():
    # Each ring of 10 slots holds 9 steps, of which the oldest 5 have lost some of their history.
    buffer = fill(PrioritisedReplay(HistoryReplay(20, FRAME, STEP, history=5), replace=False), 30, [99, 99])
    assert len(buffer) == 18
    assert buffer.can_sample(8)
    assert not buffer.can_sample(9)
    with pytest.raises(ValueError, match="Asked for 9 items, but 8 are held"):
        buffer.sample(9, np.random.default_rng(0))
