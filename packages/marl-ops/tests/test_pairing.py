import itertools
import math

import pytest
import torch

from marl_ops import (
    bounded_log_softmax,
    bounded_softmax,
    inverse_cdf,
    pair_log_prob,
    partition_log_prob,
)
from marl_ops.sampling import coupled_probs


def logs(probs):
    return torch.tensor(probs).log().clamp(min=-1e9)


def test_the_marginal_of_three_agents_sums_over_every_route():
    selector, members = logs([0.2, 0.3, 0.5]), torch.tensor([[1, 2], [0, 2], [0, 1]])
    pairs = logs([[1, 0, 0, 0, 0], [0.6, 0.1, 0.1, 0.1, 0.1], [0.2, 0.4, 0.1, 0.1, 0.2]])
    actions = torch.tensor(list(itertools.product(range(2), repeat=3)))
    own = logs([[0.7, 0.3], [0.4, 0.6], [0.5, 0.5]])[torch.arange(3), actions]
    together = pair_log_prob(pairs[None, :, None], actions[:, members], own[:, members])
    uses = torch.eye(3).bool().repeat(1, 2)  # Partition z is pair z, and agent z alone.
    log_probs = partition_log_prob(selector, torch.cat([together, own], 1), uses)
    # P(000) = .2 (.4 * .5) .7 + .3 (.1 + .6 * .7 * .5) .4 + .5 (.4 + .2 * .7 * .4) .5 = .028 + .0372 + .114
    expected = [0.1792, 0.1792, 0.1438, 0.1438, 0.0658, 0.0658, 0.1112, 0.1112]
    assert log_probs.exp().tolist() == pytest.approx(expected, abs=1e-6)
    assert log_probs[0].item() == pytest.approx(-1.719253, abs=1e-6)


def test_a_shared_number_makes_close_distributions_agree():
    first, second = torch.tensor([0.5, 0.3, 0.2]), torch.tensor([0.4, 0.4, 0.2])
    expected = torch.tensor(
        [[0.4, 0.1, 0], [0, 0.3, 0], [0, 0, 0.2]]
    )  # They agree 0.9 of the time, not 0.36.
    torch.testing.assert_close(coupled_probs(first, second), expected)
    draws = (torch.arange(1000) + 0.5) / 1000
    drawn = 3 * inverse_cdf(first, draws) + inverse_cdf(second, draws)
    torch.testing.assert_close(drawn.bincount(minlength=9).view(3, 3) / 1000, expected)


def test_a_draw_never_lands_on_an_impossible_index():
    probs = torch.tensor([0, 0.5, 0, 0.499, 0])
    assert inverse_cdf(probs, torch.tensor([0, 0.5, 0.9999])).tolist() == [1, 3, 3]


def test_members_with_different_copies_are_integrated_over_their_shared_number():
    copies = logs([[0.5, 0.5, 0, 0, 0], [0.25, 0, 0, 0, 0.75]])
    actions = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    own = logs([[0.2, 0.8], [0.6, 0.4]])[torch.arange(2), actions]
    # Below .25 both delegate. Up to .5 the first delegates and the second plays 1. Then they play (0, 1).
    expected = [0.25 * 0.12, 0.25 * 0.08 + 0.25 * 0.2 + 0.5, 0.25 * 0.48, 0.25 * 0.32 + 0.25 * 0.8]
    assert pair_log_prob(copies[None], actions, own).exp().tolist() == pytest.approx(expected)


def test_two_equal_copies_give_the_value_and_gradient_of_one():
    logits = torch.randn(6, 1, 10, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    actions, own = torch.tensor([[2, 1]]).expand(6, 2), torch.full((6, 2), -1.0).double()
    one, two = (pair_log_prob(logits.log_softmax(-1).repeat(1, copies, 1), actions, own) for copies in (1, 2))
    torch.testing.assert_close(one, two)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), logits) for result in (one, two)))


def test_a_controller_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match=r"1 \+ U \* U"):
        pair_log_prob(torch.zeros(1, 9), torch.zeros(2).long(), torch.zeros(2))


def test_the_bounded_logarithm_has_an_epsilon_for_each_row_and_finite_gradients():
    logits = torch.tensor([[1.0, 2, 3]] * 2 + [[1e4, -1e4, math.nan]], requires_grad=True)
    mask = torch.tensor([True, True, False]).expand(3, 3)
    log_probs = bounded_log_softmax(logits, mask, torch.tensor([0, 0.5, 1]))
    expected = torch.tensor([[0.268941, 0.731059, 0], [0.384471, 0.615529, 0], [0.5, 0.5, 0]])
    torch.testing.assert_close(log_probs.exp(), expected)
    torch.testing.assert_close(bounded_log_softmax(logits, mask).exp(), bounded_softmax(logits, mask, 0))
    assert torch.autograd.grad(log_probs.logsumexp(0).sum(), logits)[0].isfinite().all()
