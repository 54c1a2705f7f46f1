"""The rules of predator-prey and ghost, on grids placed by hand."""

from collections import Counter

import numpy as np
import pytest

from marl_envs import make_env

RIGHT, DOWN, LEFT, UP, STAY, CATCH = range(6)
MANY = 600


def placed(name, predators, prey, *, copies=1, coin=(1, 0, 0), **args):
    """Return copies of one position, each with its own random stream. `coin` is (side, row, column)."""
    env = make_env(name, copies, args={"predators": len(predators), "prey": len(prey), **args})
    env.reset(np.arange(copies))
    state = env.state_dict()
    state["grid"][:], state["position"][:], state["coin"][:] = -1, predators + prey, coin
    for animal, (row, column) in enumerate(predators + prey):
        state["grid"][:, row, column] = animal
    env.load_state_dict(state)
    return env


def play(env, *actions):
    return env.step(np.tile(actions, (env.num_envs, 1)))


def cells(env, animal):
    """Count where an animal stands over the copies. A removed one is at (-1, -1)."""
    return Counter(map(tuple, env.state_dict()["position"][:, animal].tolist()))


def marks(flat, side):
    """Return the non-zero entries of a square picture, by (row, column, channel)."""
    picture = flat.reshape(side, side, -1)
    return {tuple(index): picture[tuple(index)] for index in np.argwhere(picture).tolist()}


@pytest.mark.parametrize(
    ("action", "cell"), [(RIGHT, (3, 6)), (DOWN, (4, 5)), (LEFT, (3, 4)), (UP, (2, 5)), (STAY, (3, 5))]
)
def test_moves_are_free_and_go_right_down_left_up(action, cell):
    env = placed("predator-prey", [(3, 5)], [(9, 9)])
    assert play(env, action).reward.tolist() == [[0]]
    assert cells(env, 0) == {cell: 1}


@pytest.mark.parametrize("action", [RIGHT, DOWN, LEFT, UP, CATCH])
def test_a_blocked_or_illegal_action_does_nothing(action):
    env = placed("predator-prey", [(0, 0), (0, 1), (1, 0)], [(9, 9)])
    assert play(env, action, STAY, STAY).reward.item() == 0
    assert cells(env, 0) == {(0, 0): 1}


def test_a_predator_cannot_walk_onto_prey():
    env = placed("predator-prey", [(4, 4)], [(4, 5)], copies=20)
    play(env, RIGHT)
    assert cells(env, 0) == {(4, 4): 20}


def test_a_contested_cell_goes_to_either_predator_equally_often():
    env = placed("predator-prey", [(4, 3), (4, 5)], [(9, 9)], copies=MANY)
    play(env, RIGHT, LEFT)
    assert cells(env, 0)[4, 4] + cells(env, 1)[4, 4] == MANY
    assert cells(env, 0)[4, 4] / MANY == pytest.approx(1 / 2, abs=0.06)


def test_prey_move_uniformly_to_cells_that_are_free_after_the_predators_moved():
    env = placed("predator-prey", [(4, 2)], [(4, 4)], copies=MANY)
    play(env, RIGHT)
    shares = {cell: count / MANY for cell, count in cells(env, 1).items()}
    assert shares == pytest.approx({(3, 4): 1 / 3, (4, 5): 1 / 3, (5, 4): 1 / 3}, abs=0.06)


def test_cornered_prey_stay_and_cost_nothing():
    env = placed("predator-prey", [(0, 1), (1, 0)], [(0, 0)])
    assert play(env, STAY, STAY).reward.item() == 0
    assert cells(env, 2) == {(0, 0): 1}


def test_masks_forbid_leaving_the_grid_and_catching_without_adjacent_prey():
    # The prey at (0, 0) is cornered. Predator 2 is diagonal to it, and beside other predators.
    env = placed("predator-prey", [(0, 1), (1, 0), (1, 1), (9, 9)], [(0, 0)])
    assert play(env, *[STAY] * 4).frame["action_mask"][0].tolist() == [
        [1, 1, 1, 0, 1, 1],
        [1, 1, 0, 1, 1, 1],
        [1, 1, 1, 1, 1, 0],
        [0, 0, 1, 1, 1, 0],
    ]


