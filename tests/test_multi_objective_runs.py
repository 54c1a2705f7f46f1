"""Whole runs on vector rewards: what they learn, log and draw, and what a saved one can do."""

import dataclasses
import io
import json

import mo_gymnasium
import numpy as np
import pytest
import torch
from matplotlib.image import imread

from marl_algos import Decision
from marl_envs import make_env
from marl_morl import PreferencePolicy
from marl_runner import Callback, UsageError, evaluate, infer, load_config, load_policy, resume, train
from marl_runner.cli import main
from marl_runner.evaluation.fronts import FrontScorer
from toys import HERE, TwoGoods, short_run

TINY_FRONT = {"front.preferences": 6, "front.episodes": 1}
TINY = {"algo.head_hidden": [8], **TINY_FRONT}
QUICK = {"algo.hidden": [], "algo.head_hidden": [32], "algo.lr": 0.02, "collect.envs": 16, "update.every": 16}
ENERGY = {"algo.target": "energy", "algo.q_target": "none", "algo.homotopy": "constant", "algo.beta": 1 / 3}
FEW_EVALUATIONS = {"eval.every": "100%", "front.preferences": 10, "front.episodes": 1, "eval.episodes": 1}


@pytest.fixture(scope="module")
def penalty(tmp_path_factory):
    return train("mo-penalty", out=tmp_path_factory.mktemp("penalty"), progress=False)


@pytest.fixture
def marl(capfd):
    def run(*words):
        return main([str(getattr(word, "folder", word)) for word in words]), *capfd.readouterr()

    return run


def test_mo_dcg_finds_all_three_points_and_a_sum_does_not(penalty, tmp_path):
    summed = train("mo-penalty", algo="mo-vdn", out=tmp_path, progress=False)
    assert penalty.rows[0]["eval/coverage"] < 1
    assert penalty.summary["eval"]["front"] == [[0, 8], [6, 6], [8, 0]]
    assert penalty.summary["eval"]["hypervolume"] == 7 * 7 + 2 * 2  # Above (-1, -1).
    assert penalty.summary["eval"]["mean_regret"] < 0.02 < 0.1 < summed.summary["eval"]["mean_regret"]


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("scalarised", {}),
        ("envelope", {}),
        ("envelope", {"algo.target": "per_preference", "replay.priority": "insertion"}),
        pytest.param("envelope", ENERGY, marks=pytest.mark.slow),
        pytest.param("envelope", {"algo.target": "energy", "algo.temperature": 0.05}, marks=pytest.mark.slow),
        ("gpi-ls", {"algo.round_steps": 320}),
        ("ols", {"algo.round_steps": 800, "algo.hidden": [32]}),
    ],
)
def test_each_learner_carries_a_later_reward_back_to_the_first_choice(algo, settings, tmp_path):
    settings = {**QUICK, **FEW_EVALUATIONS, "algo.target_every": 5, "algo.epsilon_end": 1, **settings}
    settings |= {"algo.lr_end": 0.002, "algo.lr_updates": 200, "algo.gamma": 1, "replay.batch_size": 32}
    run = train(algo=algo, env=f"{HERE}:Fork", steps=3200, settings=settings, out=tmp_path, progress=False)
    assert run.rows[0]["eval/coverage"] < 1 == run.rows[-1]["eval/coverage"]
    assert run.rows[-1]["eval/mean_regret"] < 0.03 < run.rows[0]["eval/mean_regret"]
    assert run.rows[-1]["eval/utility"] == 3 == pytest.approx(run.rows[-1]["eval/predicted_utility"], abs=0.3)


@pytest.mark.slow
def test_a_team_finds_all_three_points_with_the_energy_target(tmp_path):
    run = train("mo-penalty", settings={"algo.target": "energy"}, out=tmp_path, progress=False)
    assert run.rows[0]["eval/coverage"] < 1
    assert run.summary["eval"]["front"] == [[0, 8], [6, 6], [8, 0]]


def test_the_probe_logs_predicted_against_real_return(penalty):
    first, last = penalty.rows[0], penalty.rows[-1]
    assert last["eval/preference"] == [0.5, 0.5]
    assert last["eval/predicted_return"] == pytest.approx(last["eval/discounted_return_mean"], abs=1)
    assert first["eval/predicted_return"] != pytest.approx(first["eval/discounted_return_mean"], abs=1)


