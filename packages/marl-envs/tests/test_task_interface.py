"""What every built-in task promises, batched and as a PettingZoo environment."""

import copy
import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from pettingzoo.test import parallel_api_test, parallel_seed_test

from marl_envs import EnvError, Outcome, episode_seed, list_tasks, make_env, parallel_env
from marl_envs.action_parts import first_actions, random_actions

BATTLES = ["combat:3m", "combat:5m_vs_6m", "combat:smacv2_5_units"]  # The other maps share their code.
# item-gathering needs MOMAland.
NATIVE = [name for name in list_tasks() if name != "item-gathering" and ":" not in name] + BATTLES
STRICT = ["dialogue", "crp", "crp-small"]  # An illegal action raises an error.

every_task = pytest.mark.parametrize("name", NATIVE)


@pytest.mark.parametrize(
    ("name", "agents", "obs", "actions", "state", "max_steps", "best"),
    [
        ("predator-prey", 8, 75, 6, 300, 200, 40),
        ("ghost", 8, 100, 6, 400, 200, 8),
        ("two-step", 2, 3, 2, 3, 3, 8),
        ("penalty", 2, 1, 3, 1, 1, 8),
        ("hard-penalty", 2, 1, 3, 1, 1, 8),
        ("cue", 2, 5, 4, 9, 5, 1),
    ],
)
def test_the_spec_and_the_frames_have_the_documented_sizes(
    name, agents, obs, actions, state, max_steps, best, play
):
    env = make_env(name, 7)
    spec = env.spec
    assert (spec.n_agents, spec.obs_shapes, spec.n_actions) == (agents, {"obs": (obs,)}, actions)
    assert (spec.state_size, spec.max_steps, spec.best_return) == (state, max_steps, best)
    frames, [outcome] = play(env, 1)
    for frame in frames:
        assert {key: array.shape for key, array in frame.items()} == {
            "obs": (7, agents, obs),
            "state": (7, state),
            "action_mask": (7, agents, actions),
            "alive": (7, agents),
            "first": (7, agents),
        }
        assert (frame["obs"].dtype, frame["action_mask"].dtype) == (np.int8, bool)
    assert frames[0]["first"].all() and not frames[1]["first"].any()
    assert (outcome.reward.shape, outcome.reward.dtype) == ((7, 1), np.float32)


@pytest.mark.parametrize(
    ("name", "agents", "obs", "actions", "max_steps"),
    [
        ("mo-penalty", 2, 1, 3, 1),
        ("dialogue", 1, 13, 8, 12),
        ("crp", 1, 150, 8, 120),
        ("crp-small", 1, 44, 4, 24),
    ],
)
def test_a_task_with_two_objectives_has_the_documented_sizes(name, agents, obs, actions, max_steps, play):
    env = make_env(name, 7)
    frames, [outcome] = play(env, 1)
    assert (env.spec.n_objectives, env.spec.max_steps, env.spec.best_return) == (2, max_steps, None)
    for frame in frames:
        assert frame["obs"].shape == (7, agents, *env.spec.obs_shapes["obs"]) == (7, agents, obs)
        assert frame["state"].shape == (7, env.spec.state_size) == (7, obs)
        assert frame["action_mask"].shape == (7, agents, env.spec.n_actions) == (7, agents, actions)
    assert (outcome.reward.shape, outcome.reward.dtype) == ((7, 2), np.float32)
    assert tuple(outcome.extras) == env.spec.extras


@pytest.mark.parametrize("name", STRICT)
def test_an_illegal_action_is_refused_before_any_copy_moves(name):
    env = make_env(name, 2)
    illegal = env.reset([0, 1])["action_mask"][1, 0].argmin()
    saved = env.state_dict()
    with pytest.raises(
        ValueError, match=rf"Copy 1 chose action {illegal}, but only \[0, 1.*Obey the action mask"
    ):
        env.step(np.array([[0], [illegal]]))
    assert_equal(env.state_dict(), saved)


@pytest.mark.parametrize("name", STRICT)
def test_a_strict_task_steps_only_while_an_episode_runs(name, wander):
    env = make_env(name, 2)
    last = wander(env, env.reset([0], np.array([0])), 200)[-1]
    assert last["done"].item() and last["action_mask"].any()
    for finished_or_new in range(2):
        with pytest.raises(RuntimeError, match=f"Copy {finished_or_new} has no episode running"):
            env.step(np.array([[0]]), np.array([finished_or_new]))


@every_task
def test_an_episode_depends_on_its_seed_alone(name, play, wander):
    fresh, used = make_env(name), make_env(name, 3)
    play(used, 1)
    frame = used.reset([11], np.array([2]))
    wander(used, used.reset([12], np.array([0])), 30)
    assert_equal(wander(used, frame, 30, copy=2), wander(fresh, fresh.reset([11]), 30))


@pytest.mark.parametrize("name", ["predator-prey", "ghost"])
def test_neighbouring_seeds_give_different_hunts(name):
    states = make_env(name, 50).reset(np.arange(50))["state"]
    assert len(np.unique(states, axis=0)) == 50


@every_task
def test_a_batch_steps_as_its_copies_would_one_by_one(name):
    together, apart = make_env(name, 3), make_env(name, 3)
    mask = together.reset([5, 6, 7])["action_mask"]
    apart.reset([5, 6, 7])
    actions = random_actions(mask | (name not in STRICT), apart.spec.action_parts, np.random.default_rng(0))
    joined = Outcome.join([apart.step(actions[[c]], np.array([c])) for c in range(3)])
    assert_equal(vars(together.step(actions)), vars(joined))


