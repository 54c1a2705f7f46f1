import importlib.util
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.nn.functional import layer_norm
from torch.testing import assert_close

from marl_nets import GraphBatch, RelationalAttention, RelationalLayer, UnitEncoder, from_dgl, to_dgl
from marl_nets.relational.backends import POOLINGS
from marl_nets.relational.optional import load_dgl

needs_dgl = pytest.mark.skipif(not importlib.util.find_spec("dgl"), reason="DGL is not installed")
BACKENDS = ["dense", pytest.param("dgl", marks=needs_dgl)]
close = partial(assert_close, atol=1e-9, rtol=0)

WIDTH, RELATIONS = 5, 3
FULL = {"n_types": 2, "position_size": 2}
LAYERS = {
    "sum": partial(RelationalLayer, **FULL),
    "mean": partial(RelationalLayer, aggregate="mean", input_size=7, **FULL),
    "bare": RelationalLayer,
    "softmax": partial(RelationalAttention, **FULL),
    "relu": partial(RelationalAttention, pooling="relu", heads=3, **FULL),
    "bare attention": partial(RelationalAttention, heads=1),
}


def make(name, **options):
    layer = LAYERS[name](WIDTH, RELATIONS, hidden=[8], **options).double()
    with torch.no_grad():
        for parameter in layer.parameters():  # Or the norms would start as the identity.
            parameter += 0.1 * torch.randn_like(parameter)
    return layer


def awkward(size):
    """Graphs of 6, 3, 0 and 1 nodes, with parallel edges, an empty relation, an isolated node and NaNs."""
    mask = torch.tensor([[1, 1, 1, 1, 1, 1], [0, 1, 0, 1, 1, 0], [0] * 6, [1, 0, 0, 0, 0, 0]]).bool()
    adjacency = torch.randint(3, (4, RELATIONS, 6, 6))
    adjacency[:, 1] = adjacency[0, :, 5] = adjacency[0, :, :, 5] = 0
    position, h = (torch.randn(4, 6, n).double().masked_fill(~mask[..., None], torch.nan) for n in (2, size))
    types = torch.randint(2, (4, 6)).masked_fill(~mask, 9)
    return GraphBatch(adjacency, mask, types, position.requires_grad_()), h.requires_grad_()


def one_node(layer, graph, h, b, i):
    """The equations, edge by edge."""
    edges = [
        (r, j, torch.cat([offset := graph.position[b, j] - graph.position[b, i], offset.norm()[None]]))
        for r in range(RELATIONS)
        for j in graph.mask[b].nonzero().flatten().tolist()
        for _ in range(graph.adjacency[b, r, i, j])
    ]
    update, zero = layer.updates[graph.node_type[b, i] if layer.n_types > 1 else 0], h.new_zeros(WIDTH)
    if isinstance(layer, RelationalLayer):
        messages, means = [], []
        for relation, network in enumerate(layer.messages):
            own = [(j, g) for r, j, g in edges if r == relation]
            total = sum((network(h[b, j]).relu() for j, _ in own), zero)
            messages.append(total / max(len(own), 1) if layer.takes_mean else total)
            means.append(sum((g / len(own) for _, g in own), zero[:3]))
        return update(torch.cat([h[b, i].relu(), *messages, *(means if layer.position_size else [])]))
    heads = []
    for k, (query, key, value) in enumerate(zip(layer.query[0], layer.key[0], layer.value[0], strict=True)):
        total, weights = zero, 0 if edges else 1
        for r, j, g in edges:
            score = (h[b, i] @ query) @ (h[b, j] @ key.split(WIDTH, 1)[r]) / WIDTH**0.5
            weight = score.exp() if layer.pooling == "softmax" else score.relu() ** 2 + 1e-10
            shift = g @ layer.geometry[0, k, r] if layer.position_size else 0
            total, weights = total + weight * (h[b, j] @ value.split(WIDTH, 1)[r] + shift), weights + weight
        heads.append(total / weights)

    def norm(x, module):
        return layer_norm(x, [WIDTH], module.weight.flatten(), module.bias.flatten())

    y = norm(h[b, i] + torch.cat(heads) @ layer.output[0], layer.first_norm)
    return norm(y + update(y), layer.second_norm)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_layers_follow_their_equations_and_zero_the_masked_nodes(name):
    layer = make(name)
    graph, h = awkward(layer.input_size)
    expected = torch.zeros(4, 6, WIDTH).double()
    for b, i in graph.mask.nonzero().tolist():
        expected[b, i] = one_node(layer, graph, h, b, i)
    close(layer(graph, h), expected)


