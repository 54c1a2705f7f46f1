"""The dialogue task. Its simulator, its solver and its exact evaluator must agree with each other."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import make_env, solve_dialogue

OFFER, BYE = 6, 7
# The optimal return from each success weight, in hundredths, up to the next.
OPTIMA = {
    0: (0, -1),
    31: (6.86, -4),
    40: (14.716958, -9.047861),
    41: (15.216244, -9.390601),
    47: (15.282421, -9.448482),
    68: (15.456913, -9.807326),
    71: (15.679524, -10.330833),
    73: (15.829377, -10.721554),
}


def careful(frame):
    """Ask about the least certain slot, by a confirm where that is legal, until all are 90% certain."""
    tops, legal = frame["obs"][:, 0, :12:4], frame["action_mask"][:, 0]
    slot = tops.argmin(1)
    question = np.where(legal[np.arange(len(slot)), 3 + slot], 3 + slot, slot)
    stops = (tops.min(1) >= 0.9) | ~legal[:, 0]
    return np.where(stops, np.where(legal[:, OFFER], OFFER, BYE), question)[:, None]


def hasty(frame):
    """Request each slot once, then offer."""
    turn = np.rint(12 * frame["obs"][:, :, 12]).astype(int)
    return np.where(turn < 3, turn, OFFER)


def silent(frame):
    return np.full((len(frame["obs"]), 1), BYE)


def exact(policies, gamma=1.0):
    def act(frame, index):
        return np.stack([policy(frame) for policy in policies])[index, np.arange(len(index))]

    return make_env("dialogue").exact_returns(act, len(policies), gamma)


def simulate(policy, episodes):
    env, running, returns = make_env("dialogue", episodes), np.arange(episodes), np.zeros((episodes, 2))
    frame = env.reset(running)
    while len(running):
        outcome = env.step(policy(frame), running)
        assert not outcome.truncated.any()
        returns[running] += outcome.reward
        running, frame = running[~outcome.done], {k: v[~outcome.done] for k, v in outcome.frame.items()}
    return returns


def optimal_utilities(weights, gamma=1.0, confirms=True):
    """Solve the task again, on scalar utilities and by plain recursion. Also count the states."""

    def reply(turn, slots, slot, value, change):
        scores = [score + change * (index == value) for index, score in enumerate(slots[slot])]
        updated = tuple(sorted((score - max(scores) for score in scores), reverse=True))
        return gamma * best(turn + 1, tuple(sorted([*slots[:slot], updated, *slots[slot + 1 :]])))

    @functools.cache
    def best(turn, slots):
        beliefs = [[7.0**score / sum(7.0**other for other in slot) for score in slot] for slot in slots]
        options = [np.zeros(len(weights))]
        if all(slot[1] < 0 for slot in slots):
            options.append(weights[:, 0] * 20 * np.prod([belief[0] for belief in beliefs]))
        for slot, belief in enumerate(beliefs if turn < 11 else []):
            options.append(
                sum((0.1 + 0.6 * b) * reply(turn, slots, slot, v, 1) for v, b in enumerate(belief))
            )
            if confirms and slots[slot][1] < 0:
                yes = 0.125 + 0.75 * belief[0]
                options.append(
                    yes * reply(turn, slots, slot, 0, 1) + (1 - yes) * reply(turn, slots, slot, 0, -1)
                )
        return np.max(options, 0) - weights[:, 1]

    return best(0, ((0, 0, 0, 0),) * 3), best.cache_info().currsize


def test_a_request_decides_a_slot_and_makes_its_confirm_legal():
    env = make_env("dialogue")
    frame = env.reset([0])
    assert frame["obs"].ravel().tolist() == [0.25] * 12 + [0]
    assert frame["action_mask"].ravel().tolist() == [1, 1, 1, 0, 0, 0, 0, 1]
    outcome = env.step(np.array([[1]]))
    # One score is 1, so the belief is (7, 1, 1, 1) / 10.
    assert_allclose(
        outcome.frame["obs"].ravel(), [*[0.25] * 4, 0.7, 0.1, 0.1, 0.1, *[0.25] * 4, 1 / 12], 1e-6
    )
    assert outcome.frame["action_mask"].ravel().tolist() == [1, 1, 1, 0, 1, 0, 0, 1]
    assert outcome.reward.tolist() == [[0, -1]] and not outcome.done.item()


def test_a_confirm_strengthens_or_undoes_a_request_as_often_as_the_channels_say():
    env = make_env("dialogue", 20_000)
    env.reset(np.arange(20_000))
    env.step(np.full((20_000, 1), 2))
    top = env.step(np.full((20_000, 1), 5)).frame["obs"][:, 0, 8]
    assert np.unique(top) == pytest.approx([1 / 4, 49 / 52])
    assert (top > 0.5).mean() == pytest.approx(0.7 * 0.875 + 0.3 * 0.125, abs=0.012)


def test_the_last_turn_allows_no_question(play):
    frames, outcomes = play(make_env("dialogue"), 11)
    assert frames[10]["action_mask"][0, 0, 0] and not any(outcome.done.item() for outcome in outcomes)
    assert frames[11]["action_mask"].ravel().tolist() == [0] * 7 + [1]


def test_the_optimal_returns_on_101_preferences(preference_grid, hypervolume):
    weights = preference_grid(2, 100)
    returns = np.array([solve_dialogue(preference) for preference in weights])
    assert_allclose(returns, [OPTIMA[max(k for k in OPTIMA if k <= i)] for i in range(101)], atol=1e-6)
    assert (weights * returns).sum(1).mean() == pytest.approx(4.555211, abs=1e-6)
    assert (weights @ solve_dialogue([3, 3])).mean() == pytest.approx(2.916970, abs=1e-6)
    assert hypervolume(returns, [0, -13]) == pytest.approx(96.321656, abs=1e-5)


def test_the_front_scores_as_the_solver_does(mean_utilities):
    front = make_env("dialogue").known_front(1)
    assert (front.reference.tolist(), front.tolerance) == ([0, -13], None)
    assert mean_utilities(front.returns, 100) == pytest.approx((4.555211, 2.916970), abs=1e-6)


@pytest.mark.parametrize("gamma", [1, 0.9, 0])
def test_the_front_is_the_whole_coverage_set_and_nothing_else(gamma):
    returns = make_env("dialogue").known_front(gamma).returns
    # The optimum is convex in the weight. If the front attains it wherever its best point changes, and at
    # both ends, it attains it everywhere.
    gain, loss = np.diff(returns, axis=0).T
    corners = np.array([0, *(loss / (loss - gain)), 1])
    weights = np.stack([corners, 1 - corners], 1)
    optimum, states = optimal_utilities(weights, gamma)
    assert_allclose((weights @ returns.T).max(1), optimum, atol=1e-8)
    assert (np.diff(corners) > 0).all() and states == 1765


def test_confirms_are_worth_having(preference_grid):
    optimum, _ = optimal_utilities(preference_grid(2, 100), confirms=False)
    assert optimum.mean() == pytest.approx(4.229074, abs=1e-6)


@pytest.mark.parametrize(
    "preference", [[1], [1, 0, 0], [0, 0], [-1, 2], [np.nan, 1], [np.inf, 1], "even", None]
)
def test_a_bad_preference_is_refused(preference):
    with pytest.raises(ValueError, match="must be two finite weights"):
        solve_dialogue(preference)


def test_several_policies_are_evaluated_exactly_at_once():
    # All three requests are heard rightly with chance 0.7 ** 3 = 0.343.
    assert_allclose(exact([silent, careful, hasty]), [(0, -1), (15.153743, -9.559957), (6.86, -4)], atol=1e-6)


def test_exact_returns_are_discounted():
    assert_allclose(exact([hasty], gamma=0.5), [(6.86 / 8, -(1 + 1 / 2 + 1 / 4 + 1 / 8))])


@pytest.mark.parametrize("policy", [careful, hasty])
def test_simulated_dialogues_average_to_the_exact_return(policy):
    returns = simulate(policy, 50_000)
    assert (abs(returns.mean(0) - exact([policy])[0]) <= 4 * returns.std(0) / 50_000**0.5 + 1e-9).all()


def test_the_evaluator_asks_once_a_turn_about_the_very_frames_that_the_simulator_shows():
    asked, shown = [], []
    make_env("dialogue").exact_returns(lambda frame, index: asked.append(frame) or careful(frame), 2, 1)
    simulate(lambda frame: shown.append(frame) or careful(frame), 300)

    def rows(frame):
        return {
            b"".join(frame[key][row].tobytes() for key in sorted(frame)) for row in range(len(frame["obs"]))
        }

    assert len(asked) == 12
    for exact_frame, played_frame in zip(asked, shown, strict=True):
        assert rows(played_frame) <= rows(exact_frame)
        assert len(exact_frame["obs"]) == 2 * len(rows(exact_frame))  # No policy is asked the same twice.


def test_the_evaluator_leaves_running_episodes_alone(play):
    env = make_env("dialogue", 2)
    play(env, 2)
    saved = env.state_dict()
    env.exact_returns(lambda frame, index: careful(frame), 3, 1)
    assert_equal(env.state_dict(), saved)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0], [OFFER]], r"At turn 0, policy 1 chose action 6, but only \[0, 1, 2, 7\]"),
        ([[0], [-1]], "from 0 to 7"),
        ([0, 0], r"must return integers \(2, 1\)"),
    ],
)
def test_the_evaluator_refuses_what_the_simulator_would(actions, message):
    with pytest.raises(ValueError, match=message):
        make_env("dialogue").exact_returns(lambda frame, index: np.array(actions), 2, 1)
