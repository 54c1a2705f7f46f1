"""The picture of the agents and the items."""

import numpy as np

from marl_envs.tasks.board import BLUE, GREEN, ORANGE, VIOLET, YELLOW, Board

ITEM_COLOURS = (ORANGE, GREEN, YELLOW)


def picture(grid: np.ndarray) -> np.ndarray:
    """Draw a map [rows, columns] with -1 and -2 for the agents, and 1 to 3 for the kinds of item."""
    board = Board(np.ones(grid.shape, bool))
    for value, colour in enumerate(ITEM_COLOURS, 1):
        for place in np.argwhere(grid == value):
            board.diamond(place, 0.36, colour)
    for value, colour in ((-1, BLUE), (-2, VIOLET)):
        for place in np.argwhere(grid == value):
            board.agent(place, colour)
    return board.image
