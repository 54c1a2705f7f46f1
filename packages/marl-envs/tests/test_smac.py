"""The SMAC adapter, against a double of the native interface with its known quirks. No game is run."""

import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import EnvCrash, EnvError, InexactRestore, check_env, make_env

STOP = 4


def unit(x, y, kind):
    place = SimpleNamespace(x=x, y=y)
    return SimpleNamespace(
        pos=place,
        unit_type=kind,
        health=40,
        health_max=80,
        shield=10,
        shield_max=20,
        weapon_cooldown=5,
        energy=15,
    )


class Game:
    """Two allies and three enemies that stand still. Only ally 0 is in range, and only of enemy 0."""

    map_x, map_y, unit_type_bits = 32, 16, 2

    def __init__(self, map_name, continuing_episode=False, seed=None, difficulty="7"):
        {"3m": 0, "10gen_terran": 0}[map_name]
        self.continuing, self.seed, self.difficulty = continuing_episode, seed, difficulty
        self.processes = self.finished = 0
        self.reply, self.victims = None, []

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 9, "obs_shape": 4, "state_shape": 7, "episode_limit": 3}

    def reset(self):
        distributions = getattr(self, "env_key_to_distribution_map", {}).values()
        self.drawn = [number for distribution in distributions for number in distribution.generate()]
        self.processes += self.finished == 0
        self.time = 0
        self.agents = {0: unit(8, 4, 0), 1: unit(0.5, 4, 1)}
        self.enemies = {0: unit(14, 4, 1), 1: unit(16.5, 4, 0), 2: unit(30, 4, 0)}

    def step(self, actions):
        assert all(legal[action] for legal, action in zip(self.get_avail_actions(), actions, strict=True))
        self.received, self.time = actions, self.time + 1
        for victim in self.victims:
            victim.health = 0
        timed_out = self.time >= 3
        info = {"battle_won": False} | ({"episode_limit": True} if timed_out and self.continuing else {})
        reply = self.reply or (0.5, timed_out, info)
        self.finished += bool(reply[1] and reply[2])
        return reply

    def get_obs(self):
        return [np.full(4, self.time + agent / 2) for agent in range(2)]

    def get_state(self):
        return np.full(7, self.time)

    def get_avail_actions(self):
        living = [[0, 1, 1, 1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 0, 0, 0, 0]]  # Ally 1 cannot go west.
        return [living[i] if self.agents[i].health else [1] + [0] * 8 for i in range(2)]

    def get_unit_type_id(self, unit, ally):
        assert self.unit_type_bits
        return unit.unit_type

    def unit_max_cooldown(self, unit):
        return 20

    def unit_sight_range(self, agent):
        return (9, 7)[agent]

    def unit_shoot_range(self, agent):
        return 6

    def close(self):
        self.processes = max(0, self.processes - 1)


class Distribution:
    """As in SMACv2, it has an unseeded generator, may hold others, and shuffles with Python's global one."""

    def __init__(self, inner=None):
        self.rng, self.inner = np.random.default_rng(), inner

    def generate(self):
        return [self.rng.random(), random.random(), *(self.inner.generate() if self.inner else ())]


@pytest.fixture
def games(monkeypatch):
    """Install the double as both packages, and return every game that gets built."""
    built = []

    def first(**args):
        built.append(Game(**args))
        return built[-1]

    def second(capability_config, use_unit_ranges, min_attack_range, obs_own_pos, **args):
        game = first(**args)
        game.config, game.standard = capability_config, (use_unit_ranges, min_attack_range, obs_own_pos)
        game.env_key_to_distribution_map = {
            "team_gen": Distribution(),
            "starts": Distribution(Distribution()),
        }
        return game

    monkeypatch.setitem(sys.modules, "smac.env", SimpleNamespace(StarCraft2Env=first))
    wrapper = SimpleNamespace(StarCraftCapabilityEnvWrapper=second)
    monkeypatch.setitem(sys.modules, "smacv2.env.starcraft2.wrapper", wrapper)
    return built


def started(name="smac:3m", **options):
    env = make_env(name, **options)
    return env, env.reset([7])


def stop(env):
    return env.step(np.full((1, 2), STOP))


def test_sizes_come_from_the_game_and_it_starts_only_at_a_reset(games):
    env = make_env("smac:3m", 3, args={"difficulty": "A"})
    assert (env.spec.n_agents, env.spec.n_actions, env.spec.max_steps, env.spec.extras) == (2, 8, 3, ("won",))
    assert not any(game.processes for game in games)
    frame = env.reset([5, 6], np.array([0, 2]))
    assert (frame["obs"].shape, frame["state"].shape) == ((2, 2, 4), (2, 7))
    assert [(game.seed, game.difficulty) for game in games if game.processes] == [(5, "A"), (6, "A")]
    env.close()
    assert not any(game.processes for game in games)


