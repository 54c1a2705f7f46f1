import math

import pytest
import torch
from torch.testing import assert_close

from marl_nets import QMixer, StateBias, VDNMixer


def test_vdn_sums_the_agents_that_are_present():
    values = torch.tensor([[1.0, 2, 4], [8, torch.nan, 16], [1, 1, 1]])
    alive = torch.tensor([[True, True, True], [True, False, True], [False, False, False]])
    assert VDNMixer()(values, alive).tolist() == [7, 24, 0]


@torch.no_grad()
def test_qmix_by_hand_takes_absolute_weights_but_signed_biases():
    mixer = QMixer(2, 3, width=2)
    for network, output in [
        (mixer.first_weights, [-1.0, 2, 3, -1]),
        (mixer.first_bias, [-2.0, -5]),
        (mixer.second_weights, [-2.0, 3]),
        (mixer.second_bias.layers, [-4.0]),
    ]:
        network[-1].weight.zero_()
        network[-1].bias.copy_(torch.tensor(output))
    # (1, 2) @ [[1, 2], [3, 1]] + (-2, -5) = (5, -1). ELU makes that (5, 1/e - 1).
    value = mixer(torch.tensor([1.0, 2]), torch.tensor([True, True]), torch.randn(3))
    assert value.item() == pytest.approx(2 * 5 + 3 * (1 / math.e - 1) - 4)


def test_qmix_never_falls_when_an_agents_value_rises():
    values = (5 * torch.randn(500, 3)).requires_grad_()
    QMixer(3, 4)(values, torch.ones(500, 3, dtype=torch.bool), 3 * torch.randn(500, 4)).sum().backward()
    assert values.grad.min() >= 0
    assert values.grad.std(0).min() > 0


def test_qmix_reads_an_absent_agent_as_zero_and_sends_it_no_gradient():
    mixer, state = QMixer(3, 4), torch.randn(4)
    values = torch.tensor([1.0, 2, torch.nan], requires_grad=True)
    value = mixer(values, torch.tensor([True, True, False]), state)
    assert_close(value, mixer(torch.tensor([1.0, 2, 0]), torch.ones(3, dtype=torch.bool), state))
    value.backward()
    assert values.grad.sign().tolist() == [1, 1, 0]
    assert all(parameter.grad.isfinite().all() for parameter in mixer.parameters())


@pytest.mark.parametrize("n_agents", [1, 3])
def test_qmix_treats_leading_axes_as_independent_rows(n_agents):
    mixer = QMixer(n_agents, 4)
    values, alive, state = torch.randn(5, 2, n_agents), torch.rand(5, 2, n_agents) < 0.8, torch.randn(5, 2, 4)
    together = mixer(values, alive, state)
    assert together.shape == (5, 2)
    assert_close(together[3, 1], mixer(values[3, 1], alive[3, 1], state[3, 1]))


def test_default_sizes_are_the_papers():
    def count(module):
        return sum(parameter.numel() for parameter in module.parameters())

    # With a state of 10 and 3 agents: W1, b1, w2 and b2.
    bias = 11 * 32 + 33
    assert count(StateBias(10)) == bias
    assert count(QMixer(3, 10)) == (11 * 64 + 65 * 96) + 11 * 32 + (11 * 64 + 65 * 32) + bias


def test_the_gain_is_limited_only_where_it_could_pass_its_bound():
    def mix(max_gain, state):
        torch.manual_seed(0)
        # Such high values put ELU where its slope is 1, so the gain meets its bound.
        mixer, values = QMixer(3, 4, max_gain=max_gain), torch.full((500, 3), 100.0, requires_grad=True)
        (team := mixer(values, torch.ones(500, 3, dtype=torch.bool), state)).sum().backward()
        assert values.grad.min() >= 0
        return team, values.grad.mean(-1).max().item()

    near, far = torch.zeros(500, 4), 100 * torch.randn(500, 4)
    assert mix(None, far)[1] > 1000
    assert mix(2, far)[1] == pytest.approx(2, rel=1e-4)
    assert mix(2, near)[0].equal(mix(None, near)[0])
