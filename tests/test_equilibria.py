"""Exploitability is exact, by OpenSpiel's judgement, and mmd brings it down."""

import numpy as np
import pytest

from marl_runner import evaluate, load_policy

pytestmark = pytest.mark.usefixtures("no_figures")


def judged(run, name, sample):
    """Fill OpenSpiel's own table by leading the loaded policy down every history, and ask OpenSpiel."""
    pyspiel = pytest.importorskip("pyspiel")
    from open_spiel.python.algorithms.exploitability import exploitability
    from open_spiel.python.policy import TabularPolicy

    table, policy = TabularPolicy(game := pyspiel.load_game(name)), load_policy(run).policy

    def visit(state, memories):
        if state.is_terminal() or state.is_chance_node():
            for action in state.legal_actions():
                visit(state.child(action), memories)
            return
        player, memory = state.current_player(), memories.get(state.current_player())
        frame = {
            "obs": np.array([[state.information_state_tensor() + np.eye(2)[player].tolist()]], np.float32),
            "action_mask": np.array([[state.legal_actions_mask()]], bool),
            "alive": np.array([[True]]),
            "first": np.array([[memory is None]]),
        }
        greedy, after, _ = policy.act(frame, memory)
        chances = (
            policy.probabilities(frame, memory)
            if sample
            else np.eye(game.num_distinct_actions())[greedy.numpy()]
        )
        table.policy_for_key(state.information_state_string())[:] = np.asarray(chances)[0, 0]
        for action in state.legal_actions():
            visit(
                state.child(action),
                memories | {player: after | {"last_action": after["last_action"] * 0 + action}},
            )

    visit(game.new_initial_state(), {})
    return exploitability(game, table)


@pytest.mark.parametrize(
    ("game", "algo", "settings"),
    [
        ("kuhn_poker", "mmd", {"algo.encoder": "gru", "algo.last_action": True, "algo.action_gain": 3}),
        pytest.param("kuhn_poker", "iql", {}, marks=pytest.mark.slow),
        pytest.param("leduc_poker", "mmd", {"algo.action_gain": 3}, marks=pytest.mark.slow),
    ],
)
def test_openspiel_finds_the_same_exploitability(train, game, algo, settings):
    pytest.importorskip("pyspiel")
    run = train(algo, f"openspiel:{game}", 64, settings=settings | {"collect.envs": 4})
    found = evaluate(run, episodes=1)["exploitability"]
    assert found == pytest.approx(judged(run, game, sample=algo == "mmd"), abs=1e-5)
    assert run.summary["eval"]["score"] == pytest.approx(-found)


@pytest.mark.slow
def test_without_a_trailing_magnet_mmd_settles_where_its_entropy_puts_it(train):
    """At a temperature of 0.2 that is the logit equilibrium, which is still 0.065 from Nash."""
    exact = {"algo.magnet_weight": 0, "algo.entropy": 0.2, "algo.normalise_advantage": False}
    steady = {"algo.reward_unit": 1, "algo.kl_weight": 5, "algo.hidden": [16], "collect.envs": 256}
    run = train("mmd", "biased-rps", 1_200_000, settings=exact | steady)
    flags = {name: np.ones((1, 2), bool) for name in ("alive", "first")}
    frame = flags | {"obs": np.ones((1, 2, 1), np.float32), "action_mask": np.ones((1, 2, 3), bool)}
    chances = load_policy(run).policy.probabilities(frame).numpy()
    assert chances[0] == pytest.approx(np.tile([0.28889, 0.48725, 0.22386], (2, 1)), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "uniform", "most"),
    [("biased-rps", 100_000, 1 / 3, 0.05), ("openspiel:kuhn_poker", 100_000, 11 / 24, 0.05)],
)
def test_mmd_nears_the_equilibrium_which_greedy_play_throws_away(train, env, steps, uniform, most):
    if env.startswith("openspiel"):
        pytest.importorskip("pyspiel")
    run = train(None, env, steps)
    assert run.summary["algo"] == "mmd" and run.summary["random"]["score"] == pytest.approx(-uniform)
    assert evaluate(run, episodes=1)["exploitability"] < most
    assert evaluate(run, episodes=1, sample=False)["exploitability"] >= 1 / 6 - 1e-9