def test_a_catch_pays_ten_and_removes_the_prey_and_all_its_catchers():
    env = placed("predator-prey", [(4, 3), (4, 5), (3, 4), (5, 4)], [(4, 4), (9, 9)])
    outcome = play(env, CATCH, CATCH, CATCH, STAY)
    assert outcome.reward.item() == 10
    assert outcome.frame["alive"].tolist() == [[False, False, False, True]]
    assert marks(outcome.frame["state"], 10).keys() == {(5, 4, 0), (*next(iter(cells(env, 5))), 1)}
    assert not outcome.done.item()


def test_a_removed_predator_sees_nothing_may_only_stay_and_has_no_effect():
    env = placed("predator-prey", [(4, 3), (4, 5), (8, 8)], [(4, 4), (0, 0)])
    play(env, CATCH, CATCH, STAY)
    outcome = play(env, RIGHT, CATCH, STAY)
    assert outcome.reward.item() == 0
    assert not outcome.frame["obs"][0, :2].any()
    assert outcome.frame["action_mask"][0, :2].tolist() == [[0, 0, 0, 0, 1, 0]] * 2
    assert cells(env, 0) == {(-1, -1): 1}


@pytest.mark.parametrize(("args", "cost"), [({}, -2), ({"punishment": -1.25}, -1.25), ({"punishment": 0}, 0)])
@pytest.mark.parametrize("prey", [[(0, 0)], [(0, 0), (0, 2)]])
def test_a_lone_catcher_is_punished_once_per_prey_and_the_prey_moves_on(prey, args, cost):
    env = placed("predator-prey", [(0, 1)], prey, **args)
    outcome = play(env, CATCH)
    assert outcome.reward.item() == cost * len(prey)
    assert outcome.frame["alive"].all()
    assert cells(env, 1) == {(1, 0): 1}


def test_a_diagonal_catcher_does_not_help():
    assert play(placed("predator-prey", [(4, 3), (3, 3)], [(4, 4)]), CATCH, CATCH).reward.item() == -2


def test_a_catcher_removed_earlier_in_the_step_does_not_count_for_later_prey():
    # A row of predator, prey, predator, prey, predator. Whichever prey comes first takes the middle
    # predator with it, which leaves the other prey one catcher: 10 - 2.
    env = placed("predator-prey", [(4, 2), (4, 4), (4, 6)], [(4, 3), (4, 5)], copies=MANY)
    outcome = play(env, CATCH, CATCH, CATCH)
    assert (outcome.reward == 8).all()
    assert outcome.frame["alive"].mean(0) == pytest.approx([1 / 2, 0, 1 / 2], abs=0.06)


def test_the_window_is_centred_five_wide_and_blank_beyond_the_walls():
    env = placed("predator-prey", [(0, 1), (1, 0), (2, 3), (3, 1), (0, 4)], [(0, 0)])
    frame = play(env, *[STAY] * 5).frame
    # Seen from (0, 1), cell (r, c) is at (r + 2, c + 1). The last two predators are three cells away.
    assert marks(frame["obs"][0, 0], 5) == {(2, 2, 0): 1, (3, 1, 0): 1, (4, 4, 0): 1, (2, 1, 1): 1}
    everyone = [(0, 1, 0), (1, 0, 0), (2, 3, 0), (3, 1, 0), (0, 4, 0), (0, 0, 1)]
    assert marks(frame["state"], 10) == dict.fromkeys(everyone, 1)


def test_the_window_does_not_wrap_round_the_far_walls():
    frame = play(placed("predator-prey", [(8, 9), (9, 0), (0, 9)], [(4, 4)]), *[STAY] * 3).frame
    assert marks(frame["obs"][0, 0], 5) == {(2, 2, 0): 1}


@pytest.mark.parametrize("max_steps", [1, 200])
@pytest.mark.parametrize(("more_predators", "more_prey"), [([(9, 9)], []), ([], [(9, 9)])])
def test_running_out_of_either_side_terminates_even_on_the_last_step(more_predators, more_prey, max_steps):
    env = placed(
        "predator-prey", [(4, 3), (4, 5), *more_predators], [(4, 4), *more_prey], max_steps=max_steps
    )
    outcome = play(env, *[CATCH] * env.spec.n_agents)
    assert (outcome.terminated.item(), outcome.truncated.item()) == (True, False)