@pytest.mark.parametrize(("ours", "native"), [(0, 2), (1, 4), (2, 3), (3, 5), (4, 1), (5, 6)])
def test_actions_are_numbered_as_in_the_simulator(games, ours, native):
    env, frame = started()
    assert_equal(frame["action_mask"][0], [[1, 1, 1, 1, 1, 1, 0, 0], [1, 1, 1, 0, 1, 0, 0, 0]])
    outcome = env.step(np.array([[ours, STOP]]))
    assert games[-1].received == [native, 1]
    assert_equal(outcome.frame["obs"][0, :, 0], [1, 1.5])
    assert outcome.reward.item() == 0.5 and frame["first"].all() and not outcome.frame["first"].any()


def test_the_dead_may_only_stop_and_the_game_gets_its_no_op(games):
    env, _ = started()
    games[-1].victims = [games[-1].agents[1]]
    frame = stop(env).frame
    assert_equal(frame["alive"], [[True, False]])
    assert_equal(np.flatnonzero(frame["action_mask"][0, 1]), [STOP])
    env.step(np.array([[0, 7]]))
    assert games[-1].received == [2, 0]


def test_an_illegal_action_is_refused_before_any_game_moves(games):
    env = make_env("smac:3m", 2)
    env.reset([0, 1])
    with pytest.raises(ValueError, match="In copy 1, ally 1 chose action 3"):
        env.step(np.array([[0, 0], [0, 3]]))
    assert [game.time for game in games[-2:]] == [0, 0]


@pytest.mark.parametrize(("max_steps", "length"), [(None, 3), (2, 2), (50, 3)])
def test_a_time_limit_truncates(games, max_steps, length):
    env, _ = started(max_steps=max_steps)
    outcomes = [stop(env) for _ in range(length)]
    assert [outcome.truncated.item() for outcome in outcomes] == [False] * (length - 1) + [True]
    assert env.spec.max_steps == length and not outcomes[-1].terminated.item()
    with pytest.raises(RuntimeError, match="no episode running"):
        stop(env)


@pytest.mark.parametrize(
    ("info", "terminated", "won", "time"),
    [({"battle_won": True}, True, True, 1), ({"battle_won": False}, True, False, 1), ({}, False, False, 0)],
    ids=["win", "defeat", "lost connection"],
)
def test_the_ends_of_a_battle_are_told_apart(games, info, terminated, won, time):
    env, _ = started()
    games[-1].reply = (0, True, info)
    outcome = stop(env)
    assert (outcome.terminated.item(), outcome.truncated.item()) == (terminated, not terminated)
    assert (outcome.extras["won"].item(), outcome.frame["state"][0, 0]) == (won, time)
    assert not outcome.frame["first"].any()


def test_early_resets_abandon_no_process_and_later_ones_start_none(games):
    env, _ = started()
    env.reset([8])
    assert sum(game.processes for game in games) == 1
    while not stop(env).done.item():
        pass
    count = len(games)
    env.reset([9])
    assert (len(games), sum(game.processes for game in games)) == (count, 1)


def test_a_running_battle_cannot_be_restored(games):
    env, _ = started()
    with pytest.raises(InexactRestore, match="middle of a battle"):
        make_env("smac:3m").load_state_dict(env.state_dict())


def test_the_entity_view_is_built_from_positions(games):
    env, _ = started(args={"entities": True})
    games[-1].victims = [games[-1].enemies[2]]
    frame = {name: array[0] for name, array in env.step(np.array([[5, 1]])).frame.items()}
    assert set(env.spec.extras) - set(frame) == {"won"}
    # Health and shield are (40 + 10) / (80 + 20), and the cooldown is 5 / 20. An enemy's is not known.
    expected = [
        [0.5, 8 / 32, 4 / 16, 0.25, 1, 0, 0, 0, 0, 0, 0, 0, 1],
        [0.5, 0.5 / 32, 4 / 16, 0.25, 0, 1, 0, 0, 0, 0, 1, 0, 0],
        [0.5, 14 / 32, 4 / 16, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0],
    ]
    assert_allclose(frame["entity.features"][:3], expected)
    assert not frame["entity.features"][4].any() and not frame["entity.position"][4].any()
    # The allies are 7.5 apart, with sights of 9 and 7. Enemy 0 is exactly at ally 0's range.
    assert_equal(frame["entity.visible"][:2], [[1, 1, 1, 1, 0], [0, 1, 0, 0, 0]])
    assert_equal(frame["entity.visible"].diagonal(), frame["entity.alive"])
    assert_equal(frame["entity.in_range"][:2, 2:], frame["action_mask"][:, 5:])
    games[-1].unit_type_bits = 0
    assert_equal(stop(env).frame["entity.features"][0, :, 4], [1, 1, 1, 1, 0])


