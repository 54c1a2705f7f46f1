"""Frame extras that an adapted environment supplies in its infos, and NaN where it is allowed."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal, assert_equal

from marl_envs import EnvError, TeamLayout, check_env, make_env
from marl_envs.frame_extras import COMMON_FIELDS

ASKED = {"extras": COMMON_FIELDS}
# Three agents, and so the pairs ab, ac and bc.
COMMON = {
    "common.team": [1, 2],
    "common.pair": np.arange(12).reshape(3, 4).tolist(),
    "common.known": [1, 0, 1],
}
MASKED = COMMON | {
    "action_mask": [0, 1, 1],
    "common.team_mask": [[0, 1, 0]] * 3,
    "common.pair_mask": [[[0, 1, 0], [0, 1, 1]]] * 3,
}


def told(info, to="c", **entry):
    return {"infos": dict.fromkeys(to, info), **entry}


def saved(env):
    layout = TeamLayout.from_dict(json.loads(json.dumps(env.layout.to_dict())))
    assert layout == env.layout
    return layout


def test_common_knowledge_comes_from_any_present_agent_and_its_masks_leave_out_padding(zoo, play):
    does = {"a": spaces.Discrete(2), "b": spaces.Discrete(3), "c": spaces.Discrete(1)}
    later = told(COMMON | {"common.team": [0.5, 0]}, to="b")
    env = zoo(told(COMMON), later, agents="abc", does=does, copies=2, settings=ASKED)
    (first, second), _ = play(env, 1)
    assert env.spec.extras == ("agent_reward", *COMMON_FIELDS)
    assert {name: first[name].shape[1:] for name in COMMON_FIELDS} == env.spec.extra_shapes
    assert [first[name].dtype for name in COMMON_FIELDS] == [np.float32, bool, np.float32, bool, bool]
    assert_equal(second["common.team"], [[0.5, 0]] * 2)
    assert_equal(first["common.pair"][1], np.arange(12).reshape(3, 1, 4))
    assert_equal(first["common.known"][1], [[1], [0], [1]])
    a, b, c = [1, 1, 0], [1, 1, 1], [1, 0, 0]
    assert_equal(first["common.team_mask"][1], [a, b, c])
    assert_equal(first["common.pair_mask"][1], [[a, b], [a, c], [b, c]])
    encoded = saved(env).encode(*env.raw[0].reset(), "abc")
    assert_equal({n: encoded[n] for n in COMMON_FIELDS}, {n: first[n][:1] for n in COMMON_FIELDS})


def test_each_member_may_hold_its_own_copy_under_one_flag(zoo):
    pair = np.arange(24).reshape(3, 2, 4)
    frame = zoo(told(COMMON | {"common.pair": pair}), agents="abc", settings=ASKED).reset([0])
    assert_equal(frame["common.pair"][0], pair)
    assert_equal(frame["common.known"][0], [[1, 1], [0, 0], [1, 1]])


def test_an_absent_agent_has_only_its_no_op_and_shares_nothing(zoo, play):
    env = zoo(told(MASKED), told(MASKED, agents="bc"), agents="abc", settings=ASKED)
    frame = play(env, 1, [1, 1, 1])[0][1]
    assert_equal(frame["common.team_mask"][0], [[1, 0, 0], [0, 1, 0], [0, 1, 0]])
    assert_equal(frame["common.pair_mask"][0, :, 0], [[1, 0, 0], [1, 0, 0], [0, 1, 0]])
    assert_equal(frame["common.known"][0, :, 0], [0, 0, 1])


@pytest.mark.parametrize("team", [None, 2])
def test_gymnasium_supplies_any_name_and_it_is_copied_on_receipt(gym, play, team):
    belief = np.array([[0.25, 0.75]], np.float32)
    env = gym({"info": {"belief": belief, "level": 3}}, team=team, settings={"extras": ["belief", "level"]})
    frames, _ = play(env, 1)
    belief[:] = 0
    assert env.spec.extra_shapes == {"belief": (1, 2), "level": ()}
    assert_equal([frame["belief"] for frame in frames], [[[[0.25, 0.75]]]] * 2)
    assert_equal(frames[1]["level"], [3])


def test_only_what_is_both_asked_for_and_supplied_is_read(zoo):
    info = {"belief": "not numbers", "state": [7], "agent_reward": [7], "obs": [7]}
    wanted = ["state", "agent_reward", "obs", "entity.features", *COMMON_FIELDS]
    env = zoo(told(info, to="a"), settings={"extras": wanted})
    assert (env.spec.extras, env.spec.extra_shapes) == (("agent_reward",), {})
    assert set(env.layout.to_dict()) == {"form", "agents", "parts", "actions"}
    assert make_env("cue", extras=wanted).spec.extras == ()
    with pytest.raises(EnvError, match="must be a collection of names"):
        make_env("cue", extras="belief")


def test_entities_need_only_their_features(zoo, play):
    info = {"entity.features": np.ones((4, 5))}
    env = zoo(told(info, to="a"), told(info, to="a", agents="a"), settings={"extras": ["entity.visible"]})
    (first, second), _ = play(env, 1)
    assert_equal([first[f"entity.{n}"][0] for n in ("ally", "enemy")], [[1, 1, 0, 0], [0, 0, 1, 1]])
    assert first["entity.alive"].all() and first["entity.visible"].all()
    assert_array_equal(first["entity.in_range"], np.zeros((1, 4, 4), bool), strict=True)
    assert_array_equal(first["entity.position"], np.zeros((1, 4, 2), np.float32), strict=True)
    assert_equal(second["entity.visible"][0], np.outer([1, 0, 1, 1], [1, 0, 1, 1]))  # Agent b has left.


def test_entity_defaults_follow_what_is_given_and_that_may_not_vanish(zoo):
    info = {"entity.features": np.ones((4, 5)), "entity.ally": [1, 1, 1, 0], "entity.alive": [1, 1, 1, 0]}
    script = [told(info, to="a")] * 2 + [told(info | {"entity.alive": None}, to="a")]
    env = zoo(*script, settings={"extras": ["entity.features"]})
    frame = env.reset([0])
    assert_equal([frame["entity.enemy"][0], frame["entity.visible"][0, 0]], [[0, 0, 0, 1], [1, 1, 1, 0]])
    env.step(np.zeros((1, 2), int))
    with pytest.raises(EnvError, match=r"step\(\) number 2.*no 'entity.alive'"):
        env.step(np.zeros((1, 2), int))


def test_a_terminated_last_frame_needs_no_extras_but_a_truncated_one_does(zoo, play):
    env = zoo(told(MASKED), {"agents": ""}, agents="abc", settings=ASKED)
    frame = play(env, 1, [1, 1, 1])[0][1]
    assert not any(frame[f"common.{name}"].any() for name in ("team", "pair", "known"))
    assert_equal(frame["common.pair_mask"][0], [[[1, 0, 0]] * 2] * 3)
    with pytest.raises(EnvError, match=r"no 'common.team'. Put an array of shape \(2,\)"):
        zoo(told(MASKED), {}, agents="abc", settings=ASKED | {"max_steps": 1})


def test_a_last_frame_s_masks_are_fitted_to_an_action_mask_that_allows_nothing(zoo, play):
    env = zoo(
        told(MASKED), told(MASKED | {"action_mask": [0, 0, 0]}, agents=""), agents="abc", settings=ASKED
    )
    assert_equal(play(env, 1, [1, 1, 1])[0][1]["common.team_mask"][0], [[0, 1, 0], [0, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"common.team": [1, 2, 3]}, r"\['common.team'\] has shape \(3,\), but must have shape \(2,\)"),
        ({"common.team": [1, np.nan]}, r"\['common.team'\] holds nan at index 1"),
        ({"common.team": [1e39, 0]}, "must be finite"),
        ({"common.team": "12"}, "is a str, but must be an array of numbers"),
        ({"common.pair": [[1], [2, 3], [4]]}, "rows of unequal length"),
        ({"common.pair": None}, r"no 'common.pair'.*any present agent's"),
        ({"common.known": [1, 2, 0]}, "holds 2, but must hold 0 or 1"),
        ({"common.team_mask": [[1, 1, 0]] * 3}, r"\[2\] allows action 0, which is not legal for agent 'c'"),
        ({"common.pair_mask": [[[0, 1, 0], [1, 1, 0]]] * 3}, r"\[1, 1\] allows action 0.*agent 'c'"),
        ({"common.pair_mask": [[[0, 1, 0], [0, 0, 0]]] * 3}, r"\[0, 1\] allows agent 'b' no action"),
    ],
)
def test_a_bad_extra_at_a_step_is_named(zoo, change, message):
    with pytest.raises(EnvError, match=rf"In step\(\) number 1 .*{message}"):
        zoo(told(MASKED), told(MASKED | change), agents="abc", settings=ASKED)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (COMMON | {"action_mask": [1, 1, 0]}, "gives action masks, so its info needs 'common.team_mask'"),
        (COMMON | {"common.team": [[1]]}, "must be a vector"),
        (COMMON | {"common.team": []}, "must hold 1 to 4,000,000 numbers"),
        (COMMON | {"common.pair": np.ones((3, 3, 4))}, r"must be \[pairs, features\]"),
        (COMMON | {"common.pair": np.ones((2, 4))}, r"must have shape \(3, 1, 4\)"),
        ({"entity.features": np.ones((2, 4))}, "a row for each of the 3 agents"),
        ({"entity.features": np.ones((4, 4)), "entity.visible": np.ones((3, 4))}, r"shape \(4, 4\)"),
        ({"entity.alive": [1, 1, 1]}, "no 'entity.features'"),
    ],
)
def test_a_bad_extra_at_the_first_reset_is_named(zoo, info, message):
    with pytest.raises(EnvError, match=rf"In reset\(\) .*{message}"):
        zoo(told(info), agents="abc", settings={"extras": [*COMMON_FIELDS, "entity.features"]})


def holed(zoo, obs=0, state=0, belief=0, reward=0, **settings):
    observations = {"a": np.array([obs, 1]), "b": np.full(2, 2)}
    entry = told({"belief": [belief]}, to="a", obs=observations, rewards={"a": reward})
    return zoo(entry, state=lambda: np.array([state]), settings={"extras": ["belief"], **settings})


def test_allowed_nan_reaches_the_frames_the_saved_layout_and_the_check(zoo):
    env = holed(zoo, np.nan, np.nan, np.nan, allow_nan=True, max_steps=2)
    frame, encoded = env.reset([0]), saved(env).encode(*env.raw[0].reset(), "ab")
    assert_equal([frame["state"], frame["belief"], encoded["belief"]], [[[np.nan]]] * 3)
    assert_equal([frame["obs"][0, 0], encoded["obs"][0, 0]], [[np.nan, 1]] * 2)
    report = check_env(env, episodes=1)
    assert report.repeats_from_seed and report.obs_range == (1, 2)


@pytest.mark.parametrize("place", ["obs", "state", "belief", "reward"])
def test_nan_is_refused_by_default_and_in_rewards_and_infinity_always(zoo, place):
    with pytest.raises(EnvError, match="holds nan"):
        holed(zoo, **{place: np.nan}, allow_nan=place == "reward")
    with pytest.raises(EnvError, match="holds -inf"):
        holed(zoo, **{place: -np.inf}, allow_nan=True)
