"""Runs saved by every released format still open. Add a folder for each new format; never remake one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from marl_envs import make_env, parallel_env
from marl_runner import evaluate, load_config, load_policy, resume
from marl_runner.evaluation.playing import DURING_TRAINING, evaluation_seeds, play, summarise
from marl_runner.settings.schema import FORMAT
from toys import logged


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    """DCG-S with a GRU, which had solved `cue` at step 3,200."""
    return shutil.copytree(Path(__file__).parent / "saved" / f"format-{request.param}", tmp_path / "run")


@pytest.mark.parametrize("best", [False, True])
def test_its_policies_still_solve_their_task(folder, best):
    assert evaluate(folder, best=best)["return_mean"] == 1
    team, env = load_policy(folder, best=best), parallel_env("cue", delay=1, cues=3)
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, rewards, *_ = env.step(team.act(observations))
    assert set(rewards.values()) == {1}


def test_it_resumes_with_its_log_and_replay(folder, caplog):
    rows = logged(folder)
    run = resume(folder, steps=3232, progress=False)
    assert logged(folder)[:-1] == rows
    assert run.summary["updates"] == rows[-1]["updates"] + 4  # 16 episodes, too few for a new batch.
    assert run.summary["eval"]["return_mean"] == 1
    assert "inexactly" not in caplog.text


@pytest.mark.parametrize("algo", ["mo-dcg", "ols", "gpi-ls"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_multi_objective_run_keeps_its_front_and_resumes(version, algo, tmp_path, caplog):
    folder = shutil.copytree(Path(__file__).parent / "saved" / f"format-{version}-{algo}", tmp_path / "run")
    last = logged(folder)[-1]
    assert len(last["eval/front"]) > 1
    assert evaluate(folder, episodes=1)["front"] == last["eval/front"]
    run = resume(folder, steps=last["step"] + 16, progress=False)
    assert run.summary["updates"] == last["updates"] + 1
    assert "inexactly" not in caplog.text


@pytest.mark.parametrize("algo", ["mackrl", "graph-hqmix", "graph-ac", "bgn"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_run_of_each_other_family_plays_as_it_did_and_resumes(version, algo, tmp_path, caplog):
    folder = shutil.copytree(Path(__file__).parent / "saved" / f"format-{version}-{algo}", tmp_path / "run")
    last, config, policy = logged(folder)[-1], load_config(folder / "config.toml"), load_policy(folder).policy
    env = make_env(config.env.name, 8, args=config.env.args, extras=config.algo.needs.to_act)
    scores = summarise(play(policy, env, evaluation_seeds(config.seed, DURING_TRAINING, 8)))
    assert (scores["return_mean"], scores["length_mean"]) == pytest.approx(
        (last["eval/return_mean"], last["eval/length_mean"])
    )
    assert resume(folder, steps=last["step"] + 32, progress=False).summary["updates"] > last["updates"]
    assert "inexactly" not in caplog.text


@pytest.mark.parametrize("name", ["qplex", "qtran", "notebook"])
def test_a_run_of_a_kind_that_format_2_added_scores_as_it_did_and_resumes(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "saved" / f"format-2-{name}", tmp_path / "run")
    last = logged(folder)[-1]
    assert evaluate(folder, episodes=1)["return_mean"] == last["eval/return_mean"]
    assert resume(folder, steps=last["step"] + 32, progress=False).summary["updates"] > last["updates"]


@pytest.mark.parametrize(
    "name", ["pqn", "ow-qmix", "happo", "mat", "pcn", "mo-mappo", "mo-qmix", "messages", "utility"]
)
def test_a_baseline_scores_as_it_did_and_resumes(name, tmp_path, caplog):
    folder = shutil.copytree(Path(__file__).parent / "saved" / f"format-2-{name}", tmp_path / "run")
    last, config, policy = logged(folder)[-1], load_config(folder / "config.toml"), load_policy(folder).policy
    if "eval/front" in last:
        np.testing.assert_allclose(evaluate(folder, episodes=1)["front"], last["eval/front"], rtol=1e-4)
    else:
        env = make_env(config.env.name, 8, extras=config.algo.needs.to_act)
        scores = summarise(play(policy, env, evaluation_seeds(config.seed, DURING_TRAINING, 8)))
        assert scores["return_mean"] == pytest.approx(last["eval/return_mean"], rel=1e-4)
    assert resume(folder, steps=last["step"] + 64, progress=False).summary["updates"] > last["updates"]
    assert "inexactly" not in caplog.text


@pytest.mark.parametrize("name", ["masac", "matd3", "facmac", "capql", "box"])
def test_a_run_on_real_numbers_plays_as_it_did_and_resumes(name, tmp_path, caplog):
    folder = shutil.copytree(Path(__file__).parent / "saved" / f"format-2-{name}", tmp_path / "run")
    last, config, policy = logged(folder)[-1], load_config(folder / "config.toml"), load_policy(folder).policy
    env = make_env(config.env.name, 8, max_steps=config.env.max_steps)
    scores = summarise(play(policy, env, evaluation_seeds(config.seed, DURING_TRAINING, 8)))
    assert scores["return_mean"] == pytest.approx(last["eval/return_mean"], rel=1e-4)
    before = json.loads((folder / "summary.json").read_text())["versions"]
    after = resume(folder, steps=last["step"] + 32, progress=False).summary
    assert after["updates"] > last["updates"]
    # Gymnasium's pendulum rounds otherwise under another numpy, and the run then rightly warns.
    if name != "box" or all(
        before[library] == after["versions"][library] for library in ("numpy", "gymnasium")
    ):
        assert "inexactly" not in caplog.text


def test_a_run_that_chose_its_settings_keeps_them_and_its_view(tmp_path):
    """PPO on stacked observations, which held CartPole up to its limit of 60 steps."""
    folder = shutil.copytree(Path(__file__).parent / "saved" / "format-2-fitted", tmp_path / "run")
    config, last = load_config(folder / "config.toml"), logged(folder)[-1]
    assert config.env.stack == 2 and "algo.reward_unit" in config.auto
    assert evaluate(folder / "policy.safetensors", episodes=8)["return_mean"] == 60
    run = resume(folder, steps=last["step"] + 512, progress=False)
    assert run.summary["updates"] == last["updates"] + 1 and run.summary["random"]["score"] < 30
    assert load_config(folder / "config.toml").algo == config.algo


def test_a_run_with_checksums_keeps_its_task_and_its_edits(tmp_path):
    """VDN on `spread` with episodes of 3 steps, whose rate was halved at step 32."""
    folder = shutil.copytree(Path(__file__).parent / "saved" / "format-2-edited", tmp_path / "run")
    lone = shutil.copy(folder / "policy.safetensors", tmp_path)
    assert evaluate(lone, env="spread", episodes=2)["length_mean"] == 3
    edits = resume(folder, steps=80, progress=False).summary["edits"]
    assert edits == [{"step": 32, "changes": {"algo.lr": [0.002, 0.001]}}]


@pytest.mark.parametrize("name", ["teams", "turns"])
def test_a_game_keeps_each_team_and_its_pool(name, tmp_path, caplog):
    """MAPPO against VDN in combat, and mmd on tic-tac-toe. Both were stopped with past selves in play."""
    pytest.importorskip("pygame")
    folder = shutil.copytree(Path(__file__).parent / "saved" / f"format-2-{name}", tmp_path / "run")
    last, teams = logged(folder)[-1], evaluate(folder, episodes=2, against="random")["teams"]
    assert list(teams) == {"teams": ["red", "blue"], "turns": ["player_1", "player_2"]}[name]
    run = resume(folder, steps=last["step"] + 32, progress=False)
    assert run.summary["updates"] > last["updates"] and "against_past" in run.summary["eval"]
    assert "inexactly" not in caplog.text
