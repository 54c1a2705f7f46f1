"""Car resequencing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marl_envs import make_env, parallel_env

SMALL_COLOURS = [0, 2, 1, 2, 1, 0, 2, 0, 1, 0, 1, 1]


def colours_of(seed, cars=60, colours=6):
    sequence = []
    for _ in range(cars):
        seed = (1664525 * seed + 1013904223) % 2**32
        tickets = [colour for colour in range(colours) for _ in range(colours - colour)]
        sequence.append(tickets[(seed >> 16) % len(tickets)])
    return sequence


def keep_the_order(env, seed):
    """Pass each car straight through lane 0. Return the colours as observed, and the outcomes."""
    env.reset([seed])
    release = env.spec.n_actions // 2
    outcomes = [env.step(np.array([[action]])) for action in [0, release] * (env.spec.max_steps // 2)]
    return [int(outcome.frame["obs"].argmax()) for outcome in outcomes[::2]], outcomes


def all_returns(args, gamma):
    """Play every legal episode of crp-small, each in a copy of its own."""
    env, returns = make_env("crp-small", args=args), np.zeros((1, 2))
    frame = env.reset([0])
    for step in range(env.spec.max_steps):
        rows, actions = np.nonzero(frame["action_mask"][:, 0])
        state, env = env.state_dict(), make_env("crp-small", len(rows), args=args)
        env.load_state_dict({name: array[rows] for name, array in state.items()})
        outcome = env.step(actions[:, None])
        frame, returns = outcome.frame, returns[rows] + gamma**step * outcome.reward
    return np.unique(returns, axis=0)


@pytest.mark.parametrize("seed", [0, 77])
def test_crp_small_always_has_the_same_colours(seed):
    assert keep_the_order(make_env("crp-small"), seed)[0] == SMALL_COLOURS


def test_sequence_0_in_arrival_order_has_46_changes_and_no_distortion():
    colours, outcomes = keep_the_order(make_env("crp", args={"held_out": True}), 0)
    assert colours[:12] == [2, 1, 2, 0, 2, 1, 2, 1, 2, 2, 1, 3]
    assert sum(outcome.reward[0] for outcome in outcomes).tolist() == [-46, 0]
    assert [outcome.terminated.item() for outcome in outcomes] == [False] * 119 + [True]
    assert not any(outcome.truncated.item() for outcome in outcomes)


@pytest.mark.parametrize(
    ("held_out", "seed", "sequence_seed"),
    [(True, 1234, 34), (False, 0, 1000), (False, 2**32 - 1001, 2**32 - 1), (False, 2**32 - 1, 1999)],
)
def test_training_never_draws_a_held_out_sequence_seed(held_out, seed, sequence_seed):
    colours, _ = keep_the_order(make_env("crp", args={"held_out": held_out, "cars": 20}), seed)
    assert colours == colours_of(sequence_seed, 20)


def test_overtaking_by_hand():
    env = make_env("crp-small", args={"cars": 5, "depth": 2, "lookahead": 3})  # Colours 0 2 1 2 1.
    env.reset([0])
    # Cars 0 and 1 fill lane 0. Car 2 passes through lane 1 and leaves in position 0, and car 3 enters it.
    outcomes = [env.step(np.array([[action]])) for action in (0, 0, 1, 3, 1)]
    assert outcomes[3].reward.tolist() == [[0, -2 / 4]]
    frame = outcomes[-1].frame
    cells = [[1, 0, 0, (1 - 0) / 4], [0, 0, 1, (1 - 1) / 4], [0, 0, 1, (1 - 3) / 4], [0, 0, 0, 0]]
    ahead, last = [0, 1, 0, *[0] * 6], [0, 1, 0]
    assert_allclose(frame["obs"].ravel(), [*np.ravel(cells), *ahead, *last, 4 / 5, 1 / 5], rtol=1e-6)
    assert frame["action_mask"].ravel().tolist() == [0, 1, 1, 1]
    # The rest leave as 0, 1, 3, 4, so the colours run 1 0 2 2 1.
    outcomes = [env.step(np.array([[action]])) for action in (1, 2, 2, 3, 3)]
    assert outcomes[0].frame["action_mask"].ravel().tolist() == [0, 0, 1, 1]
    assert [o.reward[0].tolist() for o in outcomes] == [[0, 0], [-1, -0.25], [-1, -0.25], [0, 0], [-1, 0]]
    assert [o.extras["colour_changes"].item() for o in outcomes] == [0, 1, 2, 2, 3]
    assert [o.extras["displacement"].item() for o in outcomes] == [2, 3, 4, 4, 4]


def test_the_parallel_form_holds_a_long_wait_within_its_space_and_reports_the_totals():
    env = parallel_env("crp-small")
    env.reset(seed=0)
    steps = [env.step({"agent_0": action}) for action in [0, *[1, 3] * 11, 2]]  # Car 0 leaves last.
    observations = [step[0]["agent_0"] for step in steps]
    assert observations[-2]["observation"].max() == pytest.approx(11 / 6)
    assert all(map(env.observation_space("agent_0").contains, observations))
    assert steps[-1][4] == {"agent_0": {"colour_changes": 10, "displacement": 11 + 11}}


def test_crp_small_s_front(mean_utilities, hypervolume):
    front = make_env("crp-small").known_front(1)
    assert (front.returns * [-1, -4]).tolist() == [[10, 0], [8, 2], [6, 4], [5, 6], [4, 10], [3, 24]]
    assert (front.reference.tolist(), front.tolerance) == ([-11, -7], 1e-3)
    gain, loss = np.diff(front.returns, axis=0).T
    assert_allclose(loss / (loss - gain), [1 / 5, 1 / 5, 1 / 3, 1 / 2, 7 / 9])  # (8, 2) lies on an edge.
    assert mean_utilities(front.returns, 100) == pytest.approx((-2.693564, -3.25), abs=1e-6)
    assert hypervolume(front.returns, front.reference) == pytest.approx(43)


@pytest.mark.parametrize("gamma", [1, 0.9])
def test_the_front_is_the_best_of_all_episodes_at_other_sizes_and_discounts(gamma):
    args = {"cars": 6, "depth": 2}
    returns = all_returns(args, gamma)
    best = [point for point in returns if (returns >= point).all(1).sum() == 1]
    front = make_env("crp-small", args=args).known_front(gamma)
    assert_allclose(front.returns, best, atol=1e-6)
    assert len(best) > 2 and (front.returns > front.reference).all()


def test_no_front_is_known_for_random_sequences_or_for_a_problem_too_large_to_search():
    assert make_env("crp", args={"cars": 4}).known_front(1) is None
    assert make_env("crp-small", args={"cars": 500, "lanes": 64}).known_front(1) is None
