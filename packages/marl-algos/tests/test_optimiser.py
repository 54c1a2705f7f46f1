import pytest
import torch
from torch import nn

from marl_algos.optimisers import Optimiser


def network():
    return nn.ParameterList([torch.ones(2), torch.ones(1), torch.ones(1)])


def sent_by(loss_of):
    """Return what another process with this loss would add."""
    sent, own = [], network()
    optimiser = Optimiser(own, "adam", 0.1, None)
    optimiser.add_up = lambda values: sent.append(values.clone())
    optimiser.step(loss_of(own))
    return sent[0]


def test_gradients_are_averaged_before_they_are_clipped():
    other, own = sent_by(lambda p: 6 * p[0][0] + 8 * p[1][0]), network()
    optimiser = Optimiser(own, "adam", 0.1, max_grad_norm=1)
    optimiser.add_up = lambda values: values.add_(other)
    # The mean of (0, 0, 0) and (6, 0, 8) is (3, 0, 4), whose norm is 5.
    assert optimiser.step(0 * own[0].sum()) == 5
    torch.testing.assert_close(torch.cat([own[0].grad, own[1].grad]), torch.tensor([0.6, 0, 0.8]))
    assert own[2].grad is None


def test_a_process_without_data_follows_the_others_until_none_has_any():
    others, own = [sent_by(lambda p: 6 * p[0][0]), 0], network()
    optimiser = Optimiser(own, "adam", 0.1, None)
    optimiser.add_up = lambda values: values.add_(others.pop(0))
    assert optimiser.follow_others()
    assert own[0].grad.tolist() == [6, 0]
    assert not optimiser.follow_others()
    torch.testing.assert_close(own[0].detach(), torch.tensor([0.9, 1]))  # Adam's first step is its rate.


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_it_moves_the_weights_as_torchs_own_classes_do(kind):
    ours, theirs = network(), network()
    optimiser = Optimiser(ours, kind, 0.1, None)
    if kind == "adam":
        reference = torch.optim.Adam(theirs.parameters(), 0.1, fused=True)
    else:
        reference = torch.optim.RMSprop(theirs.parameters(), 0.1, alpha=0.99, eps=1e-5, foreach=True)

    def loss(p, step):  # The second parameter has a gradient only now and then.
        return (p[0] * torch.tensor([1, -3.0])).square().sum() + (p[1].sum() if step % 2 else 0)

    for step in range(5):
        optimiser.step(loss(ours, step))
        reference.zero_grad()
        loss(theirs, step).backward()
        reference.step()
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)
