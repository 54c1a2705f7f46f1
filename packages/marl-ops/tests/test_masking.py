import math

import pytest
import torch
from torch.testing import assert_close

from marl_ops import masked_argmax, masked_entropy, masked_log_softmax, masked_softmax

MASK = torch.tensor([True, False, True])
any_illegal_value = pytest.mark.parametrize("illegal", [100.0, torch.inf, -torch.inf, torch.nan])


@any_illegal_value
def test_distribution_covers_the_legal_actions_only(illegal):
    # The legal weights are e^0 = 1 and e^(ln 3) = 3.
    logits = torch.tensor([0.0, illegal, math.log(3)])
    probs = torch.tensor([0.25, 0.0, 0.75])
    assert_close(masked_softmax(logits, MASK), probs)
    assert masked_softmax(logits, MASK)[1] == 0
    assert_close(masked_log_softmax(logits, MASK), probs.log())
    assert masked_entropy(logits, MASK).item() == pytest.approx(math.log(4) / 4 + 0.75 * math.log(4 / 3))
    assert masked_argmax(logits, MASK) == 2


@any_illegal_value
def test_illegal_actions_get_no_gradient(illegal):
    logits = torch.tensor([0.0, illegal, math.log(3)], requires_grad=True)
    # d log p_0 / dz = onehot(0) - p.
    (gradient,) = torch.autograd.grad(masked_log_softmax(logits, MASK)[0], logits)
    assert_close(gradient, torch.tensor([0.75, 0, -0.75]))
    # dH / dz_0 = -p_0 (log p_0 + H) = p_0 p_2 ln(p_2 / p_0) = 3/16 ln 3.
    (gradient,) = torch.autograd.grad(masked_entropy(logits, MASK), logits)
    assert_close(gradient, torch.tensor([1.0, 0, -1]) * 3 / 16 * math.log(3))


@pytest.mark.parametrize(
    ("values", "mask"), [([1e30, 0, -1e30], MASK), ([-1e30, 0, 5], torch.tensor([True, False, False]))]
)
def test_a_certain_choice_has_zero_entropy_and_a_finite_gradient(values, mask):
    logits = torch.tensor(values, requires_grad=True)
    entropy = masked_entropy(logits, mask)
    entropy.backward()
    assert entropy == 0
    assert logits.grad.isfinite().all()
    assert masked_softmax(logits, mask).tolist() == [1, 0, 0]


@pytest.mark.parametrize("value", [2.0, -1e38, -torch.inf, 7])
def test_argmax_gives_ties_to_the_lowest_legal_index(value):
    assert masked_argmax(torch.full((3,), value), torch.tensor([False, True, True])) == 1


@pytest.mark.parametrize("function", [masked_argmax, masked_entropy, masked_log_softmax, masked_softmax])
class TestEveryFunction:
    def test_rows_are_independent(self, function):
        values = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
        mask = values > values.amin(-1, keepdim=True)
        assert_close(function(-values, mask)[1, 2], function(-values[1, 2], mask[1, 2]))

    def test_a_row_without_a_legal_action_is_named(self, function):
        mask = torch.ones(2, 4, 3, dtype=torch.bool)
        mask[1, 2] = False
        with pytest.raises(ValueError, match=r"Row \[1, 2\].*no legal action"):
            function(torch.zeros(2, 4, 3), mask)

    @pytest.mark.parametrize("mask", [torch.ones(2, 3), MASK], ids=["float", "would-broadcast"])
    def test_a_mask_of_another_type_or_shape_is_refused(self, function, mask):
        with pytest.raises(ValueError, match=r"must be torch\.bool \[2, 3\]"):
            function(torch.zeros(2, 3), mask)
