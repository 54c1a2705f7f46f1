"""A slot-filling dialogue with a simulated user, trading success against brevity."""

from collections.abc import Callable

import numpy as np

from marl_envs.frames import Frame
from marl_envs.fronts import check_gamma
from marl_envs.interface import EnvSpec, KnownFront, Outcome
from marl_envs.splitmix import uniform_draws
from marl_envs.tasks.base import ArrayTask, agent_names, check_legal, untimed_outcome
from marl_envs.tasks.dialogue import rules
from marl_envs.tasks.dialogue.model import exact_returns
from marl_envs.tasks.dialogue.rules import CONFIRM, OFFER, SLOTS, TURNS, VALUES
from marl_envs.tasks.dialogue.solver import coverage_set

REFERENCE = np.array([0.0, -TURNS - 1])
# A draw below the first edge hears the true value. Each edge that it passes moves on to the next value.
HEARING_EDGES = rules.HEARD_RIGHT + rules.HEARD_WRONG * np.arange(VALUES - 1)


class Dialogue(ArrayTask):
    """Find a user's three wishes through a noisy channel. Objectives: success and brevity.

    Actions 0 to 2 request a slot, 3 to 5 confirm one, 6 offers and 7 says goodbye. Each pays brevity -1,
    and a right offer pays success 20. An illegal action raises an error.
    """

    def __init__(self, num_envs: int = 1) -> None:
        size = SLOTS * VALUES + 1
        spec = EnvSpec(
            agents=agent_names("agent", 1),
            obs_shapes={"obs": (size,)},
            n_actions=rules.N_ACTIONS,
            state_size=size,
            max_steps=TURNS,
            n_objectives=2,
            has_state=False,
        )
        super().__init__(
            spec,
            num_envs,
            goal=np.zeros((num_envs, SLOTS), np.int64),
            noise=np.zeros((num_envs, TURNS)),
            scores=np.zeros((num_envs, SLOTS, VALUES), np.int64),
            turn=np.zeros(num_envs, np.int64),
            running=np.zeros(num_envs, bool),
        )

    def known_front(self, gamma: float) -> KnownFront:
        check_gamma(gamma)
        return KnownFront(coverage_set(gamma), REFERENCE, None)

    def exact_returns(
        self, act: Callable[[Frame, np.ndarray], np.ndarray], n_policies: int, gamma: float
    ) -> np.ndarray:
        check_gamma(gamma)
        if n_policies < 1:
            raise ValueError(f"n_policies={n_policies} must be at least 1.")
        return exact_returns(act, n_policies, gamma)

    def _reset(self, seeds: np.ndarray, copies: np.ndarray) -> Frame:
        draws = uniform_draws(seeds, SLOTS + TURNS)
        self.arrays["goal"][copies] = (VALUES * draws[:, :SLOTS]).astype(np.int64)
        self.arrays["noise"][copies] = draws[:, SLOTS:]
        self.arrays["scores"][copies] = self.arrays["turn"][copies] = 0
        self.arrays["running"][copies] = True
        return rules.frame_of(self.arrays["scores"][copies], 0, first=True)

    def _step(self, actions: np.ndarray, copies: np.ndarray) -> Outcome:
        goal, scores, turn, running = (self.arrays[n][copies] for n in ("goal", "scores", "turn", "running"))
        action, rows = actions[:, 0], np.arange(len(copies))
        check_legal(
            rules.legal_actions(rules.gaps_of(scores), turn) & running[:, None], action, "Copy", copies
        )

        slot, tops, noise = action % SLOTS, scores.argmax(-1), self.arrays["noise"][copies, turn]
        wanted, top, asks = goal[rows, slot], tops[rows, slot], action < OFFER
        heard = (wanted + np.searchsorted(HEARING_EDGES, noise, "right")) % VALUES
        says_yes = (top == wanted) == (noise < rules.ANSWER_RIGHT)
        requests = action < CONFIRM
        scores[rows, slot, np.where(requests, heard, top)] += asks * np.where(requests | says_yes, 1, -1)

        reward = np.full((len(copies), 2), -1.0)
        reward[:, 0] = rules.SUCCESS * ((action == OFFER) & (tops == goal).all(1))
        self.arrays["scores"][copies] = scores
        self.arrays["turn"][copies] = turn + 1
        self.arrays["running"][copies] = asks
        return untimed_outcome(rules.frame_of(rules.gaps_of(scores), turn + 1, first=False), reward, ~asks)