@needs_dgl
@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("name", LAYERS)
def test_both_back_ends_agree_on_either_input_in_values_and_all_gradients(name, copies):
    layer = make(name, copies=copies)
    graph, h = awkward(layer.input_size)
    leaves = [h, *layer.parameters(), *([graph.position] if layer.position_size else [])]
    probe = torch.randn(copies, 10, WIDTH).double().squeeze(0)

    def run(sparse, backend):
        inputs = torch.stack([h, -h]) if copies > 1 else h
        if sparse:
            output = layer(to_dgl(graph), inputs[..., graph.mask, :], backend=backend)
        else:
            output = layer(graph, inputs, backend=backend)[..., graph.mask, :]
        return output, torch.autograd.grad((output * probe).sum(), leaves)

    dense = run(False, None)
    for way in ((False, "dgl"), (True, None), (True, "dense")):
        close(run(*way), dense)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["sum", "softmax"])
@pytest.mark.parametrize("has_nodes", [True, False])
def test_a_batch_without_edges_or_nodes_stays_finite(has_nodes, name, backend):
    layer, (graph, h) = make(name), awkward(WIDTH)
    graph = graph._replace(adjacency=graph.adjacency * 0, mask=graph.mask & has_nodes)
    output = layer(graph, h, backend=backend)
    close(output[0, 0], one_node(layer, graph, h, 0, 0) if has_nodes else torch.zeros(WIDTH).double())
    output.square().sum().backward()
    assert all(leaf.grad.isfinite().all() for leaf in (h, *layer.parameters()))


@pytest.mark.parametrize("name", ["mean", "relu"])
def test_copies_equal_separate_layers(name):
    both, alone = make(name, copies=2), make(name)
    graph, h = awkward(both.input_size)
    h = torch.stack([h, h + 1])
    for c in range(2):
        own = alone.state_dict()
        alone.load_state_dict({key: value[c].view_as(own[key]) for key, value in both.state_dict().items()})
        close(both(graph, h)[c], alone(graph, h[c]))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("pooling", "scores", "weights"),
    [
        ("relu", [1.0, 2.0, -1.0], [0.2, 0.8, 0.0]),  # (1, 4, 0) / 5
        ("relu", [-1.0, -2.0, -3.0], [1 / 3] * 3),
        ("softmax", [1.0, 2.0, -1.0], [0.2595, 0.7054, 0.0351]),  # (2.718, 7.389, 0.368) / 10.475
        ("softmax", [1001.0, 1002.0, 999.0], [0.2595, 0.7054, 0.0351]),
    ],
)
def test_pooling_weights(pooling, scores, weights, backend):
    graph = GraphBatch(torch.ones(1, 1, 3, 3).bool(), torch.ones(1, 3).bool())
    edges, _ = RelationalAttention(3, 1).read(graph, torch.float32, backend)
    # The keys and values are unit vectors, so the query holds the scores and the result the weights.
    identity = torch.eye(3).view(1, 1, 3, 1, 3)
    pooled, _ = edges.attend(torch.tensor(scores).expand(1, 1, 3, 3), identity, identity, POOLINGS[pooling])
    assert pooled[0, 0, 0].tolist() == pytest.approx(weights, abs=1e-4)


@needs_dgl
def test_conversion_keeps_the_graphs_apart_and_moves_their_nodes_to_the_front():
    graph, _ = awkward(WIDTH)
    sparse = to_dgl(graph)
    assert [part.num_nodes() for part in load_dgl().unbatch(sparse)] == [6, 3, 0, 1]
    back = from_dgl(sparse, RELATIONS)
    assert back.mask.sum(1).tolist() == [6, 3, 0, 1]
    for b, (old, new) in enumerate(zip(graph.mask, back.mask, strict=True)):
        assert torch.equal(back.adjacency[b][:, new][:, :, new], graph.adjacency[b][:, old][:, :, old])
        assert torch.equal(back.position[b, new], graph.position[b, old])
        assert torch.equal(back.node_type[b, new], graph.node_type[b, old])
    simple = to_dgl(graph._replace(adjacency=graph.adjacency > 0))
    assert_close(from_dgl(simple, RELATIONS).adjacency, back.adjacency > 0)


