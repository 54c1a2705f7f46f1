"""The rules of combat, on positions set up by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import make_env
from marl_envs.tasks.combat import kernels
from marl_envs.tasks.combat.scenarios import HYDRALISK, MARAUDER, MARINE, STALKER, ZEALOT, ZERGLING, Scenario
from marl_envs.tasks.combat.task import Combat, Options

NORTH, EAST, SOUTH, WEST, STOP, ATTACK = range(6)


def battle(allies, enemies, copies=1, two_sided=True, **options):
    """Return a battle between two lists of (type, x, y)."""
    scenario = Scenario("", [unit[0] for unit in allies], [unit[0] for unit in enemies])
    env = Combat(copies, scenario, Options(two_sided=two_sided, entities=True, **options))
    env.reset(range(copies))
    env.arrays["position"][:] = [unit[1:] for unit in allies + enemies]
    return env


def play(env, *actions):
    """Step one battle without jitter."""
    return env._play(np.array([actions]), np.zeros((8, len(actions), 1), np.float32), np.array([0]))


def duel(distance=4, **options):
    return battle([(MARINE, 10, 10)], [(MARINE, 10 + distance, 10)], **options)


@pytest.mark.parametrize(("kind", "stride"), [(MARINE, 1.575), (STALKER, 2.065), (MARAUDER, 1.125)])
def test_a_step_moves_a_unit_for_half_a_second_and_directions_are_not_mirrored(kind, stride):
    for action, direction in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)]):
        env = battle([(kind, 10, 10)], [(kind, 20, 20)])
        play(env, action, action)
        assert_allclose(
            env.arrays["position"][0] - [[10], [20]], stride * np.array([direction] * 2), atol=1e-5
        )


@pytest.mark.parametrize("lethal", [True, False])
def test_a_wall_stops_a_unit_and_may_kill_it(lethal):
    env = battle([(MARINE, 1, 10)], [(MARINE, 20, 20)], walls_cause_death=lethal)
    outcome = play(env, WEST, STOP)
    assert_equal(env.arrays["position"][0, 0], [0, 10])
    assert outcome.terminated.item() == lethal != outcome.frame["alive"][0, 0]
    assert_equal(outcome.extras["agent_reward"][0, :, 0], [0, 2 * lethal])  # All its health, and the bonus.


@pytest.mark.parametrize(("x", "expected"), [(10.5, [9.875, 10.625]), (10, [10, 10])])
def test_one_push_shares_an_overlap_equally_and_cannot_part_coincident_units(x, expected):
    battles = kernels.LANES + 1  # The last one is left over from the vector loop.
    xs, ys, radius, health = np.float32([[10, x], [10, 10], [0.375, 0.375], [1, 1]])[..., None].repeat(
        battles, 2
    )
    kernels._push(xs, ys, radius, health, np.zeros((2, 2, battles), np.float32))
    assert_allclose(np.dstack([xs.T, ys.T]), [np.column_stack([expected, [10, 10]])] * battles, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "jitter", "gap"),
    [
        *zip(
            [MARINE, MARAUDER, STALKER, ZEALOT, ZERGLING, HYDRALISK],
            [0] * 6,
            [11, 19, 31, 15, 9, 11],
            strict=True,
        ),
        (MARINE, -1 / 16, 10),
        (MARINE, 0.124, 13),
    ],
)
def test_shots_come_at_the_rate_of_the_cooldown_and_its_jitter(kind, jitter, gap):
    env, ticks = battle([(kind, 10, 10)], [(MARINE, 11.5, 10)]), []
    damage, cooldown = kernels.STATS[kind, [kernels.DAMAGE, kernels.COOLDOWN]]
    for time in range(20):
        env.arrays["health"][0, 1] = 45
        env._play(np.array([[ATTACK, STOP]]), np.full((8, 2, 1), jitter, np.float32), np.array([0]))
        if lost := 45 - env.arrays["health"][0, 1]:
            assert lost == damage  # Never two shots in a step. What is left of the cooldown dates this one.
            ticks.append(8 * time + 7 - round(16 * float(cooldown + jitter - env.arrays["cooldown"][0, 0])))
    assert set(np.diff(ticks)) == {gap}


def test_jitter_is_uniform_from_one_tick_early_to_two_late():
    env = duel(copies=2000)
    env.step(np.full((2000, 2), ATTACK))
    ticks = 16 * (env.arrays["cooldown"] - 0.1725)
    assert_allclose([ticks.min(), ticks.mean(), ticks.max()], [-1, 0.5, 2], atol=0.05)
    assert abs(np.corrcoef(ticks.T)[0, 1]) < 0.1


def test_two_marines_kill_each_other_in_the_same_tick():
    env = duel()
    outcomes = [play(env, ATTACK, ATTACK)]
    assert_equal(env.arrays["health"], [[36, 36]])
    assert_allclose(env.arrays["cooldown"], 0.61 - 7 / 16, atol=1e-6)
    assert outcomes[0].reward.item() == pytest.approx(9 / 45)
    outcomes += [play(env, ATTACK, ATTACK) for _ in range(5)]  # The fifth shot falls in tick 1 + 4 * 11.
    assert [outcome.terminated.item() for outcome in outcomes] == [False] * 5 + [True]
    assert sum(outcome.reward.item() for outcome in outcomes) == pytest.approx(1)
    assert not env.arrays["health"].any() and not outcomes[-1].extras["won"].item()


@pytest.mark.parametrize(
    ("actions", "rewards"), [((ATTACK, STOP), [3, -3]), ((STOP, ATTACK), [-3, 3]), ((ATTACK, ATTACK), [0, 0])]
)
def test_the_self_play_reward_is_the_bonus_alone(actions, rewards):
    env = duel(use_self_play_reward=True, won_battle_bonus=3)
    paid = [play(env, *actions).extras["agent_reward"][0, :, 0] for _ in range(6)]
    assert_equal(np.array(paid), [[0, 0]] * 5 + [rewards])


def test_an_attack_at_exactly_its_range_is_masked_but_fires_once_the_target_nears():
    env = duel(5)
    outcome = play(env, ATTACK, STOP)
    assert not outcome.frame["action_mask"][0, :, ATTACK].any() and outcome.reward.item() == 0
    assert_equal(env.arrays["cooldown"], [[-0.5, -0.5]])
    assert play(env, ATTACK, WEST).reward.item() == pytest.approx(0.2)
    assert_equal(env.arrays["position"][0, 0], [10, 10])


def test_idle_teams_are_truncated_at_step_101_without_reward():
    env = make_env("combat:3m", args={"two_sided": True})
    env.reset([0])
    outcomes = [env.step(np.full((1, 6), STOP)) for _ in range(101)]
    assert [outcome.truncated.item() for outcome in outcomes] == [False] * 100 + [True]
    assert not any(outcome.reward.any() or outcome.terminated.any() for outcome in outcomes)


def test_a_win_in_the_last_step_is_not_a_truncation():
    env = duel(max_steps=6)
    last = [play(env, ATTACK, STOP) for _ in range(6)][-1]
    assert (last.terminated.item(), last.truncated.item(), last.extras["won"].item()) == (True, False, True)


@pytest.mark.parametrize("see", [True, False])
def test_enemies_count_the_allies_backwards_and_an_attack_shows_as_its_number(see):
    teams = ([(MARINE, x, 10 + y) for y in range(3)] for x in (10, 13))
    env = battle(*teams, see_enemy_actions=see)
    frame = play(env, STOP, ATTACK, STOP, ATTACK, STOP, STOP).frame
    assert_equal(env.arrays["health"], [[45, 45, 36, 36, 45, 45]])
    blocks = frame["obs"][0, :, :65].reshape(6, 5, 13)
    assert_allclose(blocks[0, :, 5], [5 / 7, 0, see * 5 / 7, 0, 0])  # Ally 0 lists units 1 to 5.
    assert_allclose(blocks[4, :, 0], [1, 0.8, 0.8, 1, 1])  # Enemy 1 lists units 5, 3, 2, 1 and 0.
    assert_equal(frame["entity.features"][0, :, 12], [0, 1, 0, see, 0, 0])


def test_sight_is_not_mutual_so_a_stalker_and_a_zergling_share_no_knowledge():
    env = battle([(STALKER, 10, 10), (ZERGLING, 19, 10)], [(MARINE, 15, 10)])
    visible = play(env, STOP, STOP, STOP).frame["entity.visible"][0]
    assert_equal(visible[:2], [[1, 1, 1], [0, 1, 1]])
    assert not (visible[:2].all(0) & visible[:2, :2].all()).any()  # Although both see the marine.


def test_the_entity_view_describes_the_living_and_keeps_the_teams_of_the_dead():
    env = battle([(ZEALOT, 8, 16), (MARINE, 0.1, 5)], [(STALKER, 12, 16)])
    frame = {name: array[0] for name, array in play(env, NORTH, WEST, ATTACK + 1).frame.items()}
    zealot = [137 / 150, 8 / 32, 17.575 / 32, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0]
    stalker = [1, 12 / 32, 16 / 32, 1 - 7 / 16 / 1.87, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    assert_allclose(frame["entity.features"], [zealot, [0] * 13, stalker], atol=1e-6)
    assert_allclose(frame["entity.position"], [[8, 17.575], [0, 0], [12, 16]], atol=1e-5)
    assert_equal(
        [frame[f"entity.{name}"].tolist() for name in ("ally", "enemy", "alive")],
        [[1, 1, 0], [0, 0, 1], [1, 0, 1]],
    )
    assert_equal(frame["entity.in_range"], [[0, 0, 0], [0, 0, 0], [1, 0, 0]])


def enemy_actions(env):
    env.step(np.full((env.num_envs, env.spec.n_agents), STOP))
    return env.arrays["action"][:, -1]


def test_the_script_shoots_the_nearest_and_keeps_its_target_while_it_can():
    env = battle([(ZEALOT, 13, 10), (ZEALOT, 10, 13), (ZEALOT, 6, 10)], [(MARINE, 10, 10)], two_sided=False)
    assert enemy_actions(env) == ATTACK + 1  # Allies 0 and 1 tie, and ally 1 has the lower slot.
    env.arrays["position"][0, 2] = 9, 10
    assert enemy_actions(env) == ATTACK + 1
    env.arrays["position"][0, 1] = 10, 15
    assert enemy_actions(env) == ATTACK + 0


@pytest.mark.parametrize(
    ("near", "options", "choices"),
    [
        (3, {"attack_mode": "random"}, [5, 6]),
        (3, {"enemy_shoots": False}, [NORTH, WEST]),
        (6, {}, [NORTH, WEST]),
    ],
)
def test_the_script_draws_its_goal_or_random_target_uniformly(near, options, choices):
    allies = [(MARINE, 30, 10), (MARINE, 10, 10 + near), (MARINE, 9 - near, 10)]
    env = battle(allies, [(MARINE, 10, 10)], copies=1000, two_sided=False, **options)
    actions, counts = np.unique(enemy_actions(env), return_counts=True)
    assert actions.tolist() == choices and counts.min() > 440


def test_padding_of_the_side_with_fewer_actions_is_refused():
    env = make_env("combat:5m_vs_6m", args={"two_sided": True})
    assert not env.reset([0])["action_mask"][0, 5:, 10].any()
    with pytest.raises(ValueError, match=r"enemy_0 of copy 0 chose action 10, but .* 0 to 9"):
        env.step(np.full((1, 11), 10))
