import importlib.util

import pytest
import torch
from torch.testing import assert_close

from marl_nets import UnitEncoder, UnitHead, Units

KINDS = pytest.mark.parametrize("layer", ["pair", "attention", "relational"])
MODES = pytest.mark.parametrize("execution", ["central", "decentralised"])


def make(layer, **options):
    options = {"width": 6, "hidden": [8], "history": 2, "layers": 1 if layer == "pair" else 2, **options}
    return UnitEncoder(4, layer=layer, **options).double()


def starts(units, n_agents=3):
    first = torch.zeros(*units.alive.shape[:2], n_agents, dtype=torch.bool)
    first[0] = True
    return first


def gradients(module, output):
    return torch.autograd.grad(output.square().sum(), list(module.parameters()))


def test_a_frame_is_read_by_its_keys(battle):
    units = battle(2)
    frame = {f"entity.{name}": field.numpy() for name, field in reversed(units._asdict().items())}
    assert_close(Units.of(frame), units)
    del frame["entity.alive"]
    with pytest.raises(ValueError, match=r"lacks entity\.alive"):
        Units.of(frame)


def test_the_relations_of_three_against_two(battle):
    units = battle(1, alive=1)
    units.in_range[:] = False
    units.in_range[0, 1, 4] = units.in_range[0, 3, 0] = True  # The enemy's own range makes no edge.
    adjacency = units.graph().adjacency[0]
    assert adjacency.sum((1, 2)).tolist() == [9, 6, 6, 1]
    assert adjacency[1, :3, 3:].all() and adjacency[2, 3:, :3].all() and adjacency[3, 1, 4]
    units.alive[0, 1:] = False
    assert units.graph().adjacency[0].nonzero().tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("pooling", ["softmax", "relu"])
def test_the_pair_layer_follows_its_equations(battle, pooling):
    encoder, units = make("pair", history=0, pooling=pooling), battle(1, 1, alive=1)
    units.alive[..., 0] = False
    network, frame = encoder.frames.network, units.map(lambda field: field[0, 0])
    x = torch.cat([frame.features, frame.ally[:, None], frame.enemy[:, None]], 1)
    offsets = (frame.position - frame.position[1]) / 10
    edges = [offsets, offsets.norm(dim=1, keepdim=True), frame.in_range[1, :, None]]
    pairs = network.pair(torch.cat([x[1].expand(5, -1), x, *edges], 1)).relu()
    parts = [x[1]]
    for group in (pairs[1:3], pairs[3:]):
        scores = group @ network.score[0]
        weights = scores.exp() if pooling == "softmax" else scores.relu() ** 2 + 1e-10
        weights = weights / weights.sum(0)
        parts += [weights[:, 0] @ group[:, :3], weights[:, 1] @ group[:, 3:], x.new_tensor([1 / 3])]
    expected = torch.cat([network.update(torch.cat(parts))[None], pairs[3:]])
    assert_close(encoder(units, starts(units))[0][0, 0, 1], expected)


@pytest.mark.parametrize("layer", ["attention", "relational"])
def test_graph_features_are_the_public_layers_embeddings_and_the_geometry(battle, layer):
    feeds = layer == "relational"
    encoder, units = make(layer, history=0, feed_inputs=feeds, shared_update=feeds), battle(1, 2, alive=1)
    frames, network = units.map(lambda field: field[0]), encoder.frames.network
    h = network.embedding(frames.inputs())
    for step in network.layers:
        assert len(step.updates) == (1 if feeds else 2)
        h = step(frames.graph(), torch.cat([h, frames.inputs()], -1) if feeds else h)
    features = encoder(units, starts(units))[0][0, :, 2]
    offset = (frames.position[:, 4] - frames.position[:, 2]) / 10
    assert_close(features[:, 0], torch.cat([h[:, 2], h.new_zeros(2, 3)], 1))
    assert_close(features[:, 2], torch.cat([h[:, 4], offset, offset.norm(dim=1, keepdim=True)], 1))


@KINDS
@MODES
def test_order_padding_and_garbage_change_neither_scores_nor_gradients(battle, rearranged, layer, execution):
    encoder, units = make(layer, execution=execution), battle(3, 4)
    units.alive[1, 0] = units.alive[:, 1, 3:] = False  # Nobody lives in one frame, no enemy in one battle.
    head = UnitHead(encoder.output_size, hidden=[7]).double()
    scores = head(encoder(units, starts(units))[0])
    other = rearranged(units, [2, -1, 0, 1, 4, -1, 3])
    restored = head(encoder(other, starts(other, 4))[0])[:, :, [2, 3, 0]][..., [0, 1, 2, 3, 4, 7, 5]]
    assert_close(restored, scores)
    both = torch.nn.ModuleList([encoder, head])
    assert_close(gradients(both, restored), expected := gradients(both, scores))
    assert all(gradient.isfinite().all() for gradient in expected)


