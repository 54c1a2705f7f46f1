"""Each agent's return, when it has a reward of its own."""

import numpy as np
import pytest
import torch

import marl_algos
from marl_algos.core.batches import StepRows
from marl_algos.core.units import RewardUnits
from marl_algos.parts import Sizes

TASK = Sizes(2, 2, 1, 1, {"obs": (1,)}, own_rewards=True)


def rows_in_which_one_leaves():
    """Two steps, after which time is up. Agent 1 leaves in the first."""
    alive = np.array([[[1, 1]], [[1, 0]], [[1, 0]]], bool)
    batch = {
        "alive": alive,
        "first": np.zeros_like(alive),
        **dict.fromkeys(("action", "last_action"), np.zeros((2, 1, 2), np.int16)),
        "reward": np.zeros((2, 1, 1), np.float32),
        "agent_reward": np.array([[1, 2], [4, 0]], np.float32).reshape(2, 1, 2, 1),
        "terminated": np.zeros((2, 1), bool),
        "truncated": np.array([[False], [True]]),
        "valid": np.ones((2, 1), bool),
    }
    rows = StepRows(batch, ["alive", "first"], torch.device("cpu"), own_rewards=True)
    return rows, rows.select(rows.steps["agent_reward"])[..., 0]


def test_an_agents_return_ends_when_it_leaves():
    rows, reward = rows_in_which_one_leaves()
    returns = rows.returns(reward, torch.full((2, 2), 100.0), gamma=0.5, lam=1.0)
    assert returns.tolist() == [[1 + 0.5 * (4 + 50), 2], [4 + 50, 0]]


def test_an_agent_cannot_escape_the_offset_by_leaving():
    rows, reward = rows_in_which_one_leaves()
    assert RewardUnits(offset=1, gamma=0.5).learned(reward, rows)[0].tolist() == [0, 0]


@pytest.mark.parametrize("name", ["VDN", "QMIX", "QPLEX", "QTRAN", "DCG", "COMA", "CentralV", "JAL"])
def test_a_method_that_needs_one_reward_says_so(name):
    with pytest.raises(ValueError, match="needs one reward for the whole team"):
        getattr(marl_algos, name)().make_policy(TASK)