@every_task
def test_a_saved_state_is_a_snapshot_from_which_another_instance_carries_on(name, wander):
    env, other = make_env(name), make_env(name)
    frame = env.reset([3])
    if env.spec.max_steps > 1:
        frame = env.step(first_actions(np.ones_like(frame["action_mask"]), env.spec.action_parts)).frame
    saved = env.state_dict()
    expected = wander(env, frame, 250)
    other.load_state_dict(saved)
    assert_equal(wander(other, frame, 250), expected)


def test_a_state_of_another_size_is_refused():
    with pytest.raises(EnvError, match=r"saved 'grid' is \(1, 10, 10\)"):
        make_env("ghost", 2).load_state_dict(make_env("ghost").state_dict())


@every_task
def test_later_steps_leave_earlier_frames_alone(name, wander):
    env = make_env(name)
    frame = env.reset([0])
    kept = copy.deepcopy(frame)
    wander(env, env.reset([1]), 3)
    assert_equal(frame, kept)


@every_task
@pytest.mark.filterwarnings("error")
def test_the_parallel_form_passes_pettingzoo_s_own_tests(name):
    parallel_api_test(parallel_env(name), num_cycles=250)
    if name not in STRICT:  # This test ignores masks.
        parallel_seed_test(lambda: parallel_env(name), num_cycles=50)


@every_task
def test_the_parallel_form_stays_within_its_spaces(name):
    env = parallel_env(name)
    observations, _ = env.reset(seed=0)
    assert all(env.observation_space(agent).contains(observations[agent]) for agent in env.possible_agents)
    assert env.state_space.contains(env.state())


@every_task
def test_adapting_the_parallel_form_gives_the_batched_task_back(name, wander):
    native = make_env(name)
    adapted = make_env(lambda: parallel_env(name), extras=native.spec.extra_shapes)
    expected, found = (wander(env, env.reset([4]), 250) for env in (native, adapted))
    assert adapted.layout == native.layout
    # A real number is rounded on its way through other bounds.
    compare = functools.partial(assert_allclose, atol=1e-4) if native.spec.action_parts else assert_equal
    compare([step["reward"] for step in found[1:]], [step["reward"] for step in expected[1:]])
    for key in ("obs", "state", "alive", *native.spec.extra_shapes):
        compare([step[key] for step in found[:-1]], [step[key] for step in expected[:-1]])


def test_unseeded_parallel_resets_follow_from_the_last_seed():
    def starts():
        env = parallel_env("ghost")
        return [env.reset(seed=seed) and env.state().tobytes() for seed in (0, None, None)]

    assert starts() == starts()
    assert len(set(starts())) == 3


def test_episode_seeds_repeat_and_are_shared_by_no_run_copy_or_episode():
    seeds = [episode_seed(*key) for key in np.ndindex(3, 4, 20)]
    assert seeds == [episode_seed(*key) for key in np.ndindex(3, 4, 20)]
    assert np.diff(sorted(seeds)).min() > 1
    assert min(seeds) >= 0 and max(seeds) < 2**32


def test_an_episode_seed_is_the_first_word_of_numpy_s_seed_sequence():
    words = [0, 1, 12345, 2**31 + 2, 2**32 - 1, 2**32, np.int64(7)]
    for seed, *key in itertools.product([*words, 2**128 - 1, 2**128], words, words):
        assert episode_seed(seed, *key) == np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0]
    with pytest.raises(ValueError, match="negative"):
        episode_seed(0, 0, -1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: env.reset([1]), "1 seeds for 3 copies"),
        (lambda env: env.reset([1], [3]), "ascending indices below 3"),
        (lambda env: env.reset([1], [-1]), "ascending indices below 3"),
        (lambda env: env.reset([1, 2], [1, 1]), "ascending indices below 3"),
        (lambda env: env.step(np.zeros((1, 8), int)), r"must be integers \(3, 8\)"),
        (lambda env: env.step(np.zeros((3, 8))), "must be integers"),
        (lambda env: env.step(np.full((3, 8), 6)), "from 0 to 5"),
        (lambda env: env.step(np.full((3, 8), -1)), "from 0 to 5"),
    ],
)
def test_bad_seeds_copies_and_actions_never_reach_the_compiled_rules(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_env("predator-prey", 3))


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("predator-prey", {"punishmnet": 0}, "Did you mean 'punishment'"),
        ("predator-prey", {"punishment": 2}, "punishment=2"),
        ("predator-prey", {"punishment": float("nan")}, "punishment=nan"),
        ("predator-prey", {"size": 3}, "do not fit on 3x3"),
        ("ghost", {"prey": 2.5}, "prey=2.5"),
        ("ghost", {"max_steps": 0}, "max_steps=0"),
        ("cue", {"cues": 1}, "cues=1"),
        ("crp", {"lanes": 0}, "lanes=0"),
        ("crp", {"held_out": "no"}, "held_out='no' must be true or false"),
        ("crp-small", {"cars": 10**6}, "cars=1000000"),
        ("item-gathering", {"steps": 0}, "steps=0"),
        ("penalty", {"size": 3}, "no argument 'size'"),
    ],
)
def test_a_bad_task_argument_is_named(name, args, message):
    with pytest.raises(EnvError, match=message):
        make_env(name, args=args)


def test_max_steps_replaces_a_hunt_s_own_limit(play):
    _, outcomes = play(make_env("ghost", max_steps=2), 2)
    assert [outcome.truncated.item() for outcome in outcomes] == [False, True]
