"""Published environments, through the adapters and beside their own interfaces."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import InexactRestore, check_env, make_env

SPREAD = "pettingzoo:mpe2.simple_spread_v4"
SPEAKER = "pettingzoo:mpe2.simple_speaker_listener_v4"
FORAGING = "gym:lbforaging:Foraging-8x8-2p-2f-v3"
WAREHOUSE = "gym:rware:rware-tiny-2ag-v2"
CART = "gym:CartPole-v1"
TREASURE = "mo:deep-sea-treasure-v0"

# These come from the libraries' own spaces and imports.
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered", "ignore:The old environment creation")


def make(name, copies=1, **settings):
    for module in ("mpe2", "lbforaging", "rware"):
        if module in name:
            pytest.importorskip(module)
    if name.startswith("mo:"):
        pytest.importorskip("mo_gymnasium")
    return make_env(name, copies, **settings)


@pytest.mark.parametrize(
    ("name", "actions", "obs", "state", "has_state", "objectives"),
    [
        (SPREAD, [5, 5, 5], 18, 54, True, 1),
        (SPEAKER, [3, 5], 11, 14, True, 1),
        (FORAGING, [6, 6], 12, 24, False, 1),
        (WAREHOUSE, [5, 5], 71, 142, False, 1),
        (CART, [2], 4, 4, False, 1),
        (TREASURE, [4], 2, 2, False, 2),
    ],
)
def test_sizes_are_read_from_the_environment(name, actions, obs, state, has_state, objectives, play):
    with make(name, 2) as env:
        _, [outcome] = play(env, 1)
    assert outcome.frame["action_mask"].sum(-1).tolist() == [actions] * 2
    assert outcome.frame["obs"].shape == (2, len(actions), obs)
    assert outcome.frame["state"].shape == (2, state)
    assert outcome.reward.shape == (2, objectives)
    assert env.spec.has_state == has_state


@pytest.mark.parametrize("name", [SPREAD, SPEAKER, WAREHOUSE, CART, TREASURE])
def test_the_seed_alone_determines_an_episode_so_replay_restores_it(name, wander):
    with make(name) as env, make(name) as other:
        wander(other, other.reset([1]), 10)
        frame = env.reset([7])
        frame = env.step(np.zeros((1, env.spec.n_agents), int)).frame
        other.load_state_dict(env.state_dict())
        assert_equal(wander(other, frame, 60), wander(env, frame, 60))


def test_simple_spread_matches_its_own_loop_and_ends_by_truncation(play):
    with make(SPREAD, args={"N": 2, "max_cycles": 4}) as env:
        frames, outcomes = play(env, 4, [1, 3])
    own = pytest.importorskip("mpe2.simple_spread_v4").parallel_env(N=2, max_cycles=4)
    own.reset(seed=0)
    for outcome in outcomes:
        observations, rewards, *_ = own.step({"agent_0": 1, "agent_1": 3})
        assert_equal(outcome.frame["obs"][0], np.stack(list(observations.values())))
        assert_equal(outcome.frame["state"][0], own.state())
        assert_allclose(outcome.reward, np.mean(list(rewards.values())), rtol=1e-6)
    assert outcomes[-1].truncated.item() and frames[-1]["alive"].all()


def test_a_multi_objective_task_matches_its_own_loop(play):
    with make(TREASURE) as env:
        _, [outcome] = play(env, 1, [1])
    own = gymnasium.make("deep-sea-treasure-v0", disable_env_checker=True)
    own.reset(seed=0)
    _, reward, terminated, _, _ = own.step(1)
    assert_equal(outcome.reward[0], reward)
    assert outcome.terminated.item() == terminated


def test_foraging_reports_its_time_limit_as_a_termination(play):
    with make(FORAGING) as env:
        _, outcomes = play(env, 50)
    assert [outcome.terminated.item() for outcome in outcomes] == [False] * 49 + [True]


def test_foraging_spawns_around_its_last_positions_and_both_checks_notice():
    with make("gym:lbforaging:Foraging-15x15-2p-2f-v3") as env:
        assert not check_env(env, episodes=1).repeats_from_seed
        env.reset([3])
        with pytest.raises(InexactRestore):
            env.load_state_dict(env.state_dict())


@pytest.mark.parametrize(("name", "competitive"), [(SPREAD, False), ("pettingzoo:mpe2.simple_push_v3", True)])
def test_check_env_tells_a_cooperative_particle_task_from_a_competitive_one(name, competitive):
    with make(name) as env:
        warnings = check_env(env, episodes=2).warnings
    assert ["competitive" in warning for warning in warnings] == [True] * competitive


@pytest.mark.parametrize(
    ("name", "args", "reals"),
    [(SPREAD, {"continuous_actions": True}, (5, 5, 5)), ("gym:Pendulum-v1", {}, (1,))],
)
def test_continuous_tasks_pass_the_check(name, args, reals):
    with make(name, args=args) as env:
        report = check_env(env, episodes=1)
    assert (report.spec.action_kind, report.spec.action_parts.reals) == ("continuous", reals)
    assert report.repeats_from_seed and report.legal_share == 1


def test_a_game_that_keeps_data_under_the_name_state_has_no_state():
    pytest.importorskip("pygame")
    with make("pettingzoo:pettingzoo.classic.rps_v2") as env:
        assert not env.spec.has_state


def test_tic_tac_toe_is_played_in_turns():
    pytest.importorskip("pygame")
    with make("pettingzoo:pettingzoo.classic.tictactoe_v3") as env:
        assert env.spec.turn_based and env.reset([0] * env.num_envs)["acting"][0].tolist() == [True, False]
