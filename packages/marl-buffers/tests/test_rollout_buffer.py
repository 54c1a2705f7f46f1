import numpy as np
import pytest

from marl_buffers import RolloutBuffer

FRAME, STEP = {"obs": np.zeros(2, np.float32)}, {"reward": np.zeros(2, np.float32)}


def add(buffer, before, after, done, **arguments):
    before, after = np.float32(before), np.float32(after)
    buffer.add({"obs": before}, {"reward": -before}, {"obs": after}, np.array(done, bool), **arguments)


def test_a_column_holds_its_episodes_in_order_with_their_true_last_frames():
    buffer = RolloutBuffer(3, FRAME, STEP)
    add(buffer, [1, 10], [2, 11], [0, 1])
    add(buffer, [2, 20], [3, 21], [0, 0])
    add(buffer, [3, 21], [4, 22], [0, 1])
    batch = buffer.sample()
    assert batch["valid"].T.tolist() == [[True, True, True, False], [True, False, True, True]]
    assert batch["obs"][:4, 0].tolist() == [1, 2, 3, 4]
    assert batch["obs"][:, 1].tolist() == [10, 11, 20, 21, 22]
    np.testing.assert_array_equal(batch["reward"][batch["valid"]], -batch["obs"][:-1][batch["valid"]])


def test_a_sample_empties_it_and_a_running_episode_goes_on_in_the_next():
    buffer = RolloutBuffer(1, FRAME, STEP)
    add(buffer, [1, 10], [2, 11], [0, 1])
    first = buffer.sample()
    assert not buffer.can_sample()
    add(buffer, [2, 20], [3, 21], [0, 0])
    assert buffer.sample()["obs"].tolist() == [[2, 20], [3, 21]]
    assert first["obs"].tolist() == [[1, 10], [2, 11]]
    with pytest.raises(ValueError, match="empty"):
        buffer.sample()


def test_it_holds_one_step_episodes_and_refuses_a_step_too_many():
    buffer = RolloutBuffer(2, FRAME, STEP)
    for start in (1, 3):
        add(buffer, [start], [start + 1], [1], envs=[1])
    with pytest.raises(ValueError, match="length=2"):
        add(buffer, [0, 5], [0, 6], [0, 0])
    add(buffer, [7], [8], [0], envs=[0])
    assert buffer.sample()["obs"][:, 1].tolist() == [1, 2, 3, 4]


def test_a_saved_state_carries_on():
    buffer, restored = RolloutBuffer(2, FRAME, STEP), RolloutBuffer(2, FRAME, STEP)
    add(buffer, [1, 10], [2, 11], [0, 1])
    restored.load_state_dict(buffer.state_dict())
    for each in (buffer, restored):
        add(each, [2, 20], [3, 21], [0, 0])
    np.testing.assert_equal(restored.sample(), buffer.sample())


def test_one_that_is_too_large_is_refused():
    with pytest.raises(MemoryError):
        RolloutBuffer(10**12, FRAME, STEP, max_bytes=10**6)
