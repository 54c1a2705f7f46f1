"""VMAS scenarios, against VMAS itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from marl_envs import EnvError, InexactRestore, make_env
from marl_envs.action_parts import random_actions

vmas = pytest.importorskip("vmas")
torch = pytest.importorskip("torch")


class Counting(vmas.simulator.scenario.BaseScenario):
    """Copy c ends after 2 + c % 3 steps, and shows its time and a number drawn at its start.

    With `hidden`, that number is kept where no walk through the tensors finds it.
    """

    def make_world(self, batch_dim, device, hidden=False):
        world = vmas.simulator.core.World(batch_dim, device)
        world.add_agent(vmas.simulator.core.Agent(name="only"))
        self.time, self.drawn = (
            torch.zeros(batch_dim),
            np.zeros(batch_dim) if hidden else torch.zeros(batch_dim),
        )
        return world

    def reset_world_at(self, env_index=None):
        rows = slice(None) if env_index is None else slice(env_index, env_index + 1)
        self.time[rows], self.drawn[rows] = 0, torch.rand(len(self.time[rows]))

    def post_step(self):
        self.time = self.time + 1

    def observation(self, agent):
        return torch.stack([self.time, torch.as_tensor(self.drawn).float()], -1)

    def reward(self, agent):
        return self.time

    def done(self):
        return self.time >= 2 + torch.arange(len(self.time)) % 3


def counting(num_envs, hidden=False):
    return vmas.make_env(Counting(), num_envs, hidden=hidden)


def collect(env, frame, steps):
    """Play at random as a collector does, and return each step's frame, and the outcome."""
    rng, played = np.random.default_rng(0), []
    for step in range(steps):
        outcome = env.step(random_actions(frame["action_mask"], env.spec.action_parts, rng))
        played.append((frame, vars(outcome)))
        frame = {name: array.copy() for name, array in outcome.frame.items()}
        if len(ended := np.flatnonzero(outcome.done)):
            for name, rows in env.reset(100 * step + ended, ended).items():
                frame[name][ended] = rows
    return played, frame


@pytest.mark.parametrize("scenario", ["navigation", "balance"])
def test_frames_and_rewards_are_those_of_the_bare_simulator(scenario):
    env, bare = make_env(f"vmas:{scenario}", 3, team_reward="sum"), vmas.make_env(scenario, 3)
    assert_equal(env.reset([7, 8, 9])["obs"], torch.stack(bare.reset(seed=7), 1).numpy())
    for actions in np.random.default_rng(0).uniform(-1, 1, (5, 3, env.spec.n_agents, 2)).astype(np.float32):
        outcome, (seen, rewards, *_) = env.step(actions), bare.step(list(actions.swapaxes(0, 1)))
        assert_equal(outcome.frame["obs"], torch.stack(seen, 1).numpy())
        assert_allclose(outcome.reward[:, 0], sum(rewards), atol=1e-5)
    assert env.spec.resumes_exactly and env.spec.max_steps == 100


@pytest.mark.parametrize("hidden", [False, True])
def test_a_copy_restarts_alone_after_its_true_last_frame(hidden):
    env = make_env(counting, 3, args={"hidden": hidden}, max_steps=3)
    played, _ = collect(env, env.reset([0, 1, 2]), 12)
    before, after = (
        np.array([each["obs"][:, 0] for each in own])
        for own in zip(*((f, o["frame"]) for f, o in played), strict=True)
    )
    assert_equal(after[..., 0].T, [[1, 2] * 6, [1, 2, 3] * 4, [1, 2, 3] * 4])
    assert_equal(after, before + np.float32([1, 0]))
    assert len(np.unique(before[..., 1])) == 6 + 4 + 4
    assert (played[2][1]["terminated"].tolist(), played[2][1]["truncated"].tolist()) == ([0, 1, 0], [0, 0, 1])
    assert env.spec.resumes_exactly != hidden


@pytest.mark.parametrize("source", [counting, "vmas:balance"])
def test_another_instance_carries_on_from_a_saved_state_whatever_else_has_run(source):
    env, other = (make_env(source, 3, max_steps=4) for _ in range(2))
    frame = env.reset([0, 1, 2])
    frame["obs"][:1] = env.reset([5], np.array([0]))["obs"]
    _, frame = collect(env, frame, 3)
    saved = env.state_dict()
    expected, _ = collect(env, frame, 6)
    other.load_state_dict(saved)
    vmas.make_env("dispersion", 2, seed=3)
    assert_equal(collect(other, frame, 6)[0], expected)


def test_a_scenario_with_hidden_state_says_that_it_cannot_be_restored():
    env = make_env(counting, 2, args={"hidden": True})
    with pytest.raises(InexactRestore, match="outside its tensors"):
        env.load_state_dict(env.state_dict())


def test_discrete_actions_and_pictures_need_no_more_than_an_argument():
    env = make_env("vmas:balance", args={"continuous_actions": False, "n_agents": 2})
    assert (env.spec.action_kind, env.spec.n_actions, env.spec.n_agents) == ("discrete", 9, 2)
    env.reset([0])
    before = env.render()
    for _ in range(5):
        env.step(np.array([[2, 2]]))
    assert before.shape == (480, 480, 3) and (env.render() != before).any()


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("vmas:balance", {"num_envs": 4}, "Set collect.envs"),
        ("vmas:navigaton", {}, "Did you mean 'navigation'"),
        ("vmas:balance", {"agents": 2}, "lacks.*agents"),
    ],
)
def test_a_wrong_name_or_argument_is_refused(name, args, message):
    with pytest.raises(EnvError, match=message):
        make_env(name, args=args)