@KINDS
@MODES
def test_battles_in_a_batch_are_independent_and_the_dead_are_zero(battle, layer, execution):
    encoder, units = make(layer, execution=execution), battle(3, 4)
    features, _ = encoder(units, starts(units))
    alone = units.map(lambda field: field[:, 2:3])
    assert_close(encoder(alone, starts(alone))[0], features[:, 2:3])
    present = (
        units.visible if execution == "decentralised" else units.alive[..., None] & units.alive[:, :, None]
    )
    assert not features[~units.alive[..., :3]].any()
    assert not features[..., 1:, :][~present[..., :3, 3:]].any()


@KINDS
@pytest.mark.parametrize(("allies", "enemies"), [(1, 0), (27, 30)])
def test_one_set_of_weights_runs_on_any_team(battle, layer, allies, enemies):
    encoder, units = make(layer), battle(1, 2, allies=allies, enemies=enemies)
    scores = UnitHead(encoder.output_size).double()(encoder(units, starts(units, allies))[0])
    assert scores.shape == (1, 2, allies, 5 + enemies) and scores.isfinite().all()


@KINDS
@MODES
def test_only_central_agents_depend_on_units_that_they_never_saw(battle, layer, execution):
    encoder, units = make(layer, execution=execution), battle(3, 2, alive=1, visible=1)
    units.visible[..., 0, [1, 4]] = units.in_range[..., 0, 4] = False
    before, memory = encoder(units, starts(units))
    units.features[..., [1, 4], :] += 1
    units.position[..., [1, 4], :] += 3
    after, new_memory = encoder(units, starts(units))
    assert torch.equal(before[:, :, 0], after[:, :, 0]) == (execution == "decentralised")
    assert torch.equal(memory[:, 0], new_memory[:, 0]) == (execution == "decentralised")
    assert not torch.allclose(before[:, :, 2], after[:, :, 2])


@KINDS
@pytest.mark.parametrize("seen_then", [True, False])
def test_a_past_frame_is_cut_by_what_was_seen_then(battle, layer, seen_then):
    encoder, units = make(layer, execution="decentralised"), battle(2, 1, alive=1, visible=1)
    units.visible[:, 0, 0, 4] = torch.tensor([seen_then, not seen_then])
    before = encoder(units, starts(units))[0][1, 0, 0]
    units.features[0, 0, 4] += 1
    assert torch.equal(encoder(units, starts(units))[0][1, 0, 0], before) != seen_then


@KINDS
def test_the_modes_agree_when_everyone_sees_everyone(battle, layer):
    central, apart, units = make(layer), make(layer, execution="decentralised"), battle(3, 4, visible=1)
    units = units._replace(alive=units.alive[:1].expand(3, -1, -1), visible=torch.ones_like(units.visible))
    apart.load_state_dict(central.state_dict())
    assert_close(apart(units, starts(units))[0], central(units, starts(units))[0])


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_the_window_holds_the_frames_before_and_starts_full_of_the_first(battle, aggregate):
    encoder, units = make("relational", history=3, aggregate=aggregate), battle(5, 1, alive=1)
    units.alive[..., 4] = False
    nodes = encoder.frames.history_network(units.map(lambda field: field[:, 0]))[0]
    pooled, first = nodes.sum(1) / (4 if aggregate == "mean" else 1), starts(units)
    first[3, 0, 1] = True
    features, memories = encoder(units, first, every_memory=True)
    for t, agent, window, following in [
        (0, 0, [0, 0, 0], [0, 0, 0]),
        (2, 0, [0, 0, 1], [0, 1, 2]),
        (4, 0, [1, 2, 3], [2, 3, 4]),
        (4, 1, [3, 3, 3], [3, 3, 4]),
    ]:
        assert_close(features[t, 0, agent, 0, :6], encoder.history.gru(pooled[window])[0][-1])
        assert_close(memories[t, 0, agent], pooled[following].flatten())


@KINDS
@MODES
@pytest.mark.parametrize("together", [True, False])
@torch.no_grad()
def test_stepping_equals_one_call(battle, layer, execution, together):
    encoder, units = make(layer, execution=execution), battle(5, 2)
    first = torch.zeros(5, 2, 3, dtype=torch.bool)
    first[2, 0, slice(None) if together else 1] = True
    features, memories = encoder(units, first, every_memory=True)
    memory = torch.zeros(2, 3, encoder.memory_size).double()
    for t in range(5):
        step, memory = encoder(units.map(lambda field, t=t: field[t : t + 1]), first[t : t + 1], memory)
        assert_close((step[0], memory), (features[t], memories[t]))


@KINDS
@pytest.mark.parametrize("history", [0, 2])
def test_steps_after_a_sequences_length_are_never_read(battle, layer, history):
    encoder, units, lengths = make(layer, history=history), battle(4, 3), torch.tensor([2, 4, 1])
    features, memories = encoder(units, starts(units), every_memory=True)
    real = torch.arange(4)[:, None] < lengths
    units = units._replace(features=units.features.masked_fill(~real[..., None, None], torch.nan))
    cut, memory = encoder(units, starts(units), lengths=lengths)
    assert memory.shape == (3, 3, 6 * history)
    assert_close((cut[real], memory), (features[real], memories[[1, 3, 0], [0, 1, 2]]))
    assert_close(gradients(encoder, cut[real]), gradients(encoder, features[real]))
    assert_close(encoder(units, starts(units), lengths=lengths, every_memory=True)[1][-1], memory)


