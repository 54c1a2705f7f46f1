import torch

from marl_nets import Encoder, Window


def test_a_window_is_oldest_first_and_the_first_input_fills_it():
    inputs, first = torch.arange(1.0, 6).view(5, 1, 1, 1), torch.tensor([1, 0, 0, 1, 0]).bool().view(5, 1, 1)
    window = Window(1, 3)
    whole, memories = window(inputs, first, every_memory=True)
    assert whole.view(5, 3).tolist() == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [4, 4, 4], [4, 4, 5]]
    memory = window(inputs, first, lengths=torch.tensor([2]))[1]
    assert memory.equal(memories[1])
    assert window(inputs[2:], first[2:], memory)[0].equal(whole[2:])


def test_a_memory_with_no_dense_layers_is_torchs_gru_on_the_inputs():
    encoder, gru = Encoder(3, 1, kind="gru", hidden=(), agent_id=False, memory_width=5), torch.nn.GRU(3, 5)
    for ours, side in ((encoder.cell.from_input, "ih"), (encoder.cell.from_hidden, "hh")):
        ours.load_state_dict({name: getattr(gru, f"{name}_{side}_l0") for name in ("weight", "bias")})
    inputs = torch.randn(4, 2, 3)
    torch.testing.assert_close(encoder(inputs.unsqueeze(2))[0].squeeze(2), gru(inputs)[0])
