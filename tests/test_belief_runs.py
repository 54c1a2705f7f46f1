"""The belief-grounded agents, through the runner."""

from pathlib import Path

import gymnasium
import pytest

from marl_envs import EnvError, POMDPEnv, parallel_env, pomdp_model
from marl_runner import UsageError, evaluate, load_config, load_policy, resume, train
from toys import short_run

pytestmark = pytest.mark.usefixtures("no_figures")

# Looking costs nothing but a step, and tells the side for sure. So the optimum is 0.9, and a guess earns 0.
DOORS = """
discount: 0.9  states: left right  actions: look open-left open-right  observations: left right
T: look identity  T: open-left : * reset  T: open-right : * reset
O: * uniform  O: look identity
R: open-left : * : * : * -1  R: open-left : left : * : * 1
R: open-right : * : * : * -1  R: open-right : right : * : * 1
"""
QUICK = {"collect.envs": 64, "rollout.length": 4, "algo.minibatches": 1, "algo.lr": 0.01}
SMALL = {"algo.hidden": [16], "algo.memory_width": 16, "eval.every": "100%", "eval.episodes": 50}


@pytest.fixture
def doors(tmp_path):
    (tmp_path / "doors.pomdp").write_text(DOORS)
    return f"pomdp:{tmp_path / 'doors.pomdp'}"


def learn(out, algo, env, settings):
    settings = {**SMALL, "env.max_steps": 10, "steps": 5120, **settings}
    run = train(algo=algo, env=env, settings=settings, out=out, progress=False)
    assert run.rows[0]["eval/discounted_return_mean"] < 0.5
    assert run.rows[-1]["eval/discounted_return_mean"] == pytest.approx(0.9)
    return run


@pytest.mark.parametrize("algo", ["ah-ch", "ah-cb", "ah-cs", "ah-chs", "ah-csb", "af-cf"])
def test_each_variant_learns_to_look_first(algo, doors, tmp_path):
    learn(tmp_path / "run", algo, doors, QUICK)


@pytest.mark.parametrize("update", ["ppo", "a2c"])
def test_bgn_also_learns_the_belief(update, doors, tmp_path):
    last = learn(
        tmp_path / "run", "bgn", doors, QUICK | {"algo.update": update, "steps": 10_240, "eval.every": "25%"}
    ).rows[-1]
    assert max(last["train/actor_belief_kl"], last["train/critic_belief_kl"]) < 0.06  # A guess has 0.35.


@pytest.mark.parametrize("reads", ["history", "belief"])
def test_a_clone_matches_the_solver_or_a_trained_expert(reads, doors, tmp_path):
    settings = {"algo.actor_input": reads, "steps": 512, "algo.lr": 0.02}
    learn(tmp_path / "solver", "bc", doors, settings)
    expert = learn(tmp_path / "expert", "ab-cb", doors, QUICK | {"algo.minibatches": 4, "algo.hidden": [32]})
    learn(tmp_path / "clone", "bc", doors, settings | {"algo.expert": str(expert.folder)})


class Without(gymnasium.Wrapper):
    def __init__(self, *names):
        super().__init__(POMDPEnv(pomdp_model("top-plate"), max_steps=5))
        self.names = names

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return observation, self.hide(info)

    def step(self, action):
        *results, info = self.env.step(action)
        return *results, self.hide(info)

    def hide(self, info):
        return {name: value for name, value in info.items() if name.partition(".")[0] not in self.names}


@pytest.mark.parametrize("algo", ["bgn", "ah-csb"])
def test_a_users_environment_supplies_both_and_the_actor_then_needs_neither(algo, tmp_path):
    run = short_run(tmp_path, algo=algo, env=lambda: Without(), steps=64)
    assert run.summary["updates"] == 1
    blind = Without("belief", "state")
    assert evaluate(run, env=lambda: Without("belief", "state"), episodes=2)["episodes"] == 2
    assert load_policy(run).act(blind.reset(seed=0)[0]) in blind.action_space


@pytest.mark.parametrize(
    ("algo", "missing"),
    [("bgn", "belief"), ("ah-cb", "belief"), ("ah-chs", "state"), ("bc", "expert.action")],
)
def test_a_variant_is_refused_by_the_name_of_what_it_lacks(algo, missing, tmp_path):
    with pytest.raises(UsageError, match=f"{algo} needs {missing}, which"):
        short_run(tmp_path, algo=algo, env=lambda: Without(missing))


def test_the_discount_is_the_tasks_and_a_files_path_is_saved_in_full(doors, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config({"algo": "bgn", "env": "pomdp:doors.pomdp"})
    assert (config.algo.gamma, Path(config.env.name[6:])) == (0.9, Path(doors[6:]).resolve())
    assert load_config({"algo": "bgn", "env": doors, "algo.gamma": 0.5}).algo.gamma == 0.5


def chosen_weight(run):
    saved = load_config(run.folder / "config.toml")
    return saved.algo.belief_weight, "algo.belief_weight" in saved.auto


@pytest.mark.parametrize(("states", "weight"), [(2, 1), (60, 12 / 60), (2000, 0.05)])
def test_the_belief_weight_suits_the_size_of_a_files_belief(states, weight, tmp_path):
    text = f"discount: 0.9 states: {states} actions: 2 observations: 1 T: * identity O: * uniform"
    (tmp_path / "plain.pomdp").write_text(text)
    run = short_run(tmp_path / "run", algo="bgn", env=f"pomdp:{tmp_path}/plain.pomdp", steps=64)
    assert chosen_weight(run) == (weight, True)


def test_it_follows_what_is_predicted_in_a_users_environment_too(tmp_path):
    # The 663 states come down to 39 layouts.
    run = short_run(tmp_path, algo="bgn", env=lambda: POMDPEnv(pomdp_model("two-bumps-1d")), steps=64)
    assert chosen_weight(run) == (0.31, True)


def test_a_weight_that_is_set_saved_or_zero_stays(tmp_path):
    task = {"env": "two-bumps-1d", "steps": 64}
    own = short_run(tmp_path / "own", algo="bgn", settings={"algo.belief_weight": 1}, **task)
    assert chosen_weight(own) == (1, False)
    assert chosen_weight(resume(own, steps=128, progress=False)) == (1, False)
    again = train(own.folder / "config.toml", out=tmp_path / "again", progress=False)
    assert chosen_weight(again) == (1, False)
    assert chosen_weight(short_run(tmp_path / "plain", algo="ah-ch", **task)) == (0, False)


def test_another_name_on_a_saved_config_is_really_that_variant():
    saved = load_config("belief").to_dict()
    assert load_config(saved, {"algo": "ab-cb"}).algo == load_config("belief", {"algo": "ab-cb"}).algo
    assert load_config(saved, {"algo": "ah-ch"}).algo.belief_weight == 0


def test_resuming_after_the_file_has_changed_says_so(doors, tmp_path, caplog):
    run = short_run(tmp_path / "run", algo="ah-ch", env=doors, steps=64)
    (tmp_path / "doors.pomdp").write_text(DOORS.replace("* -1", "* -50"))
    resume(run, steps=128, progress=False)
    assert "the POMDP has changed" in caplog.text


def test_a_loaded_belief_actor_plays_the_parallel_form(doors, tmp_path):
    agent, env = (
        load_policy(short_run(tmp_path / "run", algo="ab-cb", env=doors, steps=64)),
        parallel_env(doors, belief=True),
    )
    assert agent.act(*env.reset(seed=0)).keys() == {"agent_0"}
    with pytest.raises(EnvError, match="parallel_env"):
        agent.act(*POMDPEnv(pomdp_model(doors)).reset(seed=0))