@KINDS
def test_node_embeddings_are_those_of_a_central_pass(battle, layer):
    central, apart, units = make(layer), make(layer, execution="decentralised"), battle(2, 4)
    apart.load_state_dict(central.state_dict())
    nodes = apart.nodes(units, 3)
    assert_close(nodes[..., :3, :], central(units, starts(units))[0][..., 0, 6:])
    assert torch.equal(nodes.any(-1), units.alive)
    assert_close(apart.nodes(units.map(lambda field: field[1, 2]), 3), nodes[1, 2])


@pytest.mark.skipif(not importlib.util.find_spec("dgl"), reason="DGL is not installed")
@pytest.mark.parametrize("layer", ["attention", "relational"])
def test_the_encoder_is_the_same_on_dgl(battle, layer, monkeypatch):
    dense, sparse = (make(layer, execution="decentralised", backend=name) for name in ("dense", "dgl"))
    sparse.load_state_dict(dense.state_dict())
    units = battle(2, 3)
    expected = dense(units, starts(units))[0]
    monkeypatch.delattr("marl_nets.relational.base.DenseEdges")
    found = sparse(units, starts(units))[0]
    assert_close((found, gradients(sparse, found)), (expected, gradients(dense, expected)), atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 2}, "one dense layer"),
        ({"backend": "dgl"}, "one dense layer"),
        ({"heads": 3}, "multiple of heads=3"),
        ({"feed_inputs": True}, 'needs layer="relational"'),
        ({"history": -1}, "history=-1 must be at least 0"),
        ({"layer": "attention", "layers": 0}, "layers=0 must be at least 1"),
        *[
            ({name: "typo"}, f"Unknown {name} 'typo'")
            for name in ("layer", "execution", "backend", "pooling", "aggregate", "activation")
        ],
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        UnitEncoder(4, **options)


def test_inputs_that_do_not_fit_are_refused(battle):
    encoder, units = make("pair"), battle(2, 4)
    for change, message in [
        ({"units": units._replace(features=units.position)}, r"features is .* must be \[2, 4, 5, 4\]"),
        ({"units": units._replace(alive=units.alive.float())}, "must be torch.bool"),
        ({"units": battle(4)}, r"\[time, batch, units\]"),
        ({"memory": torch.zeros(4, 3, 5)}, r"must be \[4, 3, 12\]"),
        ({"lengths": torch.tensor([1, 2, 0, 1])}, "from 1 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder(**{"units": units, "first": starts(units), **change})


def in_float32(units):
    return units._replace(features=units.features.float(), position=units.position.float())


@MODES
@pytest.mark.parametrize(
    ("width", "heads", "allies", "enemies", "alive"),
    [(32, 2, 4, 5, 0.8), (24, 3, 1, 3, 0.8), (8, 1, 3, 0, 0.8), (16, 2, 2, 2, 0)],
)
def test_the_kernels_give_the_dense_layers_features_and_gradients(
    battle, rearranged, execution, width, heads, allies, enemies, alive
):
    pytest.importorskip("numba")
    options = {"width": width, "heads": heads, "execution": execution, "norm": "layer"}
    dense, compiled = (make("pair", backend=backend, **options).float() for backend in ("dense", "numba"))
    compiled.load_state_dict(dense.state_dict())
    compiled.frames.network.forward = None  # It must not fall back.
    units = in_float32(battle(3, 4, allies=allies, enemies=enemies, alive=alive))
    units, lengths = rearranged(units, range(allies + enemies)), torch.tensor([3, 1, 2, 3])

    def results(encoder):
        features, memory = encoder(units, starts(units, allies), None, lengths)
        own, _ = encoder(units, starts(units, allies), targets=False)
        nodes = encoder.nodes(units, allies)
        outputs = torch.cat([part.flatten() for part in (features, memory, own, nodes)])
        return outputs, gradients(encoder, outputs + torch.arange(len(outputs)).sin())

    assert_close(results(compiled), results(dense), rtol=1e-4, atol=1e-4)


def test_what_the_kernels_cannot_do_is_done_densely_or_refused(battle):
    pytest.importorskip("numba")
    encoder, units = make("pair", width=16, backend="numba"), battle(1, 2, alive=1)
    assert encoder(units, starts(units))[0].dtype == torch.float64
    units = in_float32(units)
    units.position.requires_grad_()
    encoder.float()(units, starts(units))[0].sum().backward()
    assert units.position.grad.any()
    for options in ({"width": 8}, {"activation": "elu"}, {"pooling": "relu"}, {"layer": "attention"}):
        with pytest.raises(ValueError, match='Use backend="dense"'):
            UnitEncoder(4, backend="numba", **options)


@KINDS
def test_leaving_out_the_targets_keeps_the_agents_own_entries(battle, layer):
    encoder, units = make(layer), battle(2, 2)
    (features, memory), (own, same) = (encoder(units, starts(units), targets=flag) for flag in (True, False))
    assert_close((own, same), (features[..., :1, :], memory))
