"""The rules of the dialogue task, as its simulator and its exact methods share them.

The tracker holds a whole-number score for each value of each slot, and believes in a value in proportion
to 7 ** score. Both noisy channels have that likelihood ratio, so the belief is the exact posterior.
"""

import numpy as np

from marl_envs.frames import Frame
from marl_envs.tasks.base import full_team_frame

SLOTS, VALUES, TURNS = 3, 4, 12
CONFIRM, OFFER, BYE = SLOTS, 2 * SLOTS, 2 * SLOTS + 1
"""Action k requests slot k, and action CONFIRM + k confirms it."""
N_ACTIONS = BYE + 1
SUCCESS = 20.0
HEARD_RIGHT, HEARD_WRONG = 0.7, 0.1
"""After a request, the chance of hearing the true value, and that of hearing each other one."""
ANSWER_RIGHT = 0.875
"""After a confirm, the chance of hearing the truthful answer."""

_WEIGHT_BY_GAP = 7.0 ** -np.arange(TURNS + 1)


def gaps_of(scores: np.ndarray) -> np.ndarray:
    """Return how far each of the `scores` [..., VALUES] lies behind its slot's best, in ascending order."""
    ranked = np.sort(-scores, -1)
    return ranked - ranked[..., :1]


def beliefs_of(gaps: np.ndarray) -> np.ndarray:
    """Return the beliefs [..., VALUES] that go with `gaps`, so the likeliest comes first."""
    weights = _WEIGHT_BY_GAP[gaps]
    return weights / weights.sum(-1, keepdims=True)


def legal_actions(gaps: np.ndarray, turn: np.ndarray | int) -> np.ndarray:
    """Return the mask [N, U] for `gaps` [N, SLOTS, VALUES] at `turn`, which is [N] or one for all."""
    decided, may_ask = gaps[..., 1] > 0, np.reshape(turn, (-1, 1)) < TURNS - 1
    mask = np.ones((len(gaps), N_ACTIONS), bool)
    mask[:, :CONFIRM] = may_ask
    mask[:, CONFIRM:OFFER] = may_ask & decided
    mask[:, OFFER] = decided.all(1)
    return mask


def frame_of(gaps: np.ndarray, turn: np.ndarray | int, *, first: bool) -> Frame:
    """Return what the agent sees: each slot's sorted belief, then the share of the turns that is used."""
    state = np.empty((len(gaps), SLOTS * VALUES + 1), np.float32)
    state[:, :-1] = beliefs_of(gaps).reshape(len(gaps), -1)
    state[:, -1] = turn / TURNS
    return full_team_frame(state[:, None].copy(), state, legal_actions(gaps, turn)[:, None], first=first)
