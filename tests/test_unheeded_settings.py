"""What a user gives either counts or is warned of, and flags are on top."""

import logging

import pytest

import marl_runner
from marl_algos import VDN, ValueMixing
from marl_runner import load_config
from marl_runner.sweeps import pool
from paying import FILE, TINY

pytestmark = pytest.mark.usefixtures("no_figures")

SWEEP = """\
steps = 300
seed = 7
checkpoint.keep_replay = true

[sweep]
algos = ["vdn"]
envs = ["penalty"]
seeds = [1]
vary.algo.gamma = [0.1, 0.2]
cases.a = { steps = 400, algo.lr = 0.01 }
"""


class Untuned(ValueMixing):
    name, presets_from = "untuned", None
    make_mixer = VDN.make_mixer


@pytest.fixture
def planned(monkeypatch):
    """The settings of the runs of a sweep, which then trains none of them."""
    configs = []

    def note(todo, count, address):
        configs.extend(todo)
        raise KeyboardInterrupt

    monkeypatch.setattr(pool, "_workers", note)
    return configs


def warned(caplog):
    return [r.message for r in caplog.records if r.levelno == logging.WARNING and "no effect" in r.message]


@pytest.mark.parametrize(
    ("change", "lost"),
    [({"algo.graph_width": 20}, "backend"), ({"algo.critic_encoder": "gru"}, "shared_critic")],
)
def test_a_change_that_undoes_a_presets_speed_is_warned_of(change, lost, caplog, tmp_path):
    small = {"collect.envs": 2, "rollout.length": 4, "eval.episodes": 1, "algo.minibatches": 1}
    marl_runner.train("combat-3s_vs_5z", steps=1, settings=small | change, out=tmp_path, progress=False)
    (warning,) = warned(caplog)
    assert warning.startswith(f"algo.{lost} has no effect")


@pytest.mark.parametrize(
    ("algo", "env", "given"),
    [
        ("vdn", "spread", {"env.team_reward": "sum"}),
        ("vdn", "spread", {"env.args.max_steps": 3, "env.max_steps": 2}),
        ("vdn", "penalty", {"rollout.length": 16}),  # The default, but the user expects it to count.
        ("vdn", "penalty", {"collect.timeout": 5}),
        ("vdn", f"{FILE}:Paying", {"env.codes": ["image"]}),
        ("iql", "gym:CartPole-v1", {"env.team_reward": "sum"}),
        ("iac", "penalty", {"algo.epochs": 2}),
        ("ippo", "penalty", {"replay.capacity": 500}),
    ],
)
def test_an_ignored_setting_is_named_once(algo, env, given, train, caplog):
    train(algo, env, 1, settings={"eval.episodes": 1, "collect.envs": 1, "fit": False} | given)
    (warning,) = warned(caplog)
    assert warning.startswith(f"{next(iter(given))} has no effect: ")


def test_a_saved_config_is_warned_of_only_where_it_was_edited(train, caplog):
    config = train("vdn", "penalty", 1, settings={"algo.encoder": "gru"}).folder / "config.toml"
    marl_runner.train(config, steps=2, progress=False)
    assert not warned(caplog)
    config.write_text(config.read_text().replace("\nlength = 16", "\nlength = 5"))
    marl_runner.train(config, progress=False)
    marl_runner.resume(config.parent, progress=False)
    assert [warning.split()[0] for warning in warned(caplog)] == ["rollout.length"] * 2


def test_scoring_names_what_it_ignores(train, marl):
    folder = train("vdn", "penalty", 1).folder
    status, _, err = marl(f"eval {folder}/policy.safetensors --best --episodes 1e1 --set front.episodes=2")
    assert status == 0 and "--best has no effect" in err and "front.episodes has no effect" in err
    assert "no effect" not in marl(f"eval {folder} --best --episodes 1")[2]


def test_a_flags_time_limit_beats_a_files():
    with pytest.warns(UserWarning, match="env.max_steps"):
        env = load_config({"env": {"name": "spread", "max_steps": 2}}, {"env.args.max_steps": 3}).env
    assert (env.max_steps, env.args["max_steps"]) == (None, 3)


def test_flags_beat_a_sweeps_cases_and_those_its_file(marl, planned, tmp_path):
    (tmp_path / "s.toml").write_text(SWEEP)
    marl("sweep s.toml")
    assert [(c.steps, c.algo.lr, c.algo.gamma) for c in planned] == [(400, 0.01, 0.1), (400, 0.01, 0.2)]
    err = marl("sweep s.toml --steps 200 --set algo.lr=0.5 --set algo.gamma=0.3")[2]
    (config,) = planned[2:]
    assert (config.steps, config.algo.lr, config.algo.gamma) == (200, 0.5, 0.3)
    assert config.checkpoint.keep_replay and "seed has no effect" in err
    assert "replaces the cases' own values of algo.gamma, algo.lr, steps" in err


def test_lists_may_have_spaces_and_a_sweep_takes_steps(marl, planned):
    marl("sweep --algo vdn, iql --env penalty --seeds 1 , 2 --jobs 1e0")
    assert [(c.algo.name, c.seed) for c in planned] == [("vdn", 1), ("iql", 1), ("vdn", 2), ("iql", 2)]
    assert not planned[0].checkpoint.keep_replay
    assert "as in --seeds 1,2" in marl("sweep --algo vdn --seeds 1 2")[2]
    with pytest.raises(KeyboardInterrupt):
        marl_runner.sweep(algos=["vdn"], envs=["penalty"], steps=1e3)
    assert planned[-1].steps == 1000


def test_a_sweep_over_an_ignored_setting_warns_before_it_starts(marl, planned):
    err = marl("sweep --algo iac,ippo --env penalty --vary algo.epochs=1,2")[2]
    assert err.count("algo.epochs has no effect") == 1 and "With iac, algo.epochs" in err


def test_a_sweep_says_when_its_methods_differ_in_more_than_their_algorithm(marl, planned, caplog):
    with pytest.raises(KeyboardInterrupt):
        marl_runner.sweep(algos=["vdn", Untuned], envs=["penalty"])
    assert "differ in more than their algorithm: in steps" in caplog.text
    assert "vdn starts from the preset penalty; untuned has no preset" in caplog.text
    same = " ".join(f"--set {key}={value}" for key, value in TINY.items())
    assert "differ in more" not in marl(f"sweep --algo vdn,iql --env {FILE}:Paying {same}")[2]
