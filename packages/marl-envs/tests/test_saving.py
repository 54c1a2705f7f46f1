"""Restoring an adapted environment by replay, and using its layout without it."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from marl_envs import InexactRestore, TeamLayout


def drifts(env):
    """Show the seed and the sum of all actions so far, so that a wrong replay is visible."""
    total = sum(sum(actions.values()) for actions in env.received)
    return {"obs": dict.fromkeys("ab", (env.seed, total)), "agents": "ab" if env.time < 2 else "b"}


def test_replay_puts_every_copy_back_mid_episode(zoo, wander):
    env, other = zoo(drifts, copies=3), zoo(drifts, copies=3)
    wander(env, env.reset([9], np.array([0])), 6)  # An earlier episode must leave no trace.
    frames = [wander(env, env.reset([c], np.array([c])), 2 * c, copy=c)[-1] for c in range(3)]
    saved = env.state_dict()
    other.load_state_dict(json.loads(json.dumps(saved, default=np.ndarray.tolist), object_hook=as_arrays))
    for c, frame in enumerate(frames):
        assert_equal(wander(other, frame, 5, copy=c), wander(env, frame, 5, copy=c))


def as_arrays(saved):
    return {key: np.array(value) if key == "actions" else value for key, value in saved.items()}


def test_copies_that_never_started_or_have_finished_are_restored_too(zoo):
    env, other = (zoo({}, {"agents": ""}, copies=2) for _ in range(2))
    env.reset([5], np.array([0]))
    env.step(np.array([[1, 2]]), np.array([0]))
    other.load_state_dict(env.state_dict())
    assert_equal(other.state_dict(), env.state_dict())
    assert other.raw[0].received == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    "difference",
    [
        [{"obs": {"a": [9, 9], "b": [9, 9]}}],
        [{"agents": ""}],
        [{"infos": {"a": {"action_mask": [1, 0, 0]}}}, {}],
    ],
    ids=["another observation", "an early end", "an action now illegal"],
)
def test_a_replay_that_leads_elsewhere_is_reported_and_a_reset_recovers(zoo, play, difference):
    env, other = zoo(), zoo({}, *difference)
    play(env, 3, [1, 1])
    with pytest.raises(InexactRestore, match="copy 0 did not repeat its episode from seed 0"):
        other.load_state_dict(env.state_dict())
    assert other.reset([1])["alive"].all()


def test_a_layout_survives_json_and_then_encodes_and_decodes_as_the_environment_does(zoo):
    image = np.arange(7 * 8 * 3, dtype=np.uint8).reshape(7, 8, 3)
    observations = {0: {"view": image, "more": (-1, [0.5])}, 1: 2}
    infos = {1: {"action_mask": [0, 1]}}
    more = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, (1,))])
    env = zoo(
        {"obs": observations, "infos": infos},
        agents=np.arange(2),
        sees={
            0: spaces.Dict(view=spaces.Box(0, 255, image.shape, np.uint8), more=more),
            1: spaces.Discrete(3),
        },
        does={0: spaces.MultiDiscrete([2, 3], start=[1, -1]), 1: spaces.Discrete(2, start=-1)},
    )
    layout = TeamLayout.from_dict(json.loads(json.dumps(env.layout.to_dict())))
    assert layout == env.layout
    encoded, frame = layout.encode(observations, infos, [0, 1]), env.reset([0])
    assert encoded["obs"].tolist() == [[[1, 0, 0, 0.5], [0, 0, 1, 0]]]
    assert_equal(encoded, {key: frame[key] for key in ("obs", "obs.view", "action_mask", "alive")})
    assert_equal(layout.decode([5, 1], [0, 1]), {0: [2, 1], 1: 0})


def test_a_loaded_layout_knows_agents_whose_names_are_not_strings(zoo):
    agents = [("red", 0), ("red", 1)]
    layout = TeamLayout.from_dict(json.loads(json.dumps(zoo(agents=agents).layout.to_dict())))
    assert layout.decode([1, 2], agents[1:]) == {("red", 1): 2}


@pytest.mark.parametrize(("team", "raw", "decoded"), [(None, [1, 2], 2), (2, ([1, 2], [3, 4]), (2, 2))])
def test_a_loaded_layout_speaks_gymnasium_s_forms(gym, team, raw, decoded):
    layout = TeamLayout.from_dict(gym(team=team).layout.to_dict())
    frame = layout.encode(*layout.by_agent(raw, {}), layout.agents)
    assert frame["obs"].ravel().tolist() == np.ravel(raw).tolist()
    assert layout.decode([2] * len(layout.agents), layout.agents) == decoded
