import math

import pytest
import torch
from torch.testing import assert_close

from marl_nets import Attention, Messages
from marl_nets.messages import attend, mean_of_others


def test_each_agent_hears_the_mean_of_the_other_living_ones():
    values = torch.tensor([[1.0], [2], [6]])
    assert mean_of_others(values, torch.tensor([True] * 3)).flatten().tolist() == [4, 3.5, 1.5]
    assert mean_of_others(values, torch.tensor([True, True, False])).flatten().tolist()[:2] == [2, 1]
    assert mean_of_others(values, torch.tensor([True, False, False]))[0] == 0


def test_attention_weighs_by_a_softmax_in_which_the_absent_have_no_part():
    scores, values = torch.tensor([[0, math.log(3), 9]]), torch.tensor([[4.0], [8], [100]])
    assert attend(scores, values, torch.tensor([[True, True, False]])).item() == pytest.approx(7)
    assert attend(scores, values, torch.zeros(1, 3, dtype=torch.bool)).item() == 0


def test_several_heads_agree_with_torchs_own_attention():
    attention, askers, senders = Attention(6, heads=2), torch.randn(5, 3, 6), torch.randn(5, 3, 6)
    parts = attention.queries(askers), *attention.keys_and_values(senders).chunk(2, -1)
    by_head = (part.view(5, 3, 2, 3).transpose(1, 2) for part in parts)
    expected = torch.nn.functional.scaled_dot_product_attention(*by_head, is_causal=True)
    assert_close(
        attention(askers, senders, torch.ones(3, 3).tril().bool()), expected.transpose(1, 2).flatten(2)
    )


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("kind", ["mean", "attention"])
def test_only_a_living_agent_is_heard(kind, copies):
    messages, features = Messages(4, kind, copies=copies), torch.randn(2, 3, 4, requires_grad=True)
    messages(features, torch.tensor([[True, True, False]] * 2))[:, 0].sum().backward()
    assert features.grad[:, 1].abs().min() > 0 and not features.grad[:, 2].any()
