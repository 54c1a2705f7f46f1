"""Gymnasium's vector environments, in every autoreset mode, from their frames to a resumed run."""

import functools
import logging
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, vector
from numpy.testing import assert_equal

from marl_envs import EnvError, make_env
from marl_runner import Callback, evaluate, load_policy, resume, train, watch
from toys import At, short_run, weights

if not hasattr(vector, "AutoresetMode"):
    pytest.skip("Gymnasium has had modes since 1.1.", allow_module_level=True)

MODES = [mode.value for mode in vector.AutoresetMode]


class Clock(gymnasium.Env):
    """Shows its time, its length of 1 to 4 steps, and a target. An odd length is a truncation."""

    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Box(0, 4, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([0, self.np_random.integers(1, 5), self.np_random.uniform(1, 3)])
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        time, length, target = self.seen = self.seen + np.float32([1, 0, 0])
        is_over, is_odd = time == length, length % 2 == 1
        return (
            self.seen,
            -((action[0] - target) ** 2),
            is_over and not is_odd,
            is_over and is_odd,
            {"time": time},
        )

    def render(self):
        return np.full((8, 8, 3), 50 * self.seen[0], np.uint8)


class Native(vector.VectorEnv):
    """A simulator of its own, of which nothing is known but the mode that it declares."""

    def __init__(self, inner):
        self.inner, self.num_envs, self.metadata = inner, inner.num_envs, dict(inner.metadata)
        self.single_observation_space, self.single_action_space = Clock.observation_space, Clock.action_space

    def reset(self, *, seed=None, options=None):
        assert isinstance(seed, int) and (options is None or self.inner.autoreset_mode.value == "Disabled")
        return self.inner.reset(seed=seed, options=options)

    def step(self, actions):
        return self.inner.step(actions)


def clocks(num_envs, mode="NextStep", native=False, **args):
    env = vector.SyncVectorEnv([functools.partial(Clock, **args)] * num_envs, autoreset_mode=mode)
    return Native(env) if native else env


class Record(Callback):
    def __init__(self):
        self.steps, self.episodes = [], []

    def on_step(self, trainer, step):
        self.steps.append(step)

    def on_episode_end(self, trainer, episode):
        self.episodes.append(episode)


SMALL = {"algo.critic_hidden": [8], "fit": False}
ROLLOUTS = {"collect.envs": 4, "eval.episodes": 3, "fit": False}


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("algo", "more"), [("ippo", {}), ("ippo", {"rollout.length": "none"}), ("maddpg", {})]
)
def test_every_stored_step_is_a_real_one_and_ends_on_its_true_last_frame(mode, native, algo, more, tmp_path):
    settings = ROLLOUTS | more | {"env.args": {"mode": mode, "native": native}}
    train(algo=algo, env=clocks, steps=150, settings=settings, out=tmp_path, callbacks=[record := Record()])
    before, after = (
        np.concatenate([frame["obs"][:, 0] for frame in frames])
        for frames in zip(*((step.frame, step.outcome.frame) for step in record.steps), strict=True)
    )
    first, terminated, truncated = map(
        np.concatenate,
        zip(
            *((s.frame["first"][:, 0], s.outcome.terminated, s.outcome.truncated) for s in record.steps),
            strict=True,
        ),
    )
    assert_equal(after, before + np.float32([1, 0, 0]))
    assert_equal(first, before[:, 0] == 0)
    assert_equal(
        [terminated, truncated], [(after[:, 0] == after[:, 1]) & (after[:, 1] % 2 == n) for n in (0, 1)]
    )
    assert len(record.episodes) > 20 and all(each.length == each.info["time"] for each in record.episodes)


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_own_class_gives_the_run_of_single_copies_and_resumes_it_exactly(mode, tmp_path, caplog):
    batched = functools.partial(clocks, mode=mode)
    single = short_run(tmp_path / "single", SMALL, algo="matd3", env=Clock)
    with pytest.raises(KeyboardInterrupt):
        stop = At(108, lambda trainer: signal.raise_signal(signal.SIGINT))
        short_run(tmp_path / "run", SMALL, algo="matd3", env=batched, callbacks=[stop])
    run = resume(tmp_path / "run", env=batched, progress=False)
    assert weights(run) == weights(single) and "inexactly" not in caplog.text
    assert evaluate(run, env=batched, episodes=9) == evaluate(single, env=Clock, episodes=9)
    assert Clock.action_space.contains(load_policy(run).act(Clock().reset()[0]))
    assert watch(run, env=batched)["frames"] > 1


