"""The hunts, item gathering and car resequencing."""

import colorsys

import numpy as np

from marl_envs.pictures.board import (
    BLUE,
    GREEN,
    GREY,
    LIT,
    ORANGE,
    RED,
    VIOLET,
    WHITE,
    YELLOW,
    Board,
    Colour,
)

ITEM_COLOURS = (ORANGE, GREEN, YELLOW)
CAR_COLOURS = (BLUE, ORANGE, GREEN, YELLOW, VIOLET, WHITE)


def hunt(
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


def item_gathering(grid: np.ndarray) -> np.ndarray:
    """Draw a map [rows, columns] with -1 and -2 for the agents, and 1 to 3 for the kinds of item."""
    board = Board(np.ones(grid.shape, bool))
    for value, colour in enumerate(ITEM_COLOURS, 1):
        for place in np.argwhere(grid == value):
            board.diamond(place, 0.36, colour)
    for value, colour in ((-1, BLUE), (-2, VIOLET)):
        for place in np.argwhere(grid == value):
            board.agent(place, colour)
    return board.image


def resequencing(arriving: np.ndarray, lanes: np.ndarray, released: int) -> np.ndarray:
    """Draw cars that travel to the right, from their colours' numbers. A negative number is no car.

    Args:
        arriving: [lookahead], the next car first.
        lanes: [lanes, depth], each front car first.
        released: The last car that left.
    """
    (n_lanes, depth), ahead = lanes.shape, len(arriving)
    nothing = -2
    cars = np.full((n_lanes, ahead + depth + 3), nothing)
    middle = (n_lanes - 1) // 2
    cars[middle, :ahead], cars[:, ahead + 1 : -2], cars[middle, -1] = arriving[::-1], lanes[:, ::-1], released
    board = Board(cars != nothing)
    for column in (ahead, ahead + depth + 1):  # The tracks that join the lanes.
        board.box(((n_lanes - 1) / 2, column), n_lanes - 0.4, 0.08, GREY, corner=0.04)
    for row, column in np.argwhere(cars >= 0):
        board.box((row, column), 0.5, 0.82, _car_colour(cars[row, column]), corner=0.16)
        board.box((row, column + 0.19), 0.36, 0.12, LIT, corner=0.04)
    return board.image


def _car_colour(number: int) -> Colour:
    if number < len(CAR_COLOURS):
        return CAR_COLOURS[number]
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618 % 1, 0.8, 0.9 - 0.2 * (number % 3))
    return round(255 * red), round(255 * green), round(255 * blue)
