"""Runs on tasks that have no preset: what they choose, what they say, and what they pass on."""

import dataclasses
import json
import logging
import shutil
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import marl_runner
from marl_algos import IPPO
from marl_algos.core.units import RewardUnits
from marl_algos.parts import Glimpse, StepRows, setting
from marl_bench.sides import unit_tasks
from marl_runner import UsageError, evaluate, load_config, load_policy
from marl_runner.digits import digits
from marl_runner.training import replay
from toys import weights

CARTS, MINE = (f"{unit_tasks.__file__}:{name}" for name in ("Carts", "Mine"))


class Bandit(gymnasium.Env):
    """One step, or `length` of them until a time limit. Action 1 earns `prize`, and either earns `wage`."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, prize=1.0, wage=0.0, length=None):
        self.prize, self.wage, self.length = prize, wage, length

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        info = {"is_success": action == 1, "fuel": 2.0}
        return 0, self.wage + self.prize * action, not self.length, self.time == self.length, info


class Shelf(Bandit):
    def reset(self, seed=None, options=None):
        return super().reset()[0], {"action_mask": [1, seed % 2]}


class Doors(Bandit):
    def action_masks(self):
        return [True, False]


class Alternate(Bandit):
    """Pays for an action other than the last, which the agent cannot see. So only chance earns anything."""

    def reset(self, seed=None, options=None):
        self.last = None
        return super().reset()

    def step(self, action):
        self.time, self.last, changed = self.time + 1, action, self.last not in (None, action)
        return 0, float(changed), self.time == 10, False, {}


class Screen(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, shape=(8, 8, 3), brightest=255):
        self.observation_space, self.brightest = spaces.Box(0, 255, tuple(shape), np.uint8), brightest

    def reset(self, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        return self._picture(), {}

    def step(self, action):
        self.time += 1
        return self._picture(), float(action), self.time == 4, False, {}

    def _picture(self):
        return self.rng.integers(self.brightest + 1, size=self.observation_space.shape, dtype=np.uint8)


class Dot(gymnasium.Env):
    """Pays for naming the half of a dark picture in which one small dot lies."""

    observation_space, action_space = spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.row, column = np.random.default_rng(seed).integers(6, size=2)
        self.picture = np.zeros((36, 36, 1), np.uint8)
        self.picture[6 * self.row : 6 * self.row + 2, 6 * column : 6 * column + 2] = 180
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.row // 3), True, False, {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sized(IPPO):
    critic_hidden: tuple[int, ...] = setting((), binds_weights=True)

    def defaults_for(self, task):
        return {"algo.critic_hidden": [task.steps // 10]}


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(algo, env, steps, args=None, settings=None, **more):
        env = f"{__file__}:{env.__name__}" if isinstance(env, type) else env
        settings = {"env.args": args or {}, **(settings or {})}
        return marl_runner.train(algo=algo, env=env, steps=steps, settings=settings, progress=False, **more)

    return run


def config_of(run):
    return load_config(run.folder / "config.toml")


def warned(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("algo", "args"),
    [
        ("vdn", {"pay": 1e4, "noise": 5000}),
        ("mappo", {"pay": 1e-4, "unit": 1e-6, "noise": 1e-4}),
        ("mappo", {"wage": 1000, "origin": 4000}),
        pytest.param("dcg", {"pay": 1e-4, "unit": 1e-6}, marks=pytest.mark.slow),
        pytest.param("qmix", {"wage": 1000, "origin": 4000}, marks=pytest.mark.slow),
    ],
)
def test_the_carts_are_learned_in_any_units_without_a_warning(train, caplog, algo, args):
    pay, wage = args.get("pay", 1), args.get("wage", 0)
    run = train(algo, CARTS, 12_000, args, {"stop_at": 10 * wage - 4 * pay})
    first, last = ((row["eval/return_mean"] - 10 * wage) / pay for row in (run.rows[0], run.rows[-1]))
    assert first < -15 and last >= -4.01 and not warned(caplog)


def test_a_power_of_ten_in_the_rewards_changes_only_the_unit(train):
    small, large = (config_of(train("vdn", CARTS, 200, {"pay": pay})) for pay in (1, 1000))
    assert large.algo.reward_unit == pytest.approx(1000 * small.algo.reward_unit)
    assert (
        dataclasses.replace(
            large.algo, reward_unit=small.algo.reward_unit, reward_offset=small.algo.reward_offset
        )
        == small.algo
    )
    assert large.algo.reward_offset == pytest.approx(1000 * small.algo.reward_offset)


@pytest.mark.parametrize(
    "algo",
    ["envelope", *(pytest.param(name, marks=pytest.mark.slow) for name in ("scalarised", "gpi-ls", "ols"))],
)
def test_a_preference_keeps_its_meaning_between_very_unequal_objectives(train, algo):
    run = train(algo, MINE, 12_000, {"ore": 1e4, "time": 1e-2})
    for share_of_ore, depth, ore in ((0.5, 4, 8), (1e-6 / 2.7, 2, 5), (0, 1, 1)):
        scores = evaluate(run, episodes=1, preference=[share_of_ore, 1 - share_of_ore])
        assert scores["return_mean"] == pytest.approx([ore * 1e4, -depth * 1e-2])
        if share_of_ore != 1e-6 / 2.7:
            assert scores["predicted_utility"] == pytest.approx(scores["utility"], rel=0.4)


def test_an_offset_in_one_step_episodes_is_taken_out(train):
    run = train("iql", Bandit, 800, {"prize": -1.0, "wage": 1e4})
    assert config_of(run).algo.fixed_length and run.summary["eval"]["return_mean"] == 1e4


def test_an_offset_that_took_the_length_for_fixed_is_warned_of(train, caplog):
    class Lengthen(marl_runner.Callback):
        def on_episode_end(self, trainer, episode):
            trainer.set_env_attr("length", 3)

    train("iql", Bandit, 200, {"wage": 1e4}, callbacks=[Lengthen()])
    assert sum("Episodes of 1 and of 3 steps" in text for text in warned(caplog)) == 1


def test_an_offset_is_repaid_by_the_step_that_terminates():
    flags = {"terminated": [[False, True]], "truncated": [[True, False]], "valid": [[True, True]]}
    actions = dict.fromkeys(("action", "last_action"), np.zeros((1, 2, 1), np.int16))
    batch = {name: np.array(values) for name, values in flags.items()} | actions
    batch |= {"first": np.zeros((2, 2, 1), bool), "reward": np.zeros((1, 2, 1))}
    rows, reward = StepRows(batch, ["first"], torch.device("cpu")), torch.full((2, 1), 7.0)
    units = RewardUnits(unit=2, offset=5, gamma=0.9)
    going_on, ending = units.learned(reward, rows).flatten().tolist()
    assert units.restored(going_on / (1 - 0.9)) == pytest.approx(70) and units.restored(
        ending
    ) == pytest.approx(7)


def test_choices_are_said_and_saved_and_repeat_the_run(train, caplog):
    caplog.set_level(logging.INFO, "marl")
    run = train("vdn", CARTS, 400, {"pay": 1000}, {"algo.normalise_obs": False, "algo.lr": 1e-5})
    config = config_of(run)
    assert f"algo.reward_unit={config.algo.reward_unit:g}" in caplog.text
    assert not config.fit and "algo.reward_unit" in config.auto and "algo.lr" not in config.auto
    assert (config.algo.normalise_obs, config.algo.lr) == (False, 1e-5) and config.algo.lr_end < 1e-5
    assert weights(marl_runner.train(run.folder / "config.toml", progress=False)) == weights(run)


def test_starting_from_weights_chooses_the_units_and_the_pace_anew(train):
    source = train("iql", Bandit, 200, {"wage": 1000})
    start = {"init_from": source.folder / "policy.safetensors"}
    old, new = config_of(source), config_of(train("iql", Bandit, 400, {"wage": 0}, start))
    assert old.algo.reward_offset > 1000 and new.algo.reward_offset == 0
    assert (new.algo.lr_updates, new.replay, new.algo.hidden) == (
        50,
        config_of(train("iql", Bandit, 400)).replay,
        old.algo.hidden,
    )


def test_a_width_that_a_method_chose_stays_with_its_weights(train):
    source = train(f"{__file__}:Sized", Bandit, 100)
    later = train(f"{__file__}:Sized", Bandit, 200, settings={"init_from": source.folder})
    assert config_of(later).algo.critic_hidden == config_of(source).algo.critic_hidden == (10,)


def test_a_config_that_was_changed_in_python_keeps_the_change(train):
    config = load_config({"algo": "vdn", "env": CARTS, "steps": 200})
    config = dataclasses.replace(config, algo=dataclasses.replace(config.algo, hidden=(7,)))
    fitted = config_of(marl_runner.train(config, progress=False))
    assert fitted.algo.hidden == (7,) and fitted.algo.normalise_obs


@pytest.mark.parametrize(
    "settings",
    [{"env": "gym:CartPole-v1"}, {"env": "two-step", "algo": "ippo"}, {"env": CARTS, "fit": False}],
)
def test_presets_and_built_in_tasks_stay_as_they_are_and_fitting_can_be_refused(train, settings):
    settings = {"steps": 100, "eval.episodes": 2, **settings}
    assert config_of(marl_runner.train(settings, progress=False)) == load_config(settings)


def test_a_sweep_chooses_as_train_does_and_can_be_repeated_and_reported(train):
    arguments = {
        "algos": ["vdn"],
        "envs": [CARTS],
        "seeds": [1],
        "settings": {"steps": 300},
        "progress": False,
    }
    for _ in range(2):
        [[swept]] = marl_runner.sweep(**arguments).values()
    assert weights(swept) == weights(train("vdn", CARTS, 300, seed=1)) and not config_of(swept).fit
    with pytest.raises(UsageError, match=r"algo\.lr=0\.004"):
        marl_runner.sweep(**arguments | {"settings": {"steps": 300, "algo.lr": 0.1}})
    header, row = marl_runner.report(swept).with_name("scores.csv").read_text().splitlines()
    assert header.endswith('"random"') and float(row.rpartition(",")[2]) == swept.summary["random"]["score"]


def test_evaluation_takes_a_small_share_of_the_steps(train):
    run = train("ippo", Bandit, 20_000, {"length": 100})
    played = sum(row["eval/episodes"] * row["eval/length_mean"] for row in run.rows)
    assert len(run.rows) > 3 and played < 20_000 / 5


def test_a_default_replay_is_sized_to_fit_but_a_chosen_one_is_refused(train, monkeypatch):
    monkeypatch.setattr(replay, "available_memory", lambda: 10_000_000)
    assert 10_000 < config_of(train("iql", Screen, 100)).replay.capacity < 10_000_000 / 192
    with pytest.raises(UsageError, match=r"Lower replay\.capacity"):
        train("iql", Screen, 100, settings={"replay.capacity": 200_000})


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


@pytest.mark.parametrize(
    ("wage", "prizes", "steps", "length"),
    [
        (0, 1, 300_000, 128),
        (-0.01, 1, 300_000, 128),
        (0, 0, 300_000, 128),
        (0, 1, 80_000, 50),
        (0, 10, 300_000, None),
        (-1, 0, 300_000, None),
    ],
)
def test_rare_rewards_get_long_rollouts(wage, prizes, steps, length):
    rewards = wage + (torch.arange(1000) < prizes).double().unsqueeze(1)
    seen = {"spreads": torch.ones(1), "means": torch.zeros(1), "is_binary": False, "has_images": False}
    task = Glimpse(steps=steps, given={}, rewards=rewards, lengths=(400, 600), terminated=1, **seen)
    assert IPPO().defaults_for(task).get("rollout.length") == length


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 11])  # On short rollouts, these never find the goal.
def test_a_rare_reward_is_found_before_the_actor_settles(train, seed):
    pytest.importorskip("minigrid")
    door = "gym:minigrid:MiniGrid-DoorKey-5x5-v0"
    with pytest.warns(UserWarning, match="mission"):
        run = train("ippo", door, 300_000, settings={"stop_at": 0.9, "eval.every": 10_000}, seed=seed)
    assert run.rows[0]["eval/return_mean"] < 0.1 and run.rows[-1]["eval/return_mean"] >= 0.9


def test_a_small_thing_in_a_dark_picture_is_noticed(train):
    run = train("ippo", Dot, 2000)
    assert run.rows[0]["eval/return_mean"] < 0.8 and run.rows[-1]["eval/return_mean"] == 1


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
    with pytest.raises(UsageError, match="Did you mean 'iql'"):
        load_config({"algo": "DQN"})


@pytest.mark.parametrize(
    ("chosen", "message"),
    [(None, "returned None"), ({"algo.gama": 0.9}, "mean 'algo.gamma'"), ({"algo.gamma": 1.5}, "0 to 1")],
)
def test_a_methods_bad_choice_is_named(train, monkeypatch, chosen, message):
    monkeypatch.setattr(IPPO, "defaults_for", lambda *_: chosen)
    with pytest.raises(UsageError, match=f"defaults_for of ippo .*{message}"):
        train("ippo", Bandit, 100)


def test_a_method_may_choose_a_tensor(train, monkeypatch):
    monkeypatch.setattr(IPPO, "defaults_for", lambda _, task: {"algo.reward_unit": task.rewards.max()})
    assert config_of(train("ippo", Bandit, 100, {"prize": 3})).algo.reward_unit == 3


def test_a_lesson_that_pays_more_is_not_taken_for_sampled_play(train, caplog):
    class Generous(marl_runner.Callback):
        def on_start(self, trainer):
            trainer.set_env_attr("prize", 5.0, evaluation=False)

    run = train("ippo", Bandit, 1000, callbacks=[Generous()])
    assert run.rows[-1]["train/return_mean"] > 2 * run.rows[-1]["eval/return_mean"] == 2
    assert not warned(caplog)


def test_a_run_without_rewards_says_so_once_even_if_it_is_resumed(train, caplog):
    marl_runner.resume(
        train("iql", Bandit, 400, {"prize": 0}, {"eval.every": 100}), steps=600, progress=False
    )
    before, during = warned(caplog)
    assert "Random play never earned" in before and "No reward has been seen" in during


def test_values_past_any_possible_return_are_warned_of(train, caplog):
    class Inflate(marl_runner.Callback):
        def on_start(self, trainer):
            trainer.policy.value.head[-1].bias.data += 50

    train("iql", Bandit, 1200, settings={"algo.lr": 1e-6, "eval.every": 100}, callbacks=[Inflate()])
    assert (
        sum("past any possible return" in text and "allow 0.00 to 1.00" in text for text in warned(caplog))
        == 1
    )


def test_chance_that_beats_greedy_play_is_warned_of_and_can_be_played(train, caplog):
    run = train("ippo", Alternate, 2000)
    assert ["no better than random" in warned(caplog)[0], "--sample" in warned(caplog)[1]] == [True, True]
    assert evaluate(run)["return_mean"] == 0 and evaluate(run, sample=True)["return_mean"] > 3
    team = load_policy(run, sample=True)
    assert {team.reset() or team.act(0) for _ in range(40)} == {0, 1}


def test_train_gives_the_warnings_of_check_env_that_still_apply(train, caplog):
    train("vdn", "pettingzoo:mpe2.simple_adversary_v3", 16)
    train("vdn", CARTS, 16, {"pay": 1000, "noise": 5000}, {"fit": False})
    starts = [text.split()[:3] for text in warned(caplog) if "first update" not in text]
    assert starts == [
        ["The", "rewards", "look"],
        ["Observations", "exceed", "100"],
        ["Rewards", "exceed", "100"],
    ]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (38.5, "38.50"),
        (0, "0.00"),
        (-3e-4, "-0.0003000"),
        (0.0567, "0.05670"),
        (2.5e-9, "2.5e-09"),
        (3e12, "3e+12"),
    ],
)
def test_small_scores_keep_their_digits(number, text):
    assert digits(number) == text