@pytest.mark.parametrize(("text", "vector"), [("9,1", [8, 0]), (" 0, 1 ", [0, 8]), ("[5e-1 0.4]", [6, 6])])
def test_eval_plays_the_preference_that_it_is_given(penalty, marl, text, vector):
    scores = json.loads(marl("eval", penalty, "--preference", text, "--json")[1])
    assert (scores["return_mean"], scores["mean_regret"], "front" in scores) == (vector, 0, False)
    assert "regret 0.000" in marl("eval", penalty, "--preference", text)[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3", "3"),
        ("-1,2", "negative"),
        ("nan,1", "finite"),
        ("0,0", "zero"),
        ("a,b", "numbers"),
        ("", "numbers"),
    ],
)
@pytest.mark.parametrize("command", [("eval", "--preference"), ("infer", "--hidden")])
def test_a_bad_preference_is_a_clear_mistake(penalty, marl, command, text, cause):
    status, out, err = marl(command[0], penalty, f"{command[1]}={text}")
    assert (status, out) == (2, "")
    assert cause in err


def test_eval_scores_the_front_at_a_grid_or_at_samples(penalty, marl):
    scores = json.loads(marl("eval", penalty, "--json", "--set", "front.reference=[0,0]")[1])
    assert (scores["preferences"], scores["coverage"], scores["hypervolume"]) == (101, 1, 36)
    assert scores["mean_utility"] <= scores["expected_utility"]
    sampled = evaluate(penalty, settings={"front.sampling": "half_normal", "front.preferences": 500})
    assert (sampled["preferences"], sampled["coverage"]) == (500, 1)
    assert sampled["expected_utility"] < scores["expected_utility"]  # The centre is worth least.


def test_a_hidden_preference_is_inferred(penalty, marl, monkeypatch):
    found = json.loads(marl("infer", penalty, "--hidden", "0.05,0.95", "--json")[1])
    assert (found["regret"], found["utility"]) == pytest.approx((0, 7.6))
    assert found["fitted"] == pytest.approx([0.05, 0.95], abs=1e-5)
    asked = []
    judged = infer(penalty, lambda returns: asked.append(returns) or returns[0], episodes=30)
    assert (len(asked), evaluate(penalty, preference=judged["preference"])["return_mean"]) == (30, [8, 0])

    monkeypatch.setattr("sys.stdin", io.StringIO("good\nnan\n1\n2\n3\n"))
    status, out, err = marl("infer", penalty, "--episodes", 3, "--json")
    assert (status, json.loads(out)["episodes"], err.count("not a finite number")) == (0, 3, 2)
    assert marl("infer", penalty)[0] == marl("infer", penalty, "--episodes", 4)[0] == 2


def test_a_loaded_policy_takes_a_preference_and_raw_observations(tmp_path):
    run = short_run(tmp_path, TINY, algo="envelope", env="mo:fruit-tree-v0", steps=40)
    actor, env, fruits = load_policy(run), mo_gymnasium.make("fruit-tree-v0"), set()
    assert actor.policy.task.obs_shapes == {"obs": (2 * 64,)}
    for preference in np.eye(6):
        actor.reset(preference)
        observation, ended = env.reset()[0], False
        while not ended:
            observation, reward, ended, _, _ = env.step(actor(observation))
        assert evaluate(run, preference=preference, episodes=1)["return_mean"] == pytest.approx(reward)
        fruits.add(tuple(reward))
    assert len(fruits) > 1
    assert imread(tmp_path / "front.png").std() > 0
    (tmp_path / "config.toml").unlink()
    assert (
        evaluate(tmp_path / "policy.safetensors", env="mo:fruit-tree-v0", episodes=1, settings=TINY_FRONT)[
            "front"
        ]
        == run.summary["eval"]["front"]
    )


@pytest.mark.parametrize("remembers", [False, True])
def test_dialogue_is_scored_exactly_unless_the_policy_remembers(remembers):
    class AskOnce(PreferencePolicy):
        """Requests each slot, and then offers."""

        is_memoryless = not remembers

        def act(self, frame, memory=None):
            turn = np.rint(12 * frame["obs"][..., -1]).astype(int)
            return Decision(torch.as_tensor(np.where(turn < 3, turn, 6)), {}, {})

        predict = None

    env, config = make_env("dialogue", 8), load_config({"algo": "envelope", "algo.gamma": 1})
    scores = FrontScorer(config, env)(AskOnce(config.algo, env.spec), range(4))
    assert (scores["front"][0] == pytest.approx([20 * 0.7**3, -4])) != remembers
    assert "coverage" not in scores


@pytest.mark.parametrize(("max_steps", "is_long"), [(100, False), (100_000, True)])
def test_a_long_evaluation_is_announced(tmp_path, caplog, max_steps, is_long):
    settings = TINY | {"front.episodes": 2, "env.max_steps": max_steps}
    with caplog.at_level("INFO", "marl"):
        short_run(tmp_path, settings, algo="scalarised", env=TwoGoods, steps=8)
    assert ("Each evaluation plays 12 episodes of up to" in caplog.text) == is_long


