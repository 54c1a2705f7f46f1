"""The picture of the arriving cars, the lanes and the car that left."""

import colorsys

import numpy as np

from marl_envs.tasks.board import BLUE, GREEN, GREY, LIT, ORANGE, VIOLET, WHITE, YELLOW, Board, Colour

CAR_COLOURS = (BLUE, ORANGE, GREEN, YELLOW, VIOLET, WHITE)


def picture(arriving: np.ndarray, lanes: np.ndarray, released: int) -> np.ndarray:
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
