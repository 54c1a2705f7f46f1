"""Matrix games in which each of two players has payoffs of its own."""

import numpy as np

from marl_envs.frames import Frame
from marl_envs.interface import EnvSpec, Outcome
from marl_envs.tasks.base import ArrayTask, agent_names, full_team_frame, untimed_outcome


class Bimatrix(ArrayTask):
    """One step, which pays the players `first` and `second` [U, U], indexed by their two actions."""

    def __init__(self, num_envs: int, first: np.ndarray, second: np.ndarray, team_reward: str) -> None:
        self._payoffs = np.stack([first, second], -1)[..., None].astype(np.float32)
        self._divisor = 1 if team_reward == "sum" else 2
        spec = EnvSpec(
            agents=agent_names("player", 2),
            obs_shapes={"obs": (1,)},
            n_actions=len(first),
            state_size=1,
            max_steps=1,
            extras=("agent_reward",),
            own_rewards=team_reward == "own",
        )
        super().__init__(spec, num_envs)

    def _reset(self, seeds: np.ndarray, copies: np.ndarray) -> Frame:
        return self._frame(len(copies), first=True)

    def _step(self, actions: np.ndarray, copies: np.ndarray) -> Outcome:
        paid, ended = self._payoffs[actions[:, 0], actions[:, 1]], np.ones(len(copies), bool)
        frame = self._frame(len(copies), first=False)
        return untimed_outcome(frame, paid.sum(1) / self._divisor, ended, agent_reward=paid)

    def _frame(self, count: int, *, first: bool) -> Frame:
        obs, mask = np.ones((count, 2, 1), np.int8), np.ones((count, 2, self.spec.n_actions), bool)
        return full_team_frame(obs, np.ones((count, 1), np.int8), mask, first=first)


def prisoners_dilemma(num_envs: int = 1, team_reward: str = "own") -> Bimatrix:
    """One step: each gets 3 if both cooperate and 1 if both defect, but a lone defector takes 4 to 0."""
    payoffs = np.array([[3, 0], [4, 1]])
    return Bimatrix(num_envs, payoffs, payoffs.T, team_reward)


def biased_rps(num_envs: int = 1, team_reward: str = "own") -> Bimatrix:
    """Rock-paper-scissors in which rock wins 2 from scissors, so that paper is best half the time."""
    payoffs = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])
    return Bimatrix(num_envs, payoffs, -payoffs, team_reward)
