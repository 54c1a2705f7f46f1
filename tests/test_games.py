"""Own rewards, teams, self-play and turns, from the settings to a loaded policy."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import games
import marl_envs
import marl_runner
from games import Chase, Nim, Scripted, Tug
from marl_runner import Callback, UsageError, evaluate, load_config, load_policy, resume
from toys import At, logged, weights

pytestmark = pytest.mark.usefixtures("no_figures")

HUNT = {
    "teams.hunters": {"agents": ["hunter_*"], "algo": "qmix", "replay.batch_size": 16},
    "teams.prey": {"agents": ["prey"], "algo": "ippo", "rollout.length": 5},
    "collect.envs": 8,
    "eval.episodes": 16,
}
ONLY_HUNTERS = {"teams.hunters": HUNT["teams.hunters"], "teams.prey.agents": ["prey"]}


def script(name):
    return f"{games.__file__}:{name}"


@pytest.fixture(scope="module")
def hunt(tmp_path_factory):
    out = tmp_path_factory.mktemp("games") / "hunt"
    return marl_runner.train(env=script("Chase"), steps=1200, settings=HUNT, out=out, progress=False)


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    out = tmp_path_factory.mktemp("games") / "nim"
    return marl_runner.train(env=script("Nim"), steps=6000, out=out, progress=False)


class Batches(Callback):
    def __init__(self):
        self.seen = []

    def on_update_end(self, trainer, batch, update):
        self.seen.append((batch, update))


def test_a_move_is_paid_all_that_comes_before_the_next_and_is_discounted_once(train):
    plain = {"algo.gamma": 0.9, "algo.lam": 1, "algo.reward_unit": 1, "collect.envs": 1, "rollout.length": 4}
    train("ippo", Scripted, 4, settings=plain, callbacks=[batches := Batches()])
    [(batch, update)] = batches.seen
    assert batch["reward"][..., 0].T.tolist() == [[3, -5], [-2, 5]]
    assert batch["terminated"].T.tolist() == [[False, True]] * 2
    assert update.details["target"][:, 0].tolist() == pytest.approx([-1.5, 2.5, -5, 5])
    # Each sees the moves made, its own secret, and which seat it has.
    assert batch["obs"][:2, :, 0].tolist() == [[[0, 10, 1, 0], [1, 20, 0, 1]], [[2, 10, 1, 0], [3, 20, 0, 1]]]


def test_turns_need_not_alternate_and_a_move_stays_open_between_rollouts(train):
    args, settings = {"order": "baaab", "pay": [1, 2, 4, 8, 16]}, {"collect.envs": 1, "rollout.length": 3}
    train("ippo", Scripted, 6, args, settings, callbacks=[batches := Batches()])
    paid = [
        [b["reward"][b["valid"][:, seat], seat, 0].tolist() for seat in range(2)] for b, _ in batches.seen
    ]
    assert paid == [[[2, 4], []], [[24], [-15, -16]]]


def test_a_game_that_is_cut_short_leaves_each_player_a_last_observation(train):
    settings = {"collect.envs": 1, "rollout.length": 3, "env.max_steps": 3}
    train("ippo", Scripted, 3, settings=settings, callbacks=[batches := Batches()])
    [(batch, _)] = batches.seen
    assert not batch["terminated"].any() and batch["truncated"][1, 0] and batch["truncated"][0, 1]
    assert batch["obs"][2, 0, 0, :2].tolist() == [3, 10] and batch["obs"][1, 1, 0, :2].tolist() == [3, 20]


@pytest.mark.parametrize(
    "algo",
    ["mappo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("iql", "ippo", "iac", "masac"))],
)
@pytest.mark.parametrize(("rule", "each"), [("own", 1), ("sum", 3)])
def test_prisoners_defect_for_their_own_rewards_and_cooperate_for_the_sum(train, algo, rule, each):
    run = train(
        algo, "prisoners-dilemma", 2000 if "ppo" in algo else 8000, settings={"env.team_reward": rule}
    )
    assert evaluate(run, episodes=1)["agent_return_mean"] == {"player_0": each, "player_1": each}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["mappo", "isac", "masac", "maddpg", "matd3"])
@pytest.mark.parametrize(("rule", "best"), [("own", 0.5), ("mean", -1 / 6)])
def test_under_a_central_critic_each_agent_serves_its_own_reward(train, algo, rule, best):
    run = train(algo, Tug, 12_000 if algo == "mappo" else 2500, settings={"env.team_reward": rule})
    actions = load_policy(run).act({"left": 0, "right": 0})
    assert [own.item() for own in actions.values()] == pytest.approx([best, best], abs=0.2)


def test_self_play_finds_the_winning_moves_from_either_seat(nim):
    policy = load_policy(nim)
    for player in "ab":
        for stones in (1, 2, 4, 5):
            seen = {"observation": stones, "action_mask": np.array([1, stones > 1])}
            assert policy.act({player: seen}) == {player: stones % 3 - 1}
    first, last = nim.rows[0], nim.rows[-1]
    assert last["eval/score"] > first["eval/score"] + 0.3
    assert last["eval/against_past/return_mean"] >= 0 and last["eval/return_mean"] == 0
    best = load_policy(nim, best=True).policy.notes["score"]
    assert best == max(row["eval/score"] for row in nim.rows)


def test_a_score_against_others_is_of_each_seat_in_turn(nim):
    scores = evaluate(nim, episodes=200, against="random")
    assert scores["win_rate"] + scores["loss_rate"] == 1 and scores["win_rate"] > 0.7
    assert scores["return_mean"] == pytest.approx(np.mean(list(scores["agent_return_mean"].values())))
    assert scores["teams"].keys() == {"a", "b"}
    assert evaluate(nim, episodes=200, against=script("perfect_nim"))["win_rate"] < 0.6


def test_teams_learn_with_their_own_methods_and_kinds_of_action(hunt):
    config = load_config(hunt.folder / "config.toml")
    assert [config.of_team(name).algo.name for name in config.teams] == ["qmix", "ippo"]
    scores, untrained = evaluate(hunt, episodes=4), hunt.rows[0]
    assert scores["teams"]["hunters"]["return_mean"] == 3 > untrained["eval/teams/hunters/return_mean"]
    assert scores["agent_return_mean"]["prey"] > -6.6  # A prey that has learned nothing loses 7.5.
    assert {"train/teams/hunters/loss", "train/teams/prey/actor_loss"} <= hunt.rows[-1].keys()
    observations, _ = Chase().reset(seed=0)
    assert load_policy(hunt).act(observations).keys() == observations.keys()
    assert load_policy(hunt, team="prey").act(observations).keys() == {"prey"}
    assert evaluate(hunt.folder / "teams" / "prey", against="random")["teams"].keys() == {"prey"}


def test_a_script_gets_its_observation_and_its_action_is_played_as_it_is(train):
    settings = ONLY_HUNTERS | {"teams.prey.policy": script("steady_prey"), "teams.hunters.team_reward": "sum"}
    scores = evaluate(train(None, Chase, 64, settings=settings), episodes=8)
    assert scores["agent_return_mean"]["prey"] == pytest.approx(-scores["return_mean"])


def test_a_saved_opponent_does_not_learn_and_outlasts_its_run(train, hunt, tmp_path):
    source = shutil.copytree(hunt.folder, tmp_path / "source")
    run = train(None, Chase, 64, settings=ONLY_HUNTERS | {"teams.prey.policy": "source"})
    shutil.rmtree(source)
    resume(run, steps=128, progress=False)
    assert weights(run.folder / "teams" / "prey") == weights(hunt.folder / "teams" / "prey")
    assert evaluate(run, episodes=2)["teams"].keys() == {"hunters", "prey"}


POOL = {"self_play": {"past_share": 0.7, "pool": 2, "every": 24}, "collect.envs": 4}
RESUMED = {
    "turns with a memory": ("ippo", Nim, POOL | {"algo.encoder": "gru", "rollout.length": 5}),
    "two teams": (None, Chase, HUNT | POOL),
    "a script": (None, Chase, ONLY_HUNTERS | {"teams.prey.policy": script("restless_prey")}),
    "replayed turns": ("iql", Nim, POOL | {"replay.batch_size": 8}),
    "a magnet": ("mmd", "biased-rps", POOL | {"rollout.length": 4}),
    "whole teams": ("mappo", "combat:3m", POOL | {"env.args.two_sided": True, "eval.episodes": 2}),
    "workers": ("ippo", Nim, POOL | {"collect.workers": 2}),
}


@pytest.mark.parametrize(
    "case", [case if i < 1 else pytest.param(case, marks=pytest.mark.slow) for i, case in enumerate(RESUMED)]
)
def test_a_resumed_game_is_the_same_bit_for_bit(train, case, caplog):
    algo, env, settings = RESUMED[case]
    whole = train(algo, env, 240, settings=settings, out="whole")
    train(algo, env, 240, settings=settings, out="cut", callbacks=[At(120, marl_runner.Trainer.stop)])
    again = resume("cut", progress=False)
    results = ([{k: v for k, v in logged(run)[-1].items() if "train/" not in k}] for run in (again, whole))
    assert next(results) == next(results) and "inexactly" not in caplog.text
    for file in whole.folder.rglob("policy.safetensors"):
        assert weights(file.parent) == weights(again.folder / file.parent.relative_to(whole.folder))


def test_past_selves_keep_their_seat_for_an_episode_and_their_moves_are_not_learned(train):
    class Seats(Batches):
        def on_step(self, trainer, step):
            owners.append(step.frame["owner"])
            moves.update(step.frame["owner"][step.frame["acting"]].tolist())

    owners, moves = [], Counter()
    train("ippo", Scripted, 480, settings=POOL | {"rollout.length": 4}, callbacks=[batches := Seats()])
    episodes = np.array(owners).reshape(-1, 4, 4, 2)
    assert (episodes == episodes[:, :1]).all() and (episodes == 0).any(-1).all()
    assert 0.55 < (episodes[1:] != 0).any(-1).mean() < 0.85 and (episodes != 0).any((0, 1, 2)).all()
    assert sum(batch["valid"].sum() for batch, _ in batches.seen) == moves[0] < 480


@pytest.mark.parametrize(
    ("algo", "env", "settings", "words"),
    [
        ("qmix", "prisoners-dilemma", {}, "qmix needs one reward"),
        ("coma", Chase, {"env.team_reward": "own", "env.bins": 3}, "coma needs one reward"),
        ("vdn", Nim, {"env.team_reward": "mean"}, "take turns"),
        ("envelope", Nim, {}, "scalar algorithm"),
        (
            None,
            Chase,
            {"teams.a.agents": "hunter_0,prey", "teams.b.agents": "hunter_*"},
            "hunter_0 is in two",
        ),
        (None, Chase, {"teams.a.agents": "hunter_*"}, "No team has prey"),
        (None, Chase, {"teams.a.agents": "*,wolf_*"}, r"'wolf_\*' in teams.a.agents matches no agent"),
        (None, Chase, {"teams.a.agent": "*"}, "Did you mean 'teams.a.agents'"),
        (None, Chase, {"teams.a.agents": "*", "teams.a.steps": 9}, "cannot differ between teams"),
        (None, Chase, {"teams.a.agents": "*", "teams.a.policy": "random"}, "nothing would learn"),
        (None, Chase, HUNT | {"teams.prey.same_as": "wolves"}, "no learner of its own|must name a team"),
        (None, Chase, ONLY_HUNTERS | {"teams.prey.policy": "nowhere"}, "There is nothing at"),
        (None, Chase, ONLY_HUNTERS | {"teams.prey.policy": script("needs_a_map")}, "takes 'board'"),
        (None, Chase, ONLY_HUNTERS | {"teams.prey.same_as": "hunters"}, "One policy cannot play"),
        ("ippo", Nim, {"eval.score": "exploitability"}, "needs a small zero-sum game"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(train, tmp_path, algo, env, settings, words):
    with pytest.raises((UsageError, marl_envs.EnvError), match=words):
        train(algo, env, 100, settings=settings, out="run")
    assert not (tmp_path / "run").exists()


def test_an_opponent_of_the_wrong_sizes_or_an_illegal_move_is_named(train, nim, hunt):
    with pytest.raises(UsageError, match=r"nim cannot play prey\. It was trained for a, b"):
        train(None, Chase, 100, settings=ONLY_HUNTERS | {"teams.prey.policy": str(nim.folder)})
    with pytest.raises(UsageError, match=r"cannot play a, b.*observations.*\(11,\).*\(12,\)"):
        evaluate(nim, settings={"env.args.most": 9})
    with pytest.raises(UsageError, match="hunt cannot play"):
        evaluate(nim, against=hunt)
    with pytest.raises(UsageError, match=r"takes_two returned 1 for b, but the action mask forbids it"):
        teams = {"teams.a.agents": "a", "teams.b": {"agents": "b", "policy": script("takes_two")}}
        train(None, Nim, 100, settings=teams)


def test_the_top_tables_are_defaults_and_a_saved_config_loads_as_it_was(tmp_path):
    teams = {"teams.a.agents": "x", "teams.a.algo": "qmix", "teams.b.agents": "y", "teams.b.algo.lr": 0.5}
    config = load_config({"algo": {"name": "ippo", "lr": 0.1, "entropy": 0.2}}, teams | {"algo.gamma": 0.5})
    a, b = (config.of_team(name).algo for name in "ab")
    assert (a.name, a.lr, a.gamma, b.name, b.lr, b.gamma, b.entropy) == (
        "qmix",
        0.1,
        0.5,
        "ippo",
        0.5,
        0.5,
        0.2,
    )
    again = load_config(config)
    assert again.flat() == config.flat() and again.of_team("b").given == config.of_team("b").given
    assert load_config(config, {"teams.a.policy": "random"}).algo == b


def test_cross_play_gives_a_table_and_a_picture(marl, nim, hunt):
    status, out, _ = marl("versus --episodes 40 --json", nim.folder, "random", script("perfect_nim"))
    table = json.loads(out)["tables"]["all seats"]
    assert status == 0 and table["rows"] == table["columns"] == ["nim", "random", "games.py:perfect_nim"]
    assert table["scores"][0][1]["return_mean"] > 0.3 > -0.3 > table["scores"][1][0]["return_mean"]
    assert Image.open("versus.png").width > 300
    tables = marl_runner.versus([hunt, "random"], episodes=4)["tables"]
    assert tables["hunters"]["scores"][0][1]["return_mean"] == 3 and tables.keys() == {"hunters", "prey"}


def test_a_self_play_policy_goes_on_in_one_seat_and_plays_no_other(train, nim):
    teams = {"teams.a.agents": "a", "teams.b": {"agents": "b", "policy": "random"}, "init_from": nim.folder}
    run = train(None, Nim, 1, settings=teams)
    assert run.rows[0]["eval/score"] > 0.5
    with pytest.raises(UsageError, match="cannot play b"):
        evaluate(run, against=run)
    assert marl_runner.versus([nim, run], episodes=2)["tables"].keys() == {"a", "b"}


def test_agents_who_learn_from_one_reward_are_scored_against_others_by_their_own(train):
    run = train("ippo", "prisoners-dilemma", 1500, settings={"env.team_reward": "sum"})
    assert evaluate(run, episodes=2, against=script("takes_two"))["return_mean"] == 0


def test_the_commands_speak_of_each_team(marl, hunt):
    assert "hunters  return 3.00" in marl("eval --episodes 2 --against random", hunt.folder)[1]
    assert "3.00 for hunters" in marl("watch --out hunt.gif", hunt.folder)[1]
    status, _, error = marl("export", hunt.folder)
    assert status == 2 and "--team NAME" in error


@pytest.mark.slow
def test_an_exported_mixed_strategy_gives_the_chances_that_a_loaded_one_draws_by(train, hunt):
    import onnxruntime

    run = train("mmd", "biased-rps", 2000)
    flags = {name: np.ones((1, 2), bool) for name in ("alive", "first")}
    frame = flags | {"obs": np.ones((1, 2, 1), np.float32), "action_mask": np.ones((1, 2, 3), bool)}
    session = onnxruntime.InferenceSession(marl_runner.export(run).path)
    seen = {"observation": [1], "action_mask": [1, 1, 1]}
    (chances,), policy = session.run(["probabilities"], frame), load_policy(run)
    draws = Counter(policy.reset() or policy.act({"player_1": seen})["player_1"] for _ in range(2000))
    assert [draws[action] / 2000 for action in range(3)] == pytest.approx(chances[0, 1], abs=0.04)
    assert marl_runner.export(hunt, team="prey", out="prey.onnx").metadata["seats"] == [["prey"]]


@pytest.mark.slow
def test_a_sweep_of_teams_is_resumed_and_reported_by_its_score(tmp_path):
    arguments = {"settings": HUNT | {"env": script("Chase")}, "steps": 200, "seeds": [1, 2], "out": tmp_path}
    vary = {"teams.prey.algo.lr": [0.001, 0.01]}
    first, again = (marl_runner.sweep(**arguments, vary=vary) for _ in range(2))
    assert [len(runs) for runs in first.values()] == [2, 2] and first == again
    alone = {
        "env": script("Chase"),
        "algo": "ippo",
        "steps": 100,
        "out": tmp_path / "alone",
        "progress": False,
    }
    marl_runner.train(**alone)
    page = marl_runner.report([tmp_path]).read_text()
    assert "qmix and ippo" in page and "teams=hunters,prey" in page and "teams=none" in page
    assert "return against random play" in page and "lr=0.01" in page
