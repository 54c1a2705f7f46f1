"""The built-in tasks' pictures show their state, as the frames report it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from marl_envs import EnvError, list_tasks, make_env, parallel_env
from marl_envs.tasks.board import BLUE, GREEN, LIT, MARGIN, ORANGE, RED, VIOLET, YELLOW
from marl_envs.tasks.crp.picture import CAR_COLOURS
from marl_envs.tasks.item_gathering.picture import picture as item_picture

UNDRAWN = {"two-step", "penalty", "hard-penalty", "cue", "ck-matrix", "mo-penalty", "dialogue", "tiger"}
UNDRAWN |= {"stag-hunt", "shared-plant", "private-targets", "two-targets", "prisoners-dilemma", "biased-rps"}
UNDRAWN |= {"anti-coordination", "relay", "lottery", "two-picks"}


def cells(image, colour, rows):
    """Return the (row, column) of each cell of which more than a twentieth has this colour."""
    match = (image[MARGIN:-MARGIN, MARGIN:-MARGIN] == colour).all(-1)
    side = len(match) // rows
    return where(match.reshape(rows, side, -1, side).mean((1, 3)) > 0.05)


def where(plane):
    return set(map(tuple, np.argwhere(plane).tolist()))


def act(env, *actions):
    return [env.step(np.array([[action]])) for action in actions][-1]


def test_a_hunt_shows_the_animals_of_the_copy_that_is_asked_for_until_they_leave():
    env = make_env("predator-prey", 2, args={"size": 3, "predators": 4, "prey": 3})
    frame = env.reset([0, 1])
    for _ in range(3):
        frame = env.step(np.where(frame["action_mask"][..., 5], 5, 4)).frame  # Catch, or stay.
        for copy, state in enumerate(frame["state"].reshape(2, 3, 3, 3)):
            image = env.render(copy)
            assert cells(image, BLUE, 3) == where(state[..., 0])
            assert cells(image, ORANGE, 3) == where(state[..., 1])
    assert not frame["alive"].all()


def test_the_ghost_task_shows_the_coin_and_what_the_predator_sees():
    env, coins = make_env("ghost", args={"size": 7, "predators": 1, "prey": 2}), set()
    for seed in range(4):
        state, image = env.reset([seed])["state"].reshape(7, 7, 4), env.render()
        assert cells(image, VIOLET, 7) == where(state[..., 2])
        assert cells(image, GREEN, 7) == where(state[..., 3] > 0)
        assert cells(image, RED, 7) == where(state[..., 3] < 0)
        [(row, column)] = where(state[..., 0])
        near = np.outer(abs(np.arange(7) - row) <= 2, abs(np.arange(7) - column) <= 2)
        assert cells(image, LIT, 7) == where(near & (state[..., 3] == 0))
        coins.add(state[..., 3].sum())
    assert coins == {-1, 1}


def test_item_gathering_has_a_colour_for_each_agent_and_kind_of_item():
    image = item_picture(np.array([[-1, 0, 3], [2, 1, -2]]))
    found = [cells(image, colour, 2) for colour in (BLUE, VIOLET, ORANGE, GREEN, YELLOW)]
    assert found == [{(0, 0)}, {(1, 2)}, {(1, 1)}, {(1, 0)}, {(0, 2)}]


def test_item_gathering_draws_its_own_map():
    pytest.importorskip("momaland")
    env = parallel_env("item-gathering", render_mode="rgb_array")
    env.reset(seed=0)
    assert cells(env.render(), BLUE, 8) == {(0, 7)}
    assert cells(env.render(), YELLOW, 8) == {(3, 5), (5, 5)}


def test_cars_pass_from_the_queue_through_a_lane_to_the_exit():
    env = make_env("crp", args={"lanes": 2, "depth": 2, "lookahead": 2})
    env.reset([0])
    colours = [CAR_COLOURS[number] for number in env.arrays["sequence"][0, :5]]
    act(env, 1, 1, 0, 3)  # Cars 0 and 1 enter lane 1, car 2 enters lane 0, and car 0 leaves.
    # Columns: the queue in 0 and 1, the lanes in 3 and 4, and the exit in 6. Fronts are on the right.
    places = [(0, 6), (1, 4), (0, 4), (0, 1), (0, 0)]
    image = env.render()
    shown = {place: colour for colour in CAR_COLOURS for place in cells(image, colour, 2)}
    assert shown == dict(zip(places, colours, strict=True))


def test_a_mixed_battle_is_drawn_as_its_own_map_would_be():
    mix, names = make_env("combat:mix", 8, args={"maps": "3m,2s3z"}), set()
    for copy, alive in enumerate(mix.reset(range(8))["alive"]):
        names.add(name := {3: "combat:3m", 5: "combat:2s3z"}[alive.sum()])
        alone = make_env(name)
        alone.reset([copy])
        assert_array_equal(mix.render(copy), alone.render())
    assert len(names) == 2


def test_the_last_picture_of_heaven_hell_shows_where_the_agent_ended_and_not_a_restart():
    env, rewards = make_env("heaven-hell"), set()
    for seed in range(6):
        env.reset([seed])
        assert cells(env.render(), BLUE, 3) == {(1, 1)}
        outcome = act(env, 0, 3, 0)  # North, west, and any action to collect.
        image, reward = env.render(), outcome.reward.item()
        assert outcome.terminated.item() and cells(image, BLUE, 3) == {(0, 0)}
        assert cells(image, GREEN if reward > 0 else RED, 3) == {(0, 0)}
        rewards.add(reward)
    assert rewards == {-1, 1}


def test_a_rock_is_green_if_sampling_it_pays_and_red_afterwards():
    env, rewards = make_env("rock-sample"), set()
    for seed in range(6):
        env.reset([seed])
        act(env, 0, 1)  # From (0, 2) north and east, on to the rock at (1, 3).
        before = env.render()
        rewards.add(reward := act(env, 8).reward.item())
        assert cells(before, BLUE, 4) == {(0, 1)}
        assert ((0, 1) in cells(before, GREEN, 4)) == (reward > 0)
        assert (0, 1) in cells(env.render(), RED, 4)
    assert rewards == {-10, 10}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["top-plate", "two-bumps-1d", "two-bumps-2d"])
def test_a_touch_task_is_solved_by_going_where_the_picture_has_green(name, seed):
    env, rows = make_env(name), {"top-plate": 8, "two-bumps-1d": 3, "two-bumps-2d": 4}[name]
    env.reset([seed])
    finger, green, orange = (
        min(cells(env.render(), colour, rows), default=None) for colour in (BLUE, GREEN, ORANGE)
    )

    def walk(start, end, lower, higher):
        return [lower] * (start - end) + [higher] * (end - start)

    if name == "top-plate":
        plan = [*walk(finger[0], green[0], 1, 0), 2]
    elif name == "two-bumps-1d":
        plan = [*walk(finger[1], green[1] - 1, 0, 2), 3]
    else:
        legs = ((finger, orange), (orange, green))
        plan = [*(a for s, e in legs for a in walk(s[1], e[1], 0, 1) + walk(s[0], e[0], 3, 2)), 4]
    assert act(env, *plan).reward.item() == 1


@pytest.mark.parametrize("name", ["ghost", "crp-small", "combat:mix", "rock-sample"])
def test_drawing_changes_nothing_and_the_parallel_view_draws_the_same(name):
    env, view = make_env(name), parallel_env(name, render_mode="rgb_array")
    env.reset([5])
    view.reset(seed=5)
    before = env.state_dict()
    assert_array_equal(view.render(), env.render())
    assert_equal(env.state_dict(), before)
    restored = make_env(name)
    restored.load_state_dict(before)
    assert_array_equal(restored.render(), env.render())


def test_tasks_without_a_picture_say_so():
    plain = [name for name in list_tasks() if name != "item-gathering" and not name.startswith("combat:")]
    assert {name for name in plain if not make_env(name).renders} == UNDRAWN
    for name in ("cue", "tiger"):
        for call in (make_env(name).enable_rendering, make_env(name).render):
            with pytest.raises(EnvError, match="no picture"):
                call()


def test_a_copy_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="below 1"):
        make_env("ghost").render(-1)
