import math

import pytest
import torch

from marl_ops import clipped_surrogate, envelope_loss, soft_value, value_loss


def test_the_surrogate_clips_gains_and_not_losses():
    log_ratio, advantage = torch.tensor([1.5, 1.5, 0.5, 0.5]).log(), torch.tensor([2.0, -2, 2, -2])
    assert clipped_surrogate(log_ratio, advantage, clip=0.2).tolist() == pytest.approx([2.4, -3, 1, -1.6])


def test_a_values_loss_is_squared_then_linear_and_gains_nothing_outside_its_bounds():
    value, target = torch.tensor([2.5, 0.0]), torch.tensor([3.0, 3])
    assert value_loss(value, target).tolist() == [0.25, 9]
    assert value_loss(value, target, huber_delta=1).tolist() == [0.25, 2 * (3 - 0.5)]
    # The first is held at 1, which is 2 short. Holding the second at 0.5 would flatter it.
    assert value_loss(value, target, bounds=(torch.tensor(0.5), torch.tensor(1.0))).tolist() == [4, 9]


def test_a_soft_value_is_the_mean_value_plus_the_weighted_entropy():
    value = soft_value(torch.tensor([0.5, 0.5]).log(), torch.tensor([1.0, 5]), alpha=2)
    assert value.item() == pytest.approx(3 + 2 * math.log(2))


def test_the_envelope_loss_blends_the_vectors_error_with_the_utilitys():
    # The mean square is (9 + 1) / 2, and the error in utility 0.25 * 3 - 0.75 * 1 = 0.
    loss = envelope_loss(torch.tensor([3.0, -1]), torch.tensor([[0.25, 0.75], [1, 0]]), beta=0.25)
    assert loss.tolist() == [0.75 * 5, 0.75 * 5 + 0.25 * 9]
