"""A non-linear utility of the episode's return: it is learned, scored, resumed, played and exported."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

import marl_algos
import marl_runner
from marl_algos.parts import LAST_REWARD
from marl_envs import make_env, parallel_env
from marl_runner import UsageError, evaluate, load_config, load_policy, resume
from marl_runner.registry import ALGORITHMS, find_algorithm
from marl_runner.storage.checkpoints import load_checkpoint
from test_every_algorithm import STEPS, config_for, is_accepted, stop_halfway, train_in_memory
from test_export import check_export, random_policy
from toys import short_run

pytestmark = pytest.mark.usefixtures("no_figures")

BLIND = {"algo.utility": "min", "algo.last_action": False, "algo.hidden": [16]}
OWN = "def lopsided(earned):\n    return min(earned[0], 3 * earned[1])\n"


def scores(run):
    return run.rows[0]["eval/utility_mean"], run.rows[-1]["eval/utility_mean"]


@pytest.mark.parametrize(
    "algo", ["ippo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("iql", "pqn", "isac", "mat"))]
)
def test_two_picks_needs_the_reward_so_far(algo, train):
    run = train(algo, "two-picks", 4000, settings=BLIND, seed=1)
    assert scores(run) == (0, 1) and run.summary["random"]["score"] == pytest.approx(0.5, abs=0.15)
    assert load_config(run.folder / "config.toml").algo.gamma == 1


@pytest.mark.parametrize("algo", ["ippo", pytest.param("iql", marks=pytest.mark.slow)])
def test_the_sure_thing_beats_a_lottery_whose_mean_is_better(algo, train):
    runs = (train(algo, "lottery", 2000, settings=BLIND, seed=seed) for seed in range(10))
    assert scores(next(run for run in runs if scores(run)[0] == 0))[1] == pytest.approx(0.8)
    linear = train(algo, "lottery", 4000, settings={"algo.weights": [1, 1]})
    assert sum(linear.summary["eval"]["return_mean"]) == 2


@pytest.mark.parametrize("gamma", [1, 0.5])
def test_the_payments_of_an_episode_sum_to_its_utility_even_if_it_is_cut(gamma):
    algorithm = marl_algos.VDN(utility="product", gamma=gamma, lam=1.0)
    env = make_env("two-picks", extras=algorithm.needs.fields)
    policy, frames, steps, memory = algorithm.make_policy(env.spec), [env.reset([0])], [], None
    for action in np.array([[[0]], [[1]]]):
        _, memory, stored = policy.act(frames[-1], memory)
        outcome = env.step(action)
        frames.append(outcome.frame)
        ends = {"terminated": [False], "truncated": outcome.terminated, "valid": [True]}
        steps.append({**stored, "action": action, "reward": outcome.reward, **ends})
    batch = {key: np.stack([row[key] for row in rows]) for rows in (frames, steps) for key in rows[0]}
    assert policy.act(frames[-1], memory).memory["accrued"].tolist() == [[1, gamma, 2]]
    assert algorithm.make_learner(policy).update(batch).details["target"].flatten().tolist() == [gamma] * 2


def scalar_cases():
    for name in ALGORITHMS:
        if is_accepted(find_algorithm(name), utility="min"):
            yield pytest.param(name, None, marks=() if name == "qmix" else pytest.mark.slow)
    for name, encoder in [("qmix", "gru"), ("mappo", "gru"), ("mappo", "graph"), ("masac", "graph")]:
        yield pytest.param(name, encoder, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "encoder"), list(scalar_cases()))
def test_every_scalar_learner_trains_and_resumes_under_a_utility(name, encoder, tmp_path):
    config = config_for(name, encoder, {"objectives": 3}, utility="min")
    unbroken = train_in_memory(config)
    stop_halfway(config, tmp_path)
    resumed = train_in_memory(config, state=load_checkpoint(tmp_path))
    assert unbroken.updates > 1 and resumed.step >= STEPS and unbroken.policy.accrual.norm.count > 0
    torch.testing.assert_close(resumed.policy.state_dict(), unbroken.policy.state_dict(), rtol=0, atol=0)


def test_only_those_that_cannot_use_it_refuse_it():
    refusing = {name for name in ALGORITHMS if not is_accepted(find_algorithm(name), utility="min")}
    assert refusing == {"bc", "ab-cb", *(name for name in ALGORITHMS if find_algorithm(name).multi_objective)}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "encoder"), [("vdn", "mlp"), ("mappo", "graph"), ("matd3", "gru")])
def test_the_reward_so_far_is_in_an_exported_memory(name, encoder, tmp_path):
    inputs = check_export(random_policy(name, utility="min", encoder=encoder), tmp_path).metadata["inputs"]
    assert inputs.keys() >= {LAST_REWARD, "memory.accrued"}


def test_a_users_function_is_scored_by_its_run_and_never_imported_by_a_policy_file(marl, tmp_path):
    (tmp_path / "my_utility.py").write_text(OWN)
    status, out, _ = marl(
        "train --algo ippo --env two-picks --steps 3000 --out run --set algo.last_action=false "
        "--set algo.utility=my_utility.py:lopsided"
    )
    assert status == 0 and "utility 1.000" in out
    assert json.loads(marl("eval run --json --episodes 3")[1])["utilities"] == [1, 1, 1]
    assert resume("run", steps=3600, progress=False).summary["eval"]["utility_mean"] == 1
    assert marl("train --init-from run --steps 100 --out later")[0] == 0
    assert "utility lopsided" in marl_runner.report(["run"]).read_text()

    lone = shutil.copy("run/policy.safetensors", tmp_path / "lone.safetensors")
    assert b"my_utility" not in lone.read_bytes()
    del sys.modules["my_utility"]
    assert evaluate(lone, env="two-picks", episodes=2)["return_mean"] == [1, 1]
    status, _, error = marl("train --init-from lone.safetensors --steps 100")
    assert status == 2 and "utility=PATH.py:lopsided" in error and "my_utility" not in sys.modules

    team, env = load_policy(lone), parallel_env("two-picks")
    observations, _ = env.reset(seed=0)
    observations, first, *_ = env.step(team.act(observations))
    with pytest.raises(UsageError, match="reward=reward"):
        team.act(observations)
    _, second, *_ = env.step(team.act(observations, reward=first))
    assert (first["agent"] + second["agent"]).tolist() == [1, 1]


def test_an_edited_utility_is_noticed_and_never_ranked_against_the_old(marl, tmp_path):
    train = "train --algo ippo --env two-picks --steps 100 --set algo.utility=edited.py:lopsided --out"
    (tmp_path / "edited.py").write_text(OWN)
    assert marl(train, "old")[0] == marl(train, "resumed")[0] == 0
    (tmp_path / "edited.py").write_text(OWN + "# A comment is no edit.\n")
    assert "has changed" not in marl("eval old --episodes 1")[2]

    (tmp_path / "edited.py").write_text(OWN.replace("return ", "return 100 * "))
    del sys.modules["edited"]
    assert marl(train, "new")[0] == 0
    for command in ("eval old --episodes 1", "resume resumed --steps 1024"):
        assert "the code of the utility lopsided has changed" in marl(command)[2]
    assert "random" not in json.loads((tmp_path / "resumed/summary.json").read_text())
    assert "measure different things" in marl_runner.report(["old", "new"]).read_text()
    scored = "eval old/policy.safetensors --json --episodes 1 --set algo.utility=min"
    assert json.loads(marl(scored)[1])["utility_mean"] in (0, 1)


def worst_of(earned):
    return earned.min()


def test_a_function_can_be_given_from_python(tmp_path):
    run = short_run(tmp_path, algo=marl_algos.IQL(utility=worst_of), env="two-picks")
    assert load_config(run.folder / "config.toml").algo.utility == f"{__file__}:worst_of"
    with pytest.raises(UsageError, match="Define it with def"):
        load_config({"env": "lottery", "algo.utility": lambda earned: earned[0]})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("algo.utility=minimum", "min, product; or your own"),
        ("algo.utility=u.py:missing", "no function 'missing'. It defines: log, pair"),
        ("algo.utility=nowhere.py:f", "no file"),
        ("algo.utility=u.py:log", "For the return [0.0, 0.0], the utility"),
        ("algo.utility=u.py:pair", "must give one finite number"),
        ("algo.utility=u.py:pair", "pair is [0. 0.]. It gets"),
        ("algo.utility=u.py:log", "at line 2 of u.py"),
        ("algo.utility=min --set algo.weights=[1,1]", "each say how"),
        ("algo.utility=min --algo envelope", "learns them all"),
        ("algo.utility=min --algo ippo --env prisoners-dilemma", "one team with one reward"),
    ],
)
def test_a_mistake_is_named_before_any_folder_is_made(flags, cause, marl, tmp_path):
    source = "import math\ndef log(x): return math.log(x[0])\ndef pair(x): return x\n"
    (tmp_path / "u.py").write_text(source)
    status, _, error = marl(f"train --out run {'--env lottery' * ('--env' not in flags)} --set {flags}")
    assert status == 2 and cause in error and not (tmp_path / "run").exists()