def test_an_unknown_front_has_no_regret_and_needs_a_reference(tmp_path):
    run = short_run(tmp_path, TINY, algo="scalarised", env=TwoGoods, steps=8)
    assert not {"mean_regret", "coverage", "hypervolume", "sparsity"} & run.summary["eval"].keys()
    assert evaluate(run, env=TwoGoods, settings={"front.reference": [-1, -1]})["hypervolume"] in (2, 3)
    with pytest.raises(UsageError, match=r"front\.reference"):
        evaluate(run, env=TwoGoods, settings={"front.reference": [0]})


def test_a_scalar_algorithm_asks_for_weights_and_takes_no_preference(tmp_path):
    with pytest.raises(UsageError, match="weights is not set"):
        short_run(tmp_path, algo="dcg", env="mo-penalty")
    run = short_run(tmp_path, {"algo.weights": [1, 0]}, algo="dcg", env="mo-penalty", steps=8)
    assert (tmp_path / "front.png").exists()
    for call in (lambda: evaluate(run, preference=[1, 0]), lambda: infer(run, sum)):
        with pytest.raises(UsageError, match="one fixed trade-off"):
            call()
    fixed = load_config({"env": "mo:deep-sea-treasure-v0", "algo.weights": [1, 0]})
    assert (fixed.algo.name, fixed.env.one_hot, fixed.replay.priority) == ("dcg", False, "uniform")


def test_ols_ends_once_no_corner_is_left_and_can_seed_another_run(tmp_path):
    settings = {**QUICK, **FEW_EVALUATIONS, "algo.hidden": [8], "algo.round_steps": 320, "replay.warmup": 0}
    run = train(algo="ols", env=TwoGoods, settings=settings, out=tmp_path / "a", progress=False)
    assert (run.summary["finished"], run.summary["steps"]) == (True, 6 * 320)  # Ends and middle, twice.
    assert resume(run, env=TwoGoods, progress=False).summary["steps"] == 6 * 320
    again = train({"init_from": run.folder}, env=TwoGoods, steps=8, out=tmp_path / "b", progress=False)
    assert again.rows[0]["eval/front"] == run.summary["eval"]["front"] == [[0, 1], [1, 0]]


@pytest.mark.parametrize("priority", ["uniform", "error", "insertion"])
def test_priorities_make_any_q_learner_replay_what_surprises_it(priority, tmp_path):
    class Zeros(Callback):
        def on_update_start(self, trainer, batch):
            return {"zeros": (batch["reward"] == 0).mean()}

    settings = {"algo.lr": 1e-9, "replay.priority": priority, "replay.alpha": 1, "algo.epsilon_end": 1}
    settings |= {"replay.capacity": 2000, "update.every": 2, "replay.warmup": 400}
    run = short_run(tmp_path, settings, env="penalty", steps=800, callbacks=[Zeros()])
    # Four joint actions in nine pay 0, which is about what the untrained team expects.
    assert (run.rows[-1]["train/zeros"] > 0.3) == (priority == "uniform")


def test_utilities_and_regrets_use_the_fronts_discount_and_predictions_their_own(tmp_path):
    settings = {**QUICK, **FEW_EVALUATIONS, "algo.hidden": [8], "algo.round_steps": 160, "algo.gamma": 0.5}
    run = short_run(tmp_path, {**settings, "front.gamma": 1}, algo="ols", env=f"{HERE}:Fork", steps=320)
    scores = evaluate(run, preference=[1, 0], episodes=1)
    assert (
        scores["mean_utility"] == scores["predicted_utility"] == scores["utility"] == scores["return_mean"][0]
    )
    assert scores["mean_utility"] + scores["mean_regret"] == 4
    assert sum(infer(run, [1, 0])[name] for name in ("utility", "regret")) == 4


def test_a_search_that_saw_too_little_says_so(penalty, caplog):
    assert infer(penalty, lambda returns: 1)["fitted"] is None
    assert "learned nothing" in caplog.text
    with pytest.raises(UsageError, match="one finite number"):
        infer(penalty, lambda returns: None)


def test_many_objectives_are_scored_at_draws_not_at_extremes():
    env = make_env("penalty")
    env.spec = dataclasses.replace(env.spec, n_objectives=15)
    preferences = FrontScorer(load_config({"algo": "envelope"}), env).preferences
    assert preferences.shape == (101, 15)
    assert preferences.min() > 0
