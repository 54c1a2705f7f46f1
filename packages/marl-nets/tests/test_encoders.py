import pytest
import torch
from torch import nn
from torch.testing import assert_close

from marl_nets import Encoder

T, B, A, D, H = 6, 4, 3, 5, 7
recurrent = pytest.mark.parametrize("kind", ["gru", "lstm"])


def plain_unroll(encoder, kind, inputs, agent):
    """Encode one agent's inputs [T, D] with a one-hot id and torch's own layers."""

    def weights(layer):
        return (layer.weight, layer.bias) if layer.copies == 1 else (layer.weight[agent], layer.bias[agent])

    weight, bias = weights(encoder.layers[0])
    with_id = torch.cat([inputs, torch.eye(A)[agent].expand(len(inputs), A)], -1)
    hidden = nn.functional.linear(with_id, torch.cat([weight, encoder.identity.T], -1), bias).relu()
    if kind == "mlp":
        return hidden
    names = ["weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0"]
    values = [*weights(encoder.cell.from_input), *weights(encoder.cell.from_hidden)]
    rnn = {"gru": nn.GRU, "lstm": nn.LSTM}[kind](H, H)
    rnn.load_state_dict(dict(zip(names, values, strict=True)))
    return rnn(hidden)[0]


def step_by_step(encoder, inputs, first, memory=None):
    features = []
    for t in range(len(inputs)):
        output, memory = encoder(inputs[t : t + 1], first[t : t + 1], memory)
        features.append(output)
    return torch.cat(features), memory


@pytest.mark.parametrize("kind", ["mlp", "gru", "lstm"])
@pytest.mark.parametrize("shared", [True, False])
def test_features_equal_torchs_layers_on_a_one_hot_id(kind, shared):
    encoder = Encoder(D, A, kind=kind, hidden=[H], shared=shared)
    inputs = torch.randn(T, B, A, D)
    features, memory = encoder(inputs)
    assert memory.shape == (B, A, {"mlp": 0, "gru": H, "lstm": 2 * H}[kind])
    for agent in range(A):
        assert_close(features[:, 2, agent], plain_unroll(encoder, kind, inputs[:, 2, agent], agent))


@recurrent
@pytest.mark.parametrize("shared", [True, False])
def test_a_padded_batch_equals_each_sequence_stepped_alone(kind, shared):
    encoder = Encoder(D, A, kind=kind, hidden=[8, H], shared=shared)
    inputs, first = torch.randn(T, B, A, D), torch.rand(T, B, A) < 0.2
    start = torch.randn(B, A, encoder.memory_size)
    lengths = torch.tensor([3, 1, 5, 3])
    real = torch.arange(T).unsqueeze(1) < lengths
    inputs[~real] = torch.nan

    features, memory = encoder(inputs, first, start, lengths)
    assert features.shape == (T, B, A, H)
    total = 0
    for b, length in enumerate(lengths):
        alone, last = step_by_step(encoder, inputs[:length, [b]], first[:length, [b]], start[[b]])
        assert_close(features[:length, [b]], alone)
        assert_close(memory[[b]], last)
        total += alone.square().sum()
    parameters = list(encoder.parameters())
    assert_close(
        torch.autograd.grad(features[real].square().sum(), parameters), torch.autograd.grad(total, parameters)
    )


@recurrent
def test_first_clears_the_memory_of_that_agent_in_that_environment_alone(kind):
    encoder = Encoder(D, A, kind=kind, hidden=[H])
    inputs, first = torch.randn(T, B, A, D), torch.zeros(T, B, A, dtype=torch.bool)
    first[2, 1, 0] = True
    expected, fresh = encoder(inputs)[0].clone(), encoder(inputs[2:])[0]
    assert not torch.allclose(expected[2:, 1, 0], fresh[:, 1, 0], atol=1e-3)
    expected[2:, 1, 0] = fresh[:, 1, 0]
    assert_close(encoder(inputs, first)[0], expected)


@pytest.mark.parametrize(("kind", "remembers"), [("mlp", False), ("gru", True), ("lstm", True)])
def test_a_cue_at_step_zero_reaches_step_four_only_through_a_memory(kind, remembers):
    inputs = torch.randn(T, B, A, D, requires_grad=True)
    Encoder(D, A, kind=kind, hidden=[H])(inputs)[0][4].sum().backward()
    assert inputs.grad[0].any() == remembers
    assert not inputs.grad[5].any()


@pytest.mark.parametrize(
    ("shared", "agent_id", "alike"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_agents_that_see_the_same_differ_only_by_id_or_own_weights(shared, agent_id, alike):
    encoder = Encoder(D, A, shared=shared, agent_id=agent_id)
    features, _ = encoder(torch.randn(T, B, 1, D).expand(T, B, A, D))
    assert torch.allclose(features[:, :, 0], features[:, :, 1], atol=1e-5) == alike


def test_unknown_kinds_and_missing_axes_are_refused():
    with pytest.raises(ValueError, match="Choose from: mlp, gru, lstm"):
        Encoder(D, A, kind="rnn")
    with pytest.raises(ValueError, match=r"\[time, batch, agents, features\]"):
        Encoder(D, A)(torch.zeros(B, A, D))


@pytest.mark.parametrize("kind", ["mlp", "gru", "lstm"])
def test_every_memory_is_that_of_a_sequence_which_ends_there(kind):
    encoder, inputs = Encoder(3, 2, kind=kind, hidden=(5,)), torch.randn(4, 3, 2, 3)
    lengths = torch.tensor([2, 4, 3])
    _, memories = encoder(inputs, lengths=lengths, every_memory=True)
    torch.testing.assert_close(memories[lengths - 1, torch.arange(3)], encoder(inputs, lengths=lengths)[1])
    torch.testing.assert_close(memories[0], encoder(inputs[:1])[1])
