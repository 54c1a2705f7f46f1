"""A stranger's pictures, masks, info and names for settings, from the task to the saved policy."""

import json
import shutil
import warnings

import pytest

import marl_runner
from marl_runner import UsageError, evaluate, load_config, load_policy
from strangers import Bandit, Doors, Screen, Shelf, config_of


@pytest.mark.parametrize(
    ("args", "shapes"),
    [
        ({}, {"obs": (1,), "obs.image": (3, 8, 8)}),
        ({"brightest": 10}, {"obs": (192,)}),
        ({"shape": [2, 8, 8, 3]}, {"obs": (1,), "obs.image": (6, 8, 8)}),
        ({"shape": [40, 160, 3]}, {"obs": (1,), "obs.image": (3, 16, 64)}),
    ],
)
def test_pictures_codes_and_stacks_are_told_apart(train, args, shapes):
    assert load_policy(train("ippo", Screen, 100, args)).policy.task.obs_shapes == shapes


def test_the_view_travels_with_a_lone_policy(train, tmp_path):
    view = {"env.resize": [4, 4], "env.grey": True, "env.stack": 3}
    run, name = train("ippo", Screen, 100, settings=view), f"{__file__}:Screen"
    lone = shutil.copy(run.folder / "policy.safetensors", tmp_path)
    assert evaluate(lone, env=name, episodes=4) == evaluate(run, episodes=4)
    assert config_of(train("ippo", Screen, 100, settings={"init_from": lone})).env == config_of(run).env

    team, env, shown = load_policy(lone, env=Screen), Screen(), []
    act = team.policy.act
    team.policy.act = lambda frame, *memory: shown.append(frame["obs.image"][0, 0]) or act(frame, *memory)
    env.step(team.act(env.reset(seed=0)[0]))
    team.act(env.step(0)[0])
    assert (
        shown[1].shape == (3, 4, 4)
        and (shown[1][:2] == shown[0][0]).all()
        and (shown[1][2] != shown[0][0]).any()
    )


@pytest.mark.parametrize("kind", [Shelf, Doors])
def test_a_policy_that_needs_masks_says_so_once(train, kind):
    team = load_policy(train("iql", kind, 200))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert team.act(0, {"action_mask": [1, 0]}) == 0 and not caught
        team.act(0), team.act(0)
    assert ["trained with action masks" in str(each.message) for each in caught] == [True]


def test_numbers_in_the_info_reach_the_log_the_scores_and_the_report(train):
    run = train("iql", Bandit, 400, settings={"collect.workers": 1})
    row, scores = run.rows[-1], evaluate(run, episodes=3)
    assert (row["eval/info/fuel"], row["train/info/fuel"], row["eval/win_rate"]) == (2, 2, 1)
    assert scores["info"] == run.summary["eval"]["info"] == {"is_success": 1, "fuel": 2}
    assert json.loads(json.dumps(scores))["returns"] == [1, 1, 1]
    assert "fuel" in marl_runner.report(run).read_text()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_callback_reaches_every_copy(train, workers):
    class Promote(marl_runner.Callback):
        def on_eval_end(self, trainer, row):
            trainer.set_env_attr("wage", len(trainer.rows))
            assert trainer.call_envs("__getattribute__", "wage") == [len(trainer.rows)] * 8

    settings = {"collect.workers": workers, "eval.every": 96, "eval.episodes": 2}
    run = train("iql", Bandit, 288, {"prize": 0}, settings, callbacks=[Promote()])
    assert [row["eval/return_mean"] for row in run.rows] == [0, 1, 2, 3]
    assert [row["train/return_mean"] for row in run.rows[1:]] == [1, 2, 3]
    assert "random" not in run.summary


@pytest.mark.parametrize(
    ("key", "ours"),
    [
        ("algo.learning_rate", "algo.lr"),
        ("buffer_size", "replay.capacity"),
        ("algo.total_timesteps", "steps"),
    ],
)
def test_another_librarys_name_suggests_ours(key, ours):
    with pytest.raises(UsageError, match=f"Did you mean '{ours}'"):
        load_config({key: 1})


def test_a_hint_says_which_algorithms_it_is_for():
    with pytest.raises(UsageError, match=r"with a replay; PPO's .* algo\.minibatches"):
        load_config({"algo": "ippo", "batch_size": 32})
    assert load_config({"algo": "DQN"}).algo.name == "iql"