@needs_dgl
@pytest.mark.parametrize("kind", [RelationalLayer, RelationalAttention])
def test_a_callers_graph_with_one_relation_needs_no_data_and_is_left_as_it_is(kind):
    dgl = load_dgl()
    graph = dgl.batch([dgl.graph(([0, 1], [1, 2])), dgl.graph(([1], [0]))]).int()
    graph.ndata["h"] = h = torch.randn(5, 4)
    layer, before = kind(4, 1), (h.clone(), graph.formats())
    assert_close(layer(graph, h), layer(graph, h, backend="dense"))
    assert (list(graph.ndata), list(graph.edata), graph.formats()) == (["h"], [], before[1])
    assert torch.equal(graph.ndata["h"], before[0])


@needs_dgl
@pytest.mark.parametrize("backend", ["dense", "dgl"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda graph: graph.edata.pop("relation"), r'no edata\["relation"\]'),
        (lambda graph: graph.ndata.pop("type"), r'ndata\["type"\]'),
        (lambda graph: graph.ndata.pop("position"), r'ndata\["position"\]'),
        (lambda graph: graph.edata["relation"].add_(1), "from 1 to 3, but must lie within 0 to 2"),
        (lambda graph: graph.ndata["type"].sub_(1), "from -1 to 0, but must lie within 0 to 1"),
        (lambda graph: graph.ndata.update(type=torch.zeros(10)), "one integer each"),
    ],
)
def test_missing_or_wrong_graph_data_is_named(spoil, message, backend):
    graph, h = awkward(WIDTH)
    spoil(sparse := to_dgl(graph))
    with pytest.raises(ValueError, match=message):
        make("sum")(sparse, h[graph.mask], backend=backend)


@needs_dgl
def test_a_heterograph_is_refused_with_the_way_to_convert_it():
    graph = load_dgl().heterograph({("a", "to", "b"): ([0], [0])})
    with pytest.raises(ValueError, match="to_homogeneous"):
        RelationalLayer(4, 1)(graph, torch.zeros(2, 4))


def test_dense_inputs_that_do_not_fit_are_refused():
    layer, (graph, h) = make("sum"), awkward(WIDTH)
    for change, message in [
        ({"adjacency": graph.adjacency.float()}, "flags or integer counts"),
        ({"adjacency": graph.adjacency[:, :2]}, "has 2 relations"),
        ({"mask": graph.mask.long()}, "torch.bool"),
        ({"position": graph.position[:1]}, "position is"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(graph._replace(**change), h)
    with pytest.raises(ValueError, match=r"need \[4, 6, 5\]"):
        layer(graph, h.transpose(0, 1))
    with pytest.raises(ValueError, match="Choose from: dense, dgl"):
        layer(graph, h, backend="sparse")
    with pytest.raises(TypeError, match="GraphBatch or a DGLGraph"):
        layer(graph.adjacency, h)


@pytest.mark.parametrize("error", ["ModuleNotFoundError", "OSError", "AttributeError", "SystemExit"])
def test_only_asking_for_a_broken_dgl_fails(error, monkeypatch, tmp_path):
    (tmp_path / "dgl.py").write_text(f"raise {error}('no libdgl')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "dgl", raising=False)
    layer, (graph, h) = make("sum"), awkward(WIDTH)
    assert layer(graph, h).isfinite().all()
    for ask in (
        lambda: layer(graph, h, backend="dgl"),
        lambda: to_dgl(graph),
        lambda: UnitEncoder(3, layer="attention", backend="dgl"),
    ):
        with pytest.raises(ImportError, match=rf"{error}: no libdgl.*marl-nets\[dgl\].*1\.1\.3"):
            ask()


@needs_dgl
def test_a_device_that_dgl_cannot_use_is_refused_in_favour_of_the_dense_back_end():
    graph, h = awkward(WIDTH)
    device = "cuda" if torch.cuda.is_available() else "meta"
    with pytest.raises(ValueError, match=f'on {device}.*backend="dense"'):
        make("sum")(GraphBatch(*(part.to(device) for part in graph)), h.to(device), backend="dgl")


@needs_dgl
def test_dgl_is_imported_only_when_asked_for_and_then_leaves_no_trace(tmp_path):
    script = (
        "import os, sys, marl_nets; assert 'dgl' not in sys.modules;"
        "marl_nets.UnitEncoder(3, layer='attention', backend='dgl');"
        "assert 'dgl' in sys.modules and 'DGLBACKEND' not in os.environ"
    )
    env = {key: value for key, value in os.environ.items() if key != "DGLBACKEND"}
    env["DGLDEFAULTDIR"] = str(tmp_path)
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr, list(tmp_path.iterdir())) == (0, "", "", [])
