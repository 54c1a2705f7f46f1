"""The picture of a hunt."""

import numpy as np

from marl_envs.tasks.board import GREEN, LIT, ORANGE, RED, VIOLET, WHITE, Board


def picture(
    size: int, predators: np.ndarray, prey: np.ndarray, sight: int, coin: np.ndarray | None
) -> np.ndarray:
    """Draw the animals at their (row, column) [N, 2]. The ghost task's `coin` is (value, row, column)."""
    board, seen = Board(np.ones((size, size), bool)), np.zeros((size, size), bool)
    for row, column in predators:
        seen[max(row - sight, 0) : row + sight + 1, max(column - sight, 0) : column + sight + 1] = True
    board.tiles(seen, LIT)
    if coin is not None:  # It fills the cell, so it still shows around an animal.
        board.box(coin[1:], 0.96, 0.96, GREEN if coin[0] > 0 else RED)
        board.sign(coin[1:], WHITE, plus=coin[0] > 0)
    for hunter, hunted in np.argwhere(abs(predators[:, None] - prey).sum(-1) == 1):
        height, width = np.where(predators[hunter] == prey[hunted], 0.1, 1)
        board.box((predators[hunter] + prey[hunted]) / 2, height, width, WHITE, corner=0)
    for place in prey:
        board.diamond(place, 0.36, ORANGE if coin is None else VIOLET)
    for place in predators:
        board.agent(place)
    return board.image
