"""The encoder and the mixers on graphs that an environment gives."""

import pytest
import torch

from marl_nets import GraphBatch, GraphMixer, HierarchicalMixer, ObservedGraphs, UnitEncoder, UnitHead
from marl_nets.relational.backends import DenseEdges, ListEdges
from marl_nets.relational.edge_features import EdgeLayer
from marl_nets.relational.layers import RelationalAttention, RelationalLayer

F, R, D = 3, 2, 1
LAYERS = ["relational", "attention"]
# Node 0 hears 1 twice, and 1 hears 2, which hears 3. Nobody hears 4. Nodes 5 and 6 are a second graph.
EDGES = [(1, 0, 0), (1, 0, 0), (2, 1, 1), (3, 2, 0), (0, 4, 1), (6, 5, 1)]


def sample(edge_size=2, edges=EDGES):
    """Return one frame. Agent 0 is node 0, agent 1 is node 5, agent 2 has no node, and agent 3 is absent."""
    generator, table = torch.Generator().manual_seed(0), torch.tensor(edges, dtype=torch.int32).view(-1, 3)
    graphs = ObservedGraphs(
        features=torch.randn(7, F, generator=generator, dtype=torch.float64),
        number=torch.tensor([1, 1, 1, 1, 1, 2, 2], dtype=torch.int32),
        edges=table[:, :2],
        relations=table[:, 2:] == torch.arange(R),
        edge_features=torch.randn(len(table), edge_size, generator=generator, dtype=torch.float64),
        agents=torch.tensor([[1, 0], [2, 5], [1, -1], [0, -1]], dtype=torch.int32),
        vectors=torch.ones(4, D, dtype=torch.float64),
        targets=torch.tensor([[1, 0], [6, -1], [3, 4], [-1, -1]], dtype=torch.int32),
    )
    return graphs.map(lambda field: field.unsqueeze(0))


def padded(graphs, count):
    """Add nodes and edges that do not exist, and hold rubbish."""

    def grown(field, value):
        return torch.cat([field, field.new_full((1, count, *field.shape[2:]), value)], 1)

    return graphs._replace(
        features=grown(graphs.features, torch.nan),
        number=grown(graphs.number, 0),
        edges=grown(graphs.edges, 1),
        relations=grown(graphs.relations, False),
        edge_features=grown(graphs.edge_features, torch.nan),
    )


def shuffled(graphs):
    nodes, edges = torch.tensor([4, 6, 0, 2, 5, 1, 3]), torch.tensor([3, 5, 0, 4, 2, 1])
    new_row = torch.cat([nodes.argsort(), torch.tensor([-1])]).int()
    return graphs._replace(
        features=graphs.features[:, nodes],
        number=graphs.number[:, nodes],
        edges=new_row[graphs.edges[:, edges]],
        relations=graphs.relations[:, edges],
        edge_features=graphs.edge_features[:, edges],
        agents=torch.stack([graphs.agents[..., 0], new_row[graphs.agents[..., 1]]], -1),
        targets=new_row[graphs.targets],
    )


def encoder(layer, edge_size=2, **options):
    torch.manual_seed(0)
    options = {"execution": "decentralised", "layers": 2, "width": 16, "hidden": (16,)} | options
    return UnitEncoder(F, layer=layer, observed=(R, edge_size, D), **options).double()


def encode(network, graphs):
    """Return the features [B, A, 1 + K, H]."""
    first = torch.ones(1, *graphs.alive.shape, dtype=torch.bool)
    return network(graphs.map(lambda field: field.unsqueeze(0)), first)[0][0]


@pytest.mark.parametrize("execution", ["decentralised", "central"])
@pytest.mark.parametrize("edge_size", [0, 2])
@pytest.mark.parametrize("layer", LAYERS)
def test_padding_order_and_other_frames_change_nothing(layer, edge_size, execution):
    network, graphs = encoder(layer, edge_size, execution=execution), sample(edge_size)
    expected = encode(network, graphs)
    torch.testing.assert_close(encode(network, padded(graphs, 3)), expected)
    torch.testing.assert_close(encode(network, shuffled(graphs)), expected)
    other = padded(sample(edge_size, EDGES[:3]), 3)
    other = other._replace(features=other.features[:, :7], number=other.number[:, :7])
    batch = ObservedGraphs(*map(torch.cat, zip(other, graphs, strict=True)))
    torch.testing.assert_close(encode(network, batch)[1:], expected)
    assert not expected[0, 3].any() and not expected[0, 1, 2].any()  # An absent agent, and a missing target.


@pytest.mark.parametrize("layer", LAYERS)
def test_news_travels_along_the_edges_alone_and_one_edge_a_layer(layer):
    def heard(agent, **options):
        graphs = sample()
        graphs.features.requires_grad_()
        encode(encoder(layer, **options), graphs)[0, agent, 0].square().sum().backward()
        return graphs.features.grad[0].any(-1).nonzero().flatten().tolist()

    assert [heard(0, layers=layers) for layers in (1, 2, 3)] == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]
    assert heard(1) == [5, 6]
    assert heard(2) == [0, 1, 2, 3, 4]  # Without a node, it reads all of its own graph.
    assert heard(0, execution="central") == list(range(7))


def test_attention_tells_one_edge_from_two_that_are_alike():
    once, twice = (encode(encoder("attention", 0), sample(0, EDGES[:count]))[0, 0, 0] for count in (1, 2))
    assert not torch.allclose(once, twice)


