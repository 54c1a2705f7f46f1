"""Turn-based games, a policy's seats in a game, and exact best responses."""

import itertools
from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv

from marl_envs import EnvError, TeamLayout, View, make_env
from marl_envs.parts import Seating, matrix_form, random_actions

TIC_TAC_TOE = "pettingzoo:pettingzoo.classic.tictactoe_v3"


class Knockout(AECEnv):
    """Three take turns. Action 1 knocks the next one out, who pays 1. Each sees only its own number."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = [1, 2, 3]

    def observation_space(self, agent):
        return spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([agent], np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.infos = [1, 2, 3], 1, {1: {}, 2: {}, 3: {}}
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        place = self.agents.index(self.agent_selection)
        following = self.agents[(place + 1) % len(self.agents)]
        self.rewards = {agent: -action * (agent == following) for agent in self.agents}
        self.terminations = {
            a: bool(action) and (a == following or len(self.agents) == 2) for a in self.agents
        }
        self.agent_selection = self.agents[(place + 1 + action) % len(self.agents)]
        return self._deads_step_first()


def test_only_the_mover_is_shown_and_a_player_who_is_out_is_passed_over():
    env = make_env(Knockout)
    frames = [env.reset([0])]
    outcomes = [env.step(np.full((1, 3), action)) for action in (1, 0, 0, 1)]
    frames += [outcome.frame for outcome in outcomes]
    assert [f["obs"][0, :, 0].tolist() for f in frames] == [
        [1, 0, 0],
        [0, 0, 3],
        [1, 0, 0],
        [0, 0, 3],
        [0] * 3,
    ]
    assert all((f["acting"] == (f["obs"][..., 0] > 0)).all() for f in frames)
    assert [f["alive"].sum() for f in frames] == [3, 2, 2, 2, 0]
    assert [f["first"].sum() for f in frames] == [3, 1, 0, 0, 0]
    assert sum(o.extras["agent_reward"] for o in outcomes).ravel().tolist() == [-1, -1, 0]
    assert [o.terminated[0] for o in outcomes] == [False, False, False, True]


def test_a_turn_based_game_takes_no_stack():
    with pytest.raises(EnvError, match="encoder=gru"):
        make_env(Knockout, view=View(stack=2))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("openspiel:leduc_poker", {}),
        ("pettingzoo:pettingzoo.classic.hanabi_v5", {"colors": 2, "hand_size": 2}),
    ],
)
def test_a_card_game_is_restored_in_the_middle_of_a_deal(name, args):
    pytest.importorskip("pyspiel"), pytest.importorskip("shimmy")
    env, other = (make_env(name, args=args) for _ in range(2))
    last_legal = lambda frame: frame["action_mask"].cumsum(-1).argmax(-1)  # noqa: E731
    frame = env.step(last_legal(env.reset([2**32 - 1]))).frame
    other.load_state_dict(env.state_dict())
    ours, theirs = (own.step(last_legal(frame)).frame for own in (env, other))
    assert all(np.array_equal(ours[field], theirs[field]) for field in ours)


@pytest.mark.slow
def test_random_tic_tac_toe_ends_as_often_as_it_must_in_each_way():
    env, rng, results = make_env(TIC_TAC_TOE), np.random.default_rng(0), []
    for seed in range(4000):
        frame, outcome = env.reset([seed]), None
        while outcome is None or not outcome.done[0]:
            frame = (outcome := env.step(random_actions(frame["action_mask"], None, rng))).frame
        results.append(outcome.extras["agent_reward"][0, 0, 0])
    shares = [results.count(result) / len(results) for result in (1, 0, -1)]
    assert shares == pytest.approx([737 / 1260, 8 / 63, 121 / 420], abs=0.025)


def test_openspiel_names_its_mistakes():
    pytest.importorskip("pyspiel")
    with pytest.raises(EnvError, match="Did you mean 'kuhn_poker'"):
        make_env("openspiel:kuhn_poke")
    with pytest.raises(EnvError, match="Did you mean 'players'"):
        make_env("openspiel:kuhn_poker", args={"player": 3})
    assert make_env("openspiel:kuhn_poker(players=3)").game_tree() is None


def tree_of(name):
    pytest.importorskip("pyspiel")
    return make_env(f"openspiel:{name}").game_tree()


def test_kuhn_poker_has_its_known_values():
    tree = tree_of("kuhn_poker")
    assert len(tree.players) == 12 and tree.values(tree.uniform()) == pytest.approx([1 / 8, -1 / 8])
    assert tree.best_responses(tree.uniform()) == pytest.approx([1 / 2, 5 / 12])
    assert tree.exploitability(tree.uniform()) == pytest.approx(11 / 24)
    seen = tree.frames["obs"][np.arange(12), tree.players]
    card, faces_bet = seen[:, 2:5].argmax(1), seen[:, [6, 8]].any(1)
    bets = np.where(faces_bet, np.array([0, 1 / 3, 1])[card], tree.players * np.array([1 / 3, 0, 1])[card])
    equilibrium = np.stack([1 - bets, bets], 1)
    assert tree.exploitability(equilibrium) < 1e-12 and tree.values(equilibrium)[0] == pytest.approx(-1 / 18)
    pure = (np.eye(2)[list(actions)] for actions in itertools.product(range(2), repeat=12))
    assert min(map(tree.exploitability, pure)) == pytest.approx(1 / 6)


def test_leduc_poker_and_matching_pennies_have_theirs():
    leduc, pennies = tree_of("leduc_poker"), tree_of("matrix_mp")
    assert len(leduc.players) == 936 and leduc.exploitability(leduc.uniform()) == pytest.approx(2.373611)
    assert pennies.exploitability(np.array([[0.7, 0.3], [0.4, 0.6]])) == pytest.approx(0.2 + 0.1)


def test_a_matrix_game_is_recognised_only_if_it_is_zero_sum():
    tree = matrix_form(make_env("biased-rps"))
    assert tree.exploitability(tree.uniform()) == pytest.approx(1 / 3)
    assert tree.exploitability(np.tile([0.25, 0.5, 0.25], (2, 1))) == 0
    assert tree.exploitability(np.tile([0.28889, 0.48725, 0.22386], (2, 1))) == pytest.approx(
        0.06502, abs=2e-5
    )
    assert matrix_form(make_env("prisoners-dilemma")) is None


ACTIONS = {
    "plain": spaces.Discrete(3, start=1),
    "real": spaces.Box(0, 4, (2,)),
    "whole": spaces.Box(-2, 2, (1,), np.int64),
    "mixed": spaces.Dict(pick=spaces.MultiDiscrete([2, 5]), push=spaces.Box(-3, 1, (1,))),
}


def mixed_layout(view=None):
    seen = {agent: spaces.Box(0, 9, (size,)) for size, agent in enumerate(ACTIONS, 1)}
    return TeamLayout.from_spaces(seen, ACTIONS, form="pettingzoo", view=view)


@pytest.mark.parametrize(("slot", "agent"), list(enumerate(ACTIONS)))
def test_an_action_in_the_environments_own_form_is_played_as_it_is(slot, agent):
    joint, space = mixed_layout().joint, ACTIONS[agent]
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        played = joint.decode(slot, joint.encode(slot, action))
        assert spaces.flatten(space, played) == pytest.approx(spaces.flatten(space, action), abs=1e-6)
    with pytest.raises(ValueError, match="it must"):
        joint.encode(slot, "left")


def test_a_seat_has_the_sizes_and_the_kind_of_action_of_its_own_agents():
    layout, rows = mixed_layout(View(stack=2)), np.array([0])
    frame = layout.encode({agent: np.full(n, n) for n, agent in enumerate(ACTIONS, 1)}, {}, list(ACTIONS))
    frame |= {"first": frame["alive"], "obs": np.concatenate([frame["obs"], 2 * frame["obs"]], -1)}
    plain, real, joint = Seating(layout, [[0]]), Seating(layout, [[1]]), layout.joint.blank(1)
    assert real.view(frame, rows)["obs"].tolist() == [[[2, 2, 4, 4]]]
    assert plain.view(frame, rows)["action_mask"].tolist() == [[[True] * 3]]
    plain.place(np.array([[2]]), rows, joint)
    real.place(np.array([[[-1, 0.5]]]), rows, joint)
    played = layout.decode(joint[0].tolist(), ["plain", "real"])
    assert played["plain"] == 3 and played["real"].tolist() == [0, 3]
