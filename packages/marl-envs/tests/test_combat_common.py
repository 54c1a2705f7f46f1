"""Combat's common knowledge holds nothing that a member could not work out alone."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from marl_envs import EnvError, TeamLayout, make_env, parallel_env
from marl_envs.frame_extras import COMMON_FIELDS, ENTITY_FIELDS
from marl_envs.tasks.combat.scenarios import MARINE, STALKER, ZERGLING, Scenario
from marl_envs.tasks.combat.task import Combat, Options

STOP, ATTACK = 4, 5
SIGHT, RANGE = np.array([9, 10, 10, 9, 8, 9]), np.array([5, 6, 6, 2, 2, 5])
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]])


def rebuild(obs, last_action, me, group, n_allies):
    """Return a group's flag [B], slots [B, N, 14], lowest member's place [B, 2] and masks [B, G, U].

    All that it is given is member `me`'s flat observations [B, D] and last actions [B].
    """
    b, own = len(obs), obs[:, -10:]
    own_block = np.column_stack(
        [own[:, 0], np.zeros((b, 2)), MOVES[np.minimum(last_action, STOP)], last_action >= ATTACK, own[:, 3:]]
    )
    blocks = np.insert(obs[:, :-10].reshape(b, -1, 13), me, own_block, 1)
    seen, kind = blocks[..., 0] > 0, blocks[..., 7:].argmax(-1)
    offset = blocks[..., 1:3] * SIGHT[kind[:, me], None, None]
    distance = np.linalg.norm(offset[:, group, None] - offset[:, None], axis=-1)  # [B, G, N]
    shared = seen & (distance < SIGHT[kind[:, group], None]).all(1)
    known = shared[:, group].all(1)
    shared &= known[:, None]
    relative, attacked = (offset - offset[:, group[:1]]) / 10, blocks[..., 5] > 0
    slots = np.dstack([shared, relative, blocks[..., 0], blocks[..., 6:], blocks[..., 3:5], attacked])
    attacks = (shared[:, None] & (distance < RANGE[kind[:, group], None]))[..., n_allies:]
    moves = np.broadcast_to(known[:, None, None] | (np.arange(ATTACK) == STOP), (b, len(group), ATTACK))
    place = (own[:, 1:3] + offset[:, group[0]] / 32) * known[:, None]
    return known, slots * shared[..., None], place, np.concatenate([moves, attacks], -1)


def record(env):
    """Play one battle in each copy, mostly by the script. Return all frames, with the "action" before."""
    rng, running = np.random.default_rng(0), np.arange(env.num_envs)
    frames = [env.reset(running) | {"action": np.full((env.num_envs, env.spec.n_agents), STOP)}]
    while len(running):
        scripted = env.scripted_actions(running)
        drawn = rng.integers(env.spec.n_actions, size=scripted.shape)
        actions = np.where(rng.random(scripted.shape) < 0.2, drawn, scripted)
        outcome = env.step(actions, running)
        frames.append(outcome.frame | {"action": actions})
        running = running[~outcome.done]
    return {name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]}


@pytest.mark.parametrize("see_enemy_actions", [True, False])
@pytest.mark.parametrize("name", ["2s3z", "smacv2_5_units"])
def test_every_member_rebuilds_the_vectors_and_masks_from_its_own_observation(name, see_enemy_actions):
    env = make_env(f"combat:{name}", 16, args={"see_enemy_actions": see_enemy_actions}, extras=COMMON_FIELDS)
    frames, team = record(env), list(range(5))
    obs, action = frames["obs"], frames["action"]
    for me in team:
        known, slots, _, masks = rebuild(obs[:, me], action[:, me], me, team, 5)
        assert_allclose(frames["common.team"], slots.reshape(len(obs), -1), atol=1e-5)
        assert_equal(frames["common.team_mask"], masks)
    assert 0.05 < known.mean() < 0.95 and masks[..., ATTACK:].any()
    for p, (i, j) in enumerate(itertools.combinations(team, 2)):
        for me in (i, j):
            known, slots, place, masks = rebuild(obs[:, me], action[:, me], me, [i, j], 5)
            vector = np.column_stack([place, slots[:, i], slots[:, j], slots.reshape(len(obs), -1)])
            assert_allclose(frames["common.pair"][:, p, 0], vector, atol=1e-5)
            assert_equal(frames["common.known"][:, p, 0], known)
            assert_equal(frames["common.pair_mask"][:, p], masks)
        assert 0.05 < known.mean() < 0.95 and masks[..., ATTACK:].any()
        assert (masks <= frames["action_mask"][:, [i, j]]).all()


def standing(allies, enemies):
    """Return the frame of units (type, x, y) that stand where they are put."""
    scenario = Scenario("", [unit[0] for unit in allies], [unit[0] for unit in enemies])
    env = Combat(1, scenario, Options(entities=True, common_knowledge=True))
    env.reset([0])
    env.arrays["position"][:] = [unit[1:] for unit in allies + enemies]
    return {name: array[0] for name, array in env._frame(np.array([0]), first=False).items()}


def test_an_enemy_that_only_one_member_sees_changes_nothing_and_cannot_be_attacked_together():
    allies = [(MARINE, 10, 10), (MARINE, 16, 10)]
    hidden, private, shared = (standing(allies, [(MARINE, x, 10)]) for x in (30, 20, 18))
    assert private["action_mask"][1, ATTACK] and private["common.known"].all()
    for name in COMMON_FIELDS:
        assert_equal(private[name], hidden[name])
    assert_equal(shared["common.pair_mask"][0, :, ATTACK], [False, True])  # 8 and 2 away, with a range of 5.
    marine = [1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]  # Full health, no cooldown, the first type, no last action.
    slots = [[1, dx, 0, *marine] for dx in (0, 0.6, 0.8)]
    assert_allclose(shared["common.team"], np.ravel(slots))
    assert_allclose(shared["common.pair"][0, 0], [10 / 32, 10 / 32, *np.ravel(slots[:2] + slots)])


def test_a_stalker_that_sees_a_zergling_unseen_shares_nothing_with_it():
    frame = standing([(STALKER, 10, 10), (ZERGLING, 19, 10)], [(MARINE, 15, 10)])
    assert_equal(frame["entity.visible"][:2], [[1, 1, 1], [0, 1, 1]])
    assert not any(frame[f"common.{name}"].any() for name in ("team", "pair", "known"))
    for masks in (frame["common.team_mask"], frame["common.pair_mask"][0]):
        assert_equal(masks, [np.arange(6) == STOP] * 2)


@pytest.mark.parametrize(
    ("extras", "args", "expected"),
    [
        (["common.known", "state"], {"common_knowledge": False}, COMMON_FIELDS),
        (["entity.visible", "agent_reward", "belief"], {}, ENTITY_FIELDS),
        (["common.pair"], {"entities": True}, ENTITY_FIELDS + COMMON_FIELDS),
        (["common.pair"], {"two_sided": True}, ()),
    ],
)
def test_asking_for_one_extra_switches_its_family_on(extras, args, expected):
    env = make_env("combat:5m_vs_6m", 2, args=args, extras=extras)
    shapes = {name: array.shape[1:] for name, array in env.reset([0, 1]).items() if "." in name}
    assert shapes == env.spec.extra_shapes == env.layout.extra_shapes
    assert tuple(shapes) == expected and set(expected) <= set(env.spec.extras)


def test_a_saved_layout_reads_the_extras_from_the_parallel_form_or_names_the_argument():
    batched = make_env("combat:3m", extras=["common.pair", "entity.alive"])
    layout = TeamLayout.from_dict(json.loads(json.dumps(batched.layout.to_dict())))
    single = parallel_env("combat:3m", common_knowledge=True, entities=True)
    frame, (observations, infos), deaths = batched.reset([3]), single.reset(seed=3), 0
    while single.agents:
        encoded, alive = layout.encode(observations, infos, single.agents), frame["alive"][0]
        for name in ("common.team", "common.pair", "common.known", *ENTITY_FIELDS):
            assert_array_equal(encoded[name], frame[name], strict=True)
        assert_equal(encoded["common.team_mask"][0, alive], frame["common.team_mask"][0, alive])
        assert (encoded["common.team_mask"] <= encoded["action_mask"]).all()  # The dead's no-op differs.
        deaths += not alive.all()
        actions = batched.scripted_actions()
        frame = batched.step(actions).frame
        observations, *_, infos = single.step(layout.decode(actions[0].tolist(), single.agents))
    assert deaths
    plain = parallel_env("combat:3m", entities=True)
    with pytest.raises(EnvError, match=r"no 'common.team'.*pass common_knowledge=True"):
        layout.encode(*plain.reset(seed=0), plain.agents)


def test_a_batch_too_large_for_its_pairs_and_a_two_sided_battle_are_refused():
    # 351 pairs of 30 + 14 * 57 numbers.
    make_env("combat:27m_vs_30m", 344, extras=COMMON_FIELDS)
    with pytest.raises(EnvError, match=r"290,628 numbers a copy.*at most 344 copies"):
        make_env("combat:27m_vs_30m", 345, extras=COMMON_FIELDS)
    with pytest.raises(EnvError, match="cannot be used with two_sided"):
        make_env("combat:3m", args={"common_knowledge": True, "two_sided": True})
