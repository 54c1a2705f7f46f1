"""pcn finds the points in a front's dent, and a user picks one and plays it."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import marl_runner
from marl_runner import UsageError

FRONT = [[1, -1], [2, -2], [4, -3], [12, -4]]
"""The two in the middle lie below the line between the ends."""


class Corridor(gymnasium.Env):
    """Each step costs time. The agent walks on, or stops and takes what lies there."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)
    reward_space = spaces.Box(-1, 12, (2,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        found = FRONT[self.place][0] * action
        self.place += 1
        return self.place, np.array([found, -1.0]), bool(action or self.place == 4), False, {}

    def render(self):
        return np.full((40, 40, 3), 50 * self.place, np.uint8)

    def pareto_front(self, gamma):
        return FRONT


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"algo.gradient_steps": 20, "eval.episodes": 1, "front.episodes": 1, "env.max_steps": 4}
    out, env = tmp_path_factory.mktemp("pcn"), f"{__file__}:Corridor"
    return marl_runner.train(algo="pcn", env=env, steps=1200, settings=settings, out=out, progress=False)


def test_it_finds_the_points_that_no_weights_pick_and_is_ranked_by_them(run):
    assert len(run.rows[0]["eval/front"]) == 1
    assert run.summary["eval"]["front"] == run.summary["eval"]["points"] == FRONT
    assert marl_runner.load_policy(run, best=True).policy.notes["score"] == run.summary["eval"]["hypervolume"]


def test_the_command_line_lists_the_points_and_plays_one(run, marl):
    assert "Points for --target: 1,-1  2,-2  4,-3  12,-4" in marl("eval --episodes 1", run.folder)[1]
    scores = json.loads(marl("eval --target 4.4,-3 --json", run.folder)[1])
    assert scores["target"] == scores["return_mean"] == [4, -3]
    assert "return 2.00, -2.00" in marl("watch --target 2,-2 --out film.gif", run.folder)[1]
    assert json.loads(marl("eval --preference 1,0 --json", run.folder)[1])["return_mean"] == [12, -4]
    for flags, cause in [("1,2,3", "2 objectives"), ("1,-1 --preference 1,0", "Keep one"), ("far", "commas")]:
        status, _, error = marl(f"eval --target {flags}", run.folder)
        assert status == 2 and cause in error


def test_python_plays_each_point(run):
    team, env = marl_runner.load_policy(run), Corridor()
    for point in team.points:
        team.reset(target=point)
        (seen, _), reward, total, is_over = env.reset(), None, 0, False
        while not is_over:
            seen, reward, is_over, *_ = env.step(team.act(seen, reward=reward))
            total = total + reward
        assert total.tolist() == point.tolist()


@pytest.mark.slow
def test_an_exported_file_plays_each_point(run, tmp_path):
    exported = marl_runner.export(run, out=tmp_path / "pcn.onnx")
    session, env = onnxruntime.InferenceSession(exported.path), Corridor()
    assert exported.metadata["points"] == FRONT
    for point in FRONT:
        (seen, _), reward, total, is_over = env.reset(), np.zeros(2), 0, False
        command = np.zeros((1, 3))
        while not is_over:
            feed = {"obs": np.eye(5)[None, None, seen], "action_mask": [[[1, 1]]], "alive": [[1]]}
            feed |= {"first": [[seen == 0]], "team.last_reward": [reward], "target": [point]}
            feed["memory.command"] = command
            typed = {
                name: np.array(feed[name], port["dtype"])
                for name, port in exported.metadata["inputs"].items()
            }
            action, command = session.run(None, typed)
            seen, reward, is_over, *_ = env.step(action.item())
            total = total + reward
        assert total.tolist() == point


def test_another_method_takes_no_target(train):
    with pytest.raises(UsageError, match="Give it a preference, or train pcn"):
        marl_runner.evaluate(train("mo-vdn", "mo-penalty", 32), target=[8, 0])


@pytest.mark.slow
def test_it_finds_all_ten_concave_treasures(train):
    run = train("pcn", "mo:deep-sea-treasure-concave-v0", 300_000, settings={"stop_at": 1155}, seed=1)
    assert run.rows[0]["eval/hypervolume"] < 762 and len(run.summary["eval"]["front"]) == 10


def test_points_that_were_only_luck_are_called_so(marl):
    status, out, _ = marl("train --algo pcn --env lottery --steps 100 --out run")
    assert status == 0 and "0,2  0.8,0.8  2,0\nGreedy play missed" in out


def test_a_front_says_how_its_team_acts(train):
    run = train("pcn", "mo-penalty", 100, settings={"algo.messages": "mean"})
    for choice in ({}, {"target": [8, 0]}, {"preference": [1, 0]}):
        assert marl_runner.evaluate(run, episodes=1, **choice)["execution"] == "communicating"
