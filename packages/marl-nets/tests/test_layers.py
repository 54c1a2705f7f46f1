import pytest
import torch
from torch import nn
from torch.testing import assert_close

from marl_nets import MLP, ImageEncoder, RunningNorm


@pytest.mark.parametrize("sizes", [[5, 6, 2], [1, 6, 1]])
@pytest.mark.parametrize("norm", ["none", "layer", "rms"])
def test_copies_equal_separate_networks(sizes, norm):
    team, inputs = MLP(sizes, copies=3, norm=norm), torch.randn(7, 4, 3, sizes[0])
    for agent in range(3):
        alone = MLP(sizes, norm=norm)
        alone.load_state_dict({name: values[agent] for name, values in team.state_dict().items()})
        assert_close(team(inputs)[:, :, agent], alone(inputs[:, :, agent]))


@pytest.mark.parametrize("activation", ["relu", "elu", "gelu", "silu", "mish", "tanh"])
def test_hidden_layers_are_normed_then_activated_and_the_last_is_linear(activation):
    network, inputs = MLP([5, 6, 2], activation=activation, norm="layer"), torch.randn(4, 5)
    w1, b1, w2, b2 = network.parameters()
    hidden = getattr(nn.functional, activation)(nn.functional.layer_norm(inputs @ w1.T + b1, [6]))
    assert_close(network(inputs), hidden @ w2.T + b2)


@pytest.mark.parametrize(
    ("init", "variance"),
    [("default", 1 / (3 * 200)), ("orthogonal", 1 / 200), ("xavier", 2 / (200 + 50)), ("kaiming", 2 / 200)],
)
def test_each_copy_is_initialised_for_its_own_fan_in(init, variance):
    weight = MLP([200, 50], copies=3, init=init)[0].weight
    assert weight.var((1, 2)).tolist() == pytest.approx([variance] * 3, rel=0.06)
    assert not torch.equal(weight[0], weight[1])


@pytest.mark.parametrize("option", ["activation", "norm", "init"])
def test_unknown_options_are_refused_with_the_choices(option):
    with pytest.raises(ValueError, match=r"'typo'\. Choose from"):
        MLP([2, 3, 4], **{option: "typo"})


@pytest.mark.parametrize("sizes", [[4], [4, 0, 2]])
def test_a_network_needs_two_positive_sizes(sizes):
    with pytest.raises(ValueError, match="an input and an output size"):
        MLP(sizes)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 7), (2, 9, 4), (3, 84, 61)])
def test_images_of_any_size_are_scaled_once(shape):
    encoder = ImageEncoder(shape, output_size=10)
    images = torch.randint(256, (2, 4, *shape), dtype=torch.uint8)
    features = encoder(images)
    assert features.shape == (2, 4, 10)
    assert_close(features[1], encoder.layers(images[1].float() / 255))


def test_scaled_or_channels_last_images_are_refused():
    encoder = ImageEncoder((3, 7, 7))
    with pytest.raises(ValueError, match="unscaled"):
        encoder(torch.rand(3, 7, 7))
    with pytest.raises(ValueError, match="channels first"):
        encoder(torch.zeros(7, 7, 3, dtype=torch.uint8))


def test_running_statistics_equal_those_of_all_rows_at_once():
    norm, rows = RunningNorm(3), 4 * torch.randn(40, 3) + torch.arange(40).unsqueeze(1)
    for part in rows.split([1, 0, 9, 30]):
        norm.update(part.unsqueeze(0))
    assert_close(norm(rows), (rows - rows.mean(0)) / rows.std(0, correction=0))


def test_without_centring_values_are_divided_by_their_root_mean_square():
    norm = RunningNorm(1, centre=False)
    norm.update(torch.tensor([[1.0], [7.0]]))  # sqrt((1 + 49) / 2) = 5
    assert_close(norm(torch.tensor([[0.0], [10.0]])), torch.tensor([[0.0], [2.0]]))


def test_zero_variance_gives_clipped_finite_outputs():
    norm = RunningNorm(1, clip=3.0)
    norm.update(torch.tensor([[2.0]]))
    assert norm(torch.tensor([[2.0], [2.5], [-1e30]])).flatten().tolist() == [0, 3, -3]


def test_a_loaded_normaliser_carries_on_from_the_saved_count():
    saved, loaded = RunningNorm(1), RunningNorm(1)
    saved.update(torch.zeros(3, 1))
    loaded.load_state_dict(saved.state_dict())
    loaded.update(torch.tensor([[8.0]]))
    assert loaded.mean.item() == 2


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="last axis must be 3"):
        RunningNorm(3).update(torch.zeros(3, 2))


def test_activate_last_puts_the_norm_and_the_activation_after_the_last_layer():
    layers = MLP([2, 2], norm="layer", activate_last=True)
    layers[0].load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    # (3, 7) has mean 5 and deviation 2, so the norm gives (-1, 1), and ReLU (0, 1).
    assert_close(layers(torch.tensor([3.0, 7.0])), torch.tensor([0.0, 1.0]))
