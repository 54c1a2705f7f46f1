"""Small two-player games in sequence form, in which best responses are exact."""

import functools
from dataclasses import dataclass

import numpy as np

from marl_envs.frames import Frame

START = -1
"""The move before a player's first."""


@dataclass(frozen=True, eq=False)
class GameTree:
    """The N information sets and L endings of a game whose players forget nothing.

    A move is action u in information set n, and has the number n * U + u. A strategy is the probability
    [N, U] of each, and covers both players.
    """

    frames: Frame
    """[N, ...] what is shown in each information set."""
    players: np.ndarray
    """[N] whose it is, 0 or 1."""
    previous: np.ndarray
    """[N] that player's last move before it, or `START`."""
    last_moves: np.ndarray
    """[L, 2] each player's last move before an ending, or `START`."""
    payoffs: np.ndarray
    """[L, 2] each player's return there, times the probability that chance gives it."""

    @functools.cached_property
    def legal(self) -> np.ndarray:
        """[N, U] the moves that exist."""
        return self.frames["action_mask"][np.arange(len(self.players)), self.players]

    @functools.cached_property
    def levels(self) -> list[np.ndarray]:
        """The information sets in which a player has made no move yet, then one, and so on."""
        levels, parents = [np.flatnonzero(self.previous == START)], self.previous // self.legal.shape[1]
        while len(deeper := np.flatnonzero(np.isin(parents, levels[-1]))):
            levels.append(deeper)
        return levels

    def uniform(self) -> np.ndarray:
        """Return the strategy of random play."""
        return self.legal / self.legal.sum(1, keepdims=True)

    def values(self, strategy: np.ndarray) -> np.ndarray:
        """Return [2], each player's expected return."""
        return self._reach(strategy)[self.last_moves].prod(1) @ self.payoffs

    def best_responses(self, strategy: np.ndarray) -> np.ndarray:
        """Return [2], the most that each player can expect against the other's part of `strategy`."""
        reach, best = self._reach(strategy), np.zeros(2)
        for player in range(2):
            worth = np.zeros(len(reach))
            endings = self.payoffs[:, player] * reach[self.last_moves[:, 1 - player]]
            np.add.at(worth, self.last_moves[:, player], endings)
            by_set = worth[:START].reshape(self.legal.shape)
            for level in reversed(self.levels):
                # One action serves a whole information set. A choice for each history would be cheating.
                own = level[self.players[level] == player]
                np.add.at(worth, self.previous[own], np.where(self.legal[own], by_set[own], -np.inf).max(1))
            best[player] = worth[START]
        return best

    def exploitability(self, strategy: np.ndarray) -> float:
        """Return what a player gains on average by a best response. It is 0 at a Nash equilibrium alone."""
        return max(float(np.mean(self.best_responses(strategy) - self.values(strategy))), 0.0)

    def _reach(self, strategy: np.ndarray) -> np.ndarray:
        """Return [N * U + 1], the product of a player's own probabilities up to each move, and 1 for none."""
        reach = np.ones(self.legal.size + 1)
        by_set = reach[:START].reshape(self.legal.shape)
        for level in self.levels:
            by_set[level] = reach[self.previous[level], None] * strategy[level]
        return reach