def test_a_medivac_shows_its_energy_where_others_show_their_cooldown(games):
    env, _ = started(args={"entities": True})
    games[-1].medivac_id = 1
    assert_allclose(stop(env).frame["entity.features"][0, :2, 3], [5 / 20, 15 / 20])


def test_a_10gen_map_gets_the_standard_setting_of_smacv2(games):
    started("smac:10gen_terran", args={"n_units": 10, "n_enemies": 11})
    config = games[-1].config
    assert (config["n_units"], config["n_enemies"], games[-1].standard) == (10, 11, (True, 2, True))
    teams = config["team_gen"]
    assert dict(zip(teams["unit_types"], teams["weights"], strict=True))["medivac"] == 0.1
    started("smac:10gen_terran", args={"capability_config": {"n_units": 3}})
    assert games[-1].config == {"n_units": 3}


def test_the_teams_and_starts_of_smacv2_follow_from_each_episodes_seed(games):
    env, outside, drawn = make_env("smac:10gen_terran"), random.getstate(), []
    for seed in (7, 8, 7):
        env.reset([seed])
        drawn.append(games[-1].drawn)
        while not stop(env).done.item():
            pass
    assert drawn[0] == drawn[2] and len({*drawn[0], *drawn[1]}) == 2 * 6
    assert random.getstate() == outside


def test_check_env_plays_it(games):
    report = check_env(make_env("smac:3m"), episodes=2)
    assert (report.length_mean, report.return_mean, report.terminated) == (3, [1.5], 0)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("smac:4m", {}, "no map '4m'"),
        ("smac:10gen_elves", {}, "no standard teams"),
        ("smac:3m", {"dificulty": "7"}, "no argument 'dificulty'"),
        ("smac:3m", {"continuing_episode": False}, "needs continuing_episode=True"),
        ("smac:3m", {"seed": 1}, "Leave the argument seed out"),
        ("smac:3m", {"entities": "yes"}, "must be true or false"),
        ("smac:10gen_terran", {"n_enemies": 4}, "n_enemies=4"),
    ],
)
def test_a_wrong_map_or_argument_is_explained(games, name, args, message):
    with pytest.raises(EnvError, match=message):
        make_env(name, args=args)


def test_a_fault_in_the_game_names_the_copy(games):
    env, _ = started(first_copy=4)
    games[-1].get_state = lambda: 1 / 0
    with pytest.raises(EnvCrash, match=r"(?s)Step 1 of environment copy 4.*ZeroDivisionError"):
        stop(env)


@pytest.mark.parametrize(
    ("name", "module"), [("smac:3m", "smac.env"), ("smac:10gen_zerg", "smacv2.env.starcraft2.wrapper")]
)
def test_without_the_package_the_error_says_what_to_install(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EnvError, match=f"StarCraft II.*oxwhirl/{module.partition('.')[0]} "):
        make_env(name)


@pytest.mark.parametrize(
    ("error", "reported"),
    [
        (FileNotFoundError(2, "No such file or directory", "StarCraftII/Versions"), EnvError),
        (type("SC2LaunchError", (Exception,), {})("No SC2 Versions found"), EnvError),
        (ValueError("Map SMAC_Maps/3m.SC2Map not found in StarCraftII/Maps."), EnvError),
        (FileNotFoundError(2, "No such file or directory", "replays"), EnvCrash),
    ],
)
def test_a_missing_game_or_map_is_told_from_other_faults(games, monkeypatch, error, reported):
    def reset(self):
        raise error

    monkeypatch.setattr(Game, "reset", reset)
    with pytest.raises(reported, match="set SC2PATH" if reported is EnvError else "replays"):
        started()


def test_a_protobuf_that_is_too_new_is_explained(tmp_path, monkeypatch):
    (tmp_path / "smac.py").write_text("raise TypeError('Descriptors cannot be created directly.')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EnvError, match="PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python"):
        make_env("smac:3m")


def test_common_knowledge_follows_from_the_entity_view_and_leaves_healing_out(games):
    env, frame = started(extras=["common.pair", "entity.alive"])
    assert {name: frame[name].shape[1:] for name in env.spec.extras[1:]} == env.spec.extra_shapes
    assert not frame["common.known"].any()  # The allies are 7.5 apart, and ally 1 sees only 7.
    games[-1].agents[1].pos.x = 9
    frame = stop(env).frame
    assert_equal(frame["common.team"][0, ::14], [1, 1, 1, 0, 0])  # Only ally 0 sees enemy 1.
    assert_equal(frame["common.pair_mask"][0], frame["action_mask"])
    games[-1].medivac_id = 0
    assert_equal(stop(env).frame["common.pair_mask"][0, 0, 0], [1, 1, 1, 1, 1, 0, 0, 0])