@pytest.mark.parametrize("name", ["predator-prey", "ghost"])
def test_step_200_truncates(name):
    env = placed(name, [(0, 0)], [(9, 9)])
    outcomes = [play(env, STAY) for _ in range(200)]
    assert [outcome.truncated.item() for outcome in outcomes] == [False] * 199 + [True]
    assert not any(outcome.terminated.item() for outcome in outcomes)


def test_animals_start_on_distinct_uniformly_drawn_cells():
    state = make_env("predator-prey", 2000).reset(np.arange(2000))["state"].reshape(2000, 100, 3)
    assert (state.sum(1) == [8, 8, 0]).all()
    assert state.sum(2).max() == 1
    assert np.abs(state[..., :2].mean(0) - 0.08).max() < 0.025  # four standard errors


def test_random_play_on_predator_prey_returns_about_minus_95():
    env, rng = make_env("predator-prey", 1000), np.random.default_rng(0)
    returns, running = np.zeros(1000), np.arange(1000)
    mask = env.reset(running)["action_mask"]
    while len(running):
        outcome = env.step((mask * (1 + rng.random(mask.shape))).argmax(-1), running)
        returns[running] += outcome.reward[:, 0]
        running, mask = running[~outcome.done], outcome.frame["action_mask"][~outcome.done]
    assert -98 < returns.mean() < -91


@pytest.mark.parametrize("side", [1, -1])
def test_one_catcher_takes_a_ghost_and_is_paid_by_the_coin_shown_before_the_step(side):
    env = placed("ghost", [(4, 3), (9, 9)], [(4, 4), (0, 5)], copies=50, coin=(side, 0, 0))
    outcome = play(env, CATCH, STAY)
    assert (outcome.reward == side).all()
    assert (outcome.frame["alive"] == [False, True]).all()
    assert cells(env, 2) == {(-1, -1): 50}


def test_a_second_catcher_of_a_ghost_is_removed_and_earns_nothing_more():
    outcome = play(placed("ghost", [(4, 3), (4, 5), (9, 9)], [(4, 4), (0, 5)]), CATCH, CATCH, STAY)
    assert outcome.reward.item() == 1
    assert outcome.frame["alive"].tolist() == [[False, False, True]]


def test_the_ghost_coin_shows_in_the_state_and_only_in_windows_that_cover_its_corner():
    env = placed("ghost", [(2, 7), (3, 9), (0, 1), (1, 0)], [(0, 0)], copies=10, coin=(1, 0, 9))
    frame = play(env, *[STAY] * 4).frame
    sides = env.state_dict()["coin"][:, 0]
    assert set(sides) == {1, -1}
    for obs, state, side in zip(frame["obs"], frame["state"], sides, strict=True):
        assert marks(obs[0], 5) == {(2, 2, 0): 1, (3, 4, 0): 1, (0, 4, 3): side}
        assert not obs[1:, 3::4].any()
        assert {key: value for key, value in marks(state, 10).items() if key[2]} == {
            (0, 0, 2): 1,
            (0, 9, 3): side,
        }


def test_the_ghost_coin_is_tossed_at_reset_and_each_step_in_a_corner_that_stays():
    env = placed("ghost", [(5, 5)], [(7, 7)], copies=MANY, coin=(-1, 0, 0))
    before = env.reset(np.arange(MANY))["state"][:, 3::4]
    after = play(env, STAY).frame["state"][:, 3::4]
    assert (np.abs(before).sum(1) == 1).all()
    assert np.abs(before).mean(0)[[0, 9, 90, 99]] == pytest.approx([1 / 4] * 4, abs=0.06)
    assert (np.abs(before) == np.abs(after)).all()
    tosses = Counter(zip(before.sum(1), after.sum(1), strict=True))
    assert [count / MANY for count in tosses.values()] == pytest.approx([1 / 4] * 4, abs=0.06)