def test_a_simulator_that_cannot_be_restored_says_so_at_the_start_and_on_resuming(tmp_path, caplog):
    env = functools.partial(clocks, native=True)
    with caplog.at_level(logging.INFO, "marl"):
        short_run(tmp_path, SMALL, algo="maddpg", env=env)
    assert "cannot be restored" in caplog.text and "inexactly" not in caplog.text
    assert resume(tmp_path, env=env, steps=300, progress=False).summary["steps"] == 300
    assert "continues inexactly" in caplog.text


@pytest.mark.parametrize("mode", MODES)
def test_a_lower_limit_truncates_a_simulator_that_knows_nothing_of_it(mode, tmp_path):
    settings = ROLLOUTS | {"env.args": {"mode": mode, "native": True}, "env.max_steps": 2}
    train(algo="ippo", env=clocks, steps=100, settings=settings, out=tmp_path, callbacks=[record := Record()])
    assert {episode.length for episode in record.episodes} == {1, 2}
    assert all(episode.length == episode.info["time"] for episode in record.episodes)


def test_a_simulator_that_is_batched_in_numpy_is_learned(tmp_path):
    def carts(num_envs):
        return gymnasium.make_vec("CartPole-v1", num_envs, vectorization_mode="vector_entry_point")

    rows = train(algo="ppo", env=carts, steps=10_000, out=tmp_path, progress=False).rows
    assert rows[0]["eval/return_mean"] < 100 < rows[-1]["eval/return_mean"]


class Structured(gymnasium.Env):
    """Two agents with an image, a category and a mask, and one step."""

    view = spaces.Dict(
        place=spaces.Discrete(3, start=1),
        view=spaces.Box(0, 255, (7, 7, 3), np.uint8),
        action_mask=spaces.MultiBinary(3),
    )
    observation_space = spaces.Tuple([view] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Dict(go=spaces.Discrete(3), by=spaces.Box(2, 3))])

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen = [
            tuple(
                own | {"action_mask": np.int8([0, 1, own["place"] == 1])}
                for own in self.observation_space.sample()
            )
            for _ in range(2)
        ]
        return self.seen[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen[1], float(action[1]["by"][0]), True, False, {}


def test_structured_teams_get_the_frames_of_single_copies():
    batched = make_env(
        lambda num_envs: vector.SyncVectorEnv([Structured] * num_envs, autoreset_mode="SameStep"), 3
    )
    single, actions = make_env(Structured, 3), np.float32([[[1, 0], [1, aim]] for aim in (-1, 0, 0.5)])
    assert_equal(batched.reset([4, 5, 6]), single.reset([4, 5, 6]))
    assert_equal(vars(batched.step(actions)), vars(single.step(actions)))


def test_a_copy_that_was_left_out_of_a_step_must_be_reset():
    env = make_env(clocks, 2)
    env.reset([0, 1])
    env.step(np.zeros((1, 1, 1)), np.array([0]))
    with pytest.raises(RuntimeError, match="Copy 1 has no episode running"):
        env.step(np.zeros((1, 1, 1)), np.array([1]))


def test_a_simulator_without_a_mode_or_a_picture_is_told_so():
    def undeclared(num_envs):
        env = clocks(num_envs, native=True)
        del env.metadata["autoreset_mode"]
        return env

    with pytest.warns(UserWarning, match="declares no metadata.*SAME_STEP"):
        env = make_env(undeclared, 2)
    with pytest.raises(EnvError, match="draws nothing"):
        env.enable_rendering()


@pytest.mark.parametrize(
    "build",
    [
        lambda: gymnasium.wrappers.NormalizeReward(Clock()),
        lambda num_envs: gymnasium.wrappers.vector.NormalizeObservation(clocks(num_envs)),
    ],
)
def test_a_wrapper_whose_statistics_would_be_lost_is_named(build):
    with pytest.warns(UserWarning, match=r"Normalize\w+ keeps running statistics"):
        make_env(build, 2)


def test_a_false_declaration_is_named():
    def declaring(true, declared):
        def build(num_envs):
            env = clocks(num_envs, true, native=True)
            env.metadata["autoreset_mode"] = declared
            return env

        return build

    with pytest.raises(EnvError, match="has no 'final_obs'"):
        make_env(declaring("NextStep", "SameStep"), 16)
    with pytest.raises(EnvError, match=r"declare metadata\['autoreset_mode'\]"):
        make_env(declaring("SameStep", "NextStep"), 16)
    with pytest.raises(EnvError, match="function built 3 copies for num_envs=2"):
        make_env(lambda num_envs: clocks(3), 2)
    with pytest.raises(EnvError, match="Give it an argument num_envs"):
        make_env(lambda: clocks(3))


def test_a_function_with_num_envs_may_still_build_a_single_copy_or_a_team_env():
    assert not make_env(lambda num_envs=1: Clock(), 2).spec.lockstep
    assert make_env(lambda num_envs: make_env("shared-plant", num_envs), 5).num_envs == 5
