"""Item gathering. The tests that play it skip without MOMAland."""

import itertools
import random
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

from marl_envs import EnvError, check_env, make_env, parallel_env
from marl_envs.tasks.item_gathering.task import FRONT

STAY, UP, DOWN, LEFT, RIGHT = range(5)
STARTS = ((0, 7), (7, 0))
ITEMS = {(4, 3): 0, (5, 2): 0, (5, 3): 0, (2, 5): 1, (3, 2): 1, (3, 4): 1, (3, 5): 2, (5, 5): 2}
# Agent 0 collects (2, 5), (3, 5) and (3, 4), and agent 1 (5, 2), (5, 3) and (4, 3).
ROUTES = np.array([[LEFT, LEFT, DOWN, DOWN, DOWN, LEFT, STAY], [RIGHT, RIGHT, UP, UP, RIGHT, UP, STAY]]).T
# After six steps they stand at (3, 4) and (4, 3), and then both aim at (3, 3) again and again.
CLASH = [*ROUTES[:6], *[(LEFT, UP), (RIGHT, DOWN)] * 3]


def make(copies=1, **args):
    pytest.importorskip("momaland")
    return make_env("item-gathering", copies, args=args)


def search(steps):
    """Return the undominated item counts over all joint moves.

    A collision leaves one agent where it was, which it could have chosen, so collisions are left out.
    """
    cells = list(itertools.product(range(8), repeat=2))
    near = np.array([[abs(r - row) + abs(c - column) <= 1 for r, c in cells] for row, column in cells])
    bits = np.array([1 << list(ITEMS).index(cell) if cell in ITEMS else 0 for cell in cells])
    reached = np.zeros((64, 64, 256), bool)  # The two agents' cells, and the items that are taken.
    reached[cells.index(STARTS[0]), cells.index(STARTS[1]), 0] = True
    for _ in range(steps):
        for _ in range(2):  # Move the first agent, then let the two trade axes.
            reached = np.stack([reached[neighbours].any(0) for neighbours in near], 1)
        one, other, taken = np.nonzero(reached & ~np.eye(64, dtype=bool)[..., None])
        reached = np.zeros_like(reached)
        reached[one, other, taken | bits[one] | bits[other]] = True
    hauls = np.flatnonzero(reached.any((0, 1)))[:, None] >> np.arange(8) & 1
    counts = np.unique(hauls @ np.eye(3, dtype=int)[list(ITEMS.values())], axis=0)
    return tuple(tuple(count.tolist()) for count in counts if (counts >= count).all(1).sum() == 1)


def test_a_search_finds_the_stated_front_and_no_trade_off_from_nine_steps():
    assert search(7) == FRONT
    assert search(8) != search(9) == ((3, 3, 2),)


def test_the_front_s_scores(preference_grid, mean_utilities, hypervolume):
    returns = np.array(FRONT)
    utility = preference_grid(3, 10) @ returns.T
    only_best = utility > np.sort(utility)[:, -2:-1] + 1e-9
    assert only_best.any(0).all()  # So every point is in the convex coverage set.
    assert mean_utilities(returns, 10) == pytest.approx((2.340909, 2), abs=1e-6)
    assert hypervolume(returns, [0, 0, 0]) == pytest.approx(12)


def test_without_momaland_the_error_names_the_extra(monkeypatch):
    for name in ("momaland", "momaland.envs.item_gathering"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(EnvError, match=r"uv sync --extra momaland.*marl-envs\[momaland\]"):
        make_env("item-gathering")


def test_listing_the_task_does_not_import_momaland():
    script = (
        "import sys, marl_envs; print(marl_envs.list_tasks()['item-gathering'][1], 'momaland' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{'steps': 7} False\n"


def test_the_front_is_known_for_seven_undiscounted_steps_only():
    front = make().known_front(1)
    assert_equal(front.returns, FRONT)
    assert (front.reference.tolist(), front.tolerance) == ([0, 0, 0], 1e-3)
    assert make().known_front(0.99) is None and make(steps=8).known_front(1) is None


def test_each_agent_sees_itself_the_other_and_the_map_that_the_search_assumes():
    frame = make().reset([0])
    items = [sorted(cell for cell in ITEMS if ITEMS[cell] == kind) for kind in range(3)]
    for slot, obs in enumerate(frame["obs"][0]):
        planes = [list(map(tuple, np.argwhere(plane))) for plane in obs[:-1].reshape(5, 8, 8)]
        assert planes == [[STARTS[slot]], [STARTS[1 - slot]], *items]
    assert_equal(frame["state"], frame["obs"][:, 0])


def test_the_team_is_paid_once_and_the_visible_clock_terminates_the_episode():
    env = make()
    env.reset([2**40])
    outcomes = [env.step(joint[None]) for joint in ROUTES]
    assert sum(outcome.reward[0] for outcome in outcomes).tolist() == [3, 2, 1]
    assert [outcome.frame["obs"][0, 1, -1] for outcome in outcomes] == pytest.approx(np.arange(1, 8) / 7)
    assert [outcome.terminated.item() for outcome in outcomes] == [False] * 6 + [True]
    assert not any(outcome.truncated.item() for outcome in outcomes)


def test_collecting_every_item_terminates_early():
    env = make(steps=20)
    env.reset([0])
    rest = [(DOWN, UP), (DOWN, LEFT), (RIGHT, STAY)]  # On to (5, 5) and (3, 2).
    outcomes = [env.step(np.array([joint])) for joint in [*ROUTES[:6], *rest]]
    assert sum(outcome.reward[0] for outcome in outcomes).tolist() == [3, 3, 2]
    assert outcomes[-1].terminated.item() and not outcomes[-2].done.item()


def test_collisions_follow_from_the_seed_among_other_copies_and_other_users_of_the_generators():
    def states(env, seeds):
        env.reset(seeds)
        shown = []
        for joint in CLASH:
            random.random()
            shown.append(env.step(np.tile(joint, (len(seeds), 1))).frame["state"])
        return np.stack(shown, 1)

    together, alone = states(make(8, steps=20), range(8)), make(steps=20)
    assert len(np.unique(together, axis=0)) > 1
    assert_equal(together, np.concatenate([states(alone, [seed]) for seed in range(8)]))


def test_the_global_generators_are_left_as_they_were():
    pytest.importorskip("momaland")
    before = random.getstate(), np.random.get_state()
    env = make(steps=20)
    env.reset([5])
    for joint in CLASH:
        env.step(np.array([joint]))
    assert_equal((random.getstate(), np.random.get_state()), before)


def test_an_episode_is_restored_past_a_collision(wander):
    env, other = make(steps=20), make(steps=20)
    env.reset([3])
    frames = [env.step(np.array([joint])).frame for joint in CLASH]
    other.load_state_dict(env.state_dict())
    assert_equal(wander(other, frames[-1], 20), wander(env, frames[-1], 20))


def test_the_parallel_form_passes_the_check():
    pytest.importorskip("momaland")
    report = check_env(make_env(lambda: parallel_env("item-gathering")), episodes=3)
    assert (report.spec.n_objectives, report.terminated, report.repeats_from_seed) == (3, 3, True)


def test_momaland_s_own_module_gives_vector_rewards_too():
    pytest.importorskip("momaland")
    env = make_env("pettingzoo:momaland.envs.item_gathering.moitem_gathering_v0", team_reward="sum")
    env.reset([0])
    assert sum(env.step(joint[None]).reward[0] for joint in ROUTES).tolist() == [3, 2, 1]