def test_a_message_is_the_senders_plus_the_edges_and_parallel_edges_each_count():
    layer = EdgeLayer(1, 2, edge_size=1, hidden=())
    with torch.no_grad():
        for scale, (dense,) in enumerate(layer.messages, 1):
            dense.weight.fill_(scale)
            dense.bias.zero_()
        layer.edge.copy_(torch.tensor([[[1.0], [-1.0]]]))
    senders, receivers, relations = torch.tensor([[1, 1, 1, 2], [0, 0, 0, 0], [0, 0, 0, 1]])
    edges = ListEdges((senders, receivers, relations), 3, 2, features=torch.tensor([[1.0], [1], [-5], [2]]))
    received = layer._receive(edges, torch.tensor([[[9.0], [2], [3]]]))
    assert received.flatten().tolist() == [(2 + 1) + (2 + 1) + 0, 2 * 3 - 2, 0, 0, 0, 0]


@pytest.mark.parametrize("kind", [RelationalLayer, RelationalAttention])
def test_a_list_of_edges_gives_what_the_dense_back_end_does(kind):
    torch.manual_seed(0)
    batch = GraphBatch(torch.randint(3, (2, R, 4, 4)) * (torch.rand(2, 1, 4, 1) < 0.7), torch.ones(2, 4) > 0)
    layer, h, types = kind(4, R, copies=2).double(), torch.randn(2, 8, 4).double(), torch.zeros(8).long()
    torch.testing.assert_close(
        layer.propagate(ListEdges(batch.edge_list(), 8, R), types, h),
        layer.propagate(DenseEdges(batch, None, torch.float64), types, h),
    )


def results(network, graphs):
    features = encode(network, graphs)
    return features, torch.autograd.grad(features.square().sum(), list(network.parameters()))


@pytest.mark.parametrize("edges", [EDGES, []])
@pytest.mark.parametrize("edge_size", [0, 2])
@pytest.mark.parametrize("layer", LAYERS)
def test_dgl_gives_the_same_outputs_and_gradients(layer, edge_size, edges):
    pytest.importorskip("dgl")
    graphs = padded(sample(edge_size, edges), 2)
    expected = results(encoder(layer, edge_size), graphs)
    torch.testing.assert_close(results(encoder(layer, edge_size, backend="dgl"), graphs), expected)


@pytest.mark.parametrize("layer", LAYERS)
def test_an_accelerators_fixed_shapes_give_the_same_outputs_and_gradients(layer, monkeypatch):
    graphs = padded(sample(), 2)
    expected = results(encoder(layer), graphs)
    for module in ("units.observed", "relational.base", "relational.layers"):
        monkeypatch.setattr(f"marl_nets.{module}.free_to_read", lambda values: False)
    torch.testing.assert_close(results(encoder(layer), graphs), expected)


@pytest.mark.parametrize("layer", LAYERS)
def test_an_empty_graph_gives_finite_outputs_and_gradients(layer):
    graphs = padded(sample(edges=[]), 1)
    graphs.number[:], graphs.agents[..., 1], graphs.targets[:] = 0, -1, -1
    features, gradients = results(encoder(layer, execution="central"), graphs)
    assert features[0, 0, 0].any() and all(values.isfinite().all() for values in (features, *gradients))


def test_a_targets_entry_has_the_edges_between_it_and_the_agent():
    graphs = sample()
    entries = encode(encoder("relational"), graphs)[0, 0, 1:, 16:].tolist()
    assert entries[0] == [0, 0, 0, 0, 0, 2, 0, *graphs.edge_features[0, :2].sum(0).tolist()]
    assert entries[1] == [1] + [0] * 8  # The agent's own node.


def test_a_head_may_have_no_action_but_those_that_pick_nodes():
    assert UnitHead(4, n_plain=0)(torch.ones(2, 3, 1 + 5, 4)).shape == (2, 3, 5)


@pytest.mark.parametrize("is_hierarchical", [False, True])
def test_mixers_are_monotone_and_ignore_the_absent_padding_and_order(is_hierarchical):
    torch.manual_seed(0)
    options = {"layer": "relational", "observed": (R, 2, D), "width": 8, "hidden": (8,), "mean": True}
    mixer = (HierarchicalMixer(F, 5, **options) if is_hierarchical else GraphMixer(F, **options)).double()
    values, embeddings = torch.randn(1, 4).double().requires_grad_(), torch.randn(1, 4, 5).double()
    total = mixer(values, sample(), embeddings)
    (slopes,) = torch.autograd.grad(total, values)
    assert (slopes[0, :3] > 0).all() and slopes[0, 3] == 0
    torch.testing.assert_close(mixer(values, padded(shuffled(sample()), 2), embeddings), total)
    assert mixer(values, sample(edges=EDGES[1:]), embeddings) != total
    alone = padded(sample(edges=[]), 1).allies()  # No edge joins two agents' nodes.
    assert alone.number.tolist() == [[1, 0, 0, 0, 0, 2, 0, 0]]
    torch.testing.assert_close(mixer(values, sample().allies(), embeddings), mixer(values, alone, embeddings))


def test_the_pair_layer_and_graphs_of_other_sizes_are_refused():
    with pytest.raises(ValueError, match="reads no edges"):
        encoder("pair", layers=1)
    with pytest.raises(ValueError, match=r"sizes \(2, 1, 1\), but the network was built for \(2, 2, 1\)"):
        encode(encoder("relational"), sample(edge_size=1))
