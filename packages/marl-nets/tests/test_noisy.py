import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from marl_nets import (
    MLP,
    CoordinationGraph,
    NoisyLinear,
    QMixer,
    StateBias,
    make_edges,
    make_noisy,
    remove_noise,
    sample_noise,
)


def test_without_noise_it_is_its_mean_layer_and_between_draws_it_is_fixed():
    layer, x = NoisyLinear(5, 3), torch.randn(4, 5)
    mean = x @ layer.weight.T + layer.bias
    assert_close(layer(x), mean)
    layer.sample_noise()
    assert not torch.allclose(layer(x), mean)
    assert torch.equal(layer(x), layer.eval()(x))
    layer.remove_noise()
    assert_close(layer(x), mean)


def test_initial_means_and_the_variance_over_draws():
    layer, x = NoisyLinear(3, 2000), torch.tensor([1.0, -1.0, 0.0])
    assert 0.99 < layer.weight.abs().max() <= 1 and 0.99 < layer.bias.abs().max() <= 1  # sqrt(3 / 3)
    outputs = []
    for _ in range(30):
        layer.sample_noise()
        outputs.append(layer(x))
    # |x|^2 + 1 = 3, where the 1 is the bias's share.
    assert torch.stack(outputs).var(0).mean().item() == pytest.approx(3 * 0.017**2, rel=0.03)


def test_noise_comes_from_the_generator_alone_and_is_not_saved():
    network = make_noisy(MLP([3, 4, 2], copies=2))
    twin, x, state = copy.deepcopy(network), torch.randn(2, 3), torch.get_rng_state()
    for module in (network, twin):
        sample_noise(module, torch.Generator().manual_seed(1))
    assert torch.equal(network(x), twin(x)) and torch.equal(state, torch.get_rng_state())
    assert not torch.equal(*network[0].weight_eps)
    assert set(network[0].state_dict()) == {"weight", "bias", "weight_sigma", "bias_sigma"}


def test_conversion_keeps_the_dtype_shared_layers_and_layers_that_are_noisy_already():
    network = MLP([3, 3]).double()
    network.append(network[0])
    converted = make_noisy(network)[0]
    assert network[1] is converted and converted.weight_eps.dtype == torch.float64
    assert make_noisy(network)[0] is converted
    with pytest.raises(ValueError, match="lone layer"):
        make_noisy(MLP([3, 3])[0])


def graph(**options):
    return CoordinationGraph(5, 3, 4, make_edges("full", 3), **options)


def values_and_tables(module, features, alive):
    value = module(features, torch.tensor([[0, 3, 1], [2, 2, 0]]), alive)
    return torch.cat([part.flatten() for part in (value, *module.factors(features, alive))])


@pytest.mark.parametrize(
    ("build", "call"),
    [
        (lambda: MLP([5, 6, 2], copies=3), lambda module, x, alive: module(x)),
        (lambda: StateBias(5), lambda module, x, alive: module(x)),
        (lambda: QMixer(3, 5), lambda module, x, alive: module(x[..., 0], alive, x[:, 0])),
        (graph, values_and_tables),
        (lambda: graph(rank=2, hidden=[6]), values_and_tables),
        (lambda: graph(shared=False), values_and_tables),
    ],
)
def test_every_weight_of_a_head_or_mixer_takes_its_noise(build, call):
    plain, inputs = build(), (torch.randn(2, 3, 5), torch.ones(2, 3, dtype=torch.bool))
    noisy = make_noisy(copy.deepcopy(plain))
    state = noisy.state_dict()

    sample_noise(noisy)
    eps = {name.removesuffix("_eps"): values for name, values in noisy.named_buffers()}
    with torch.no_grad():
        for name, parameter in plain.named_parameters():
            parameter.copy_(state[name] + 0.017 * eps[name])
    assert_close(call(noisy, *inputs), call(plain, *inputs))

    remove_noise(noisy)
    plain.load_state_dict(state, strict=False)
    assert_close(call(noisy, *inputs), call(plain, *inputs))


def test_torchs_own_layers_are_left_alone():
    network = make_noisy(nn.Sequential(nn.Linear(2, 2), MLP([2, 2])))
    assert [type(network[0]), type(network[1][0])] == [nn.Linear, NoisyLinear]
