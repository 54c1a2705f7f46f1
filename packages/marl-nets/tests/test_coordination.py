import pytest
import torch
from torch.testing import assert_close

from marl_nets import CoordinationGraph, make_edges

N, A, U, H = 7, 4, 3, 5
EDGES = torch.tensor([[0, 1], [2, 1], [3, 0], [2, 3], [1, 3]])
ALIVE = torch.ones(N, A, dtype=torch.bool)
SHARED = [{}, {"hidden": [6]}, {"rank": 1}, {"rank": 2, "hidden": [6, 8]}]
SEPARATE = [options | {"shared": False} for options in SHARED]
every_head = pytest.mark.parametrize("options", SHARED + SEPARATE, ids=str)


def apply_head(head, inputs, copy):
    """Run one copy of a ReLU network on [N, in], from its raw weights."""
    parameters = list(head.parameters())
    for index, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
        if weight.ndim == 3:
            weight, bias = weight[copy], bias[copy]
        inputs = (inputs.relu() if index else inputs) @ weight.T + bias
    return inputs


def plain_factors(graph, features, rank):
    """f_i / A and f_ij / P as the paper writes them, one agent and one edge at a time."""

    def g(edge, i, j):
        outputs = apply_head(graph.payoff.head, torch.cat([features[:, i], features[:, j]], -1), edge)
        if rank is None:
            return outputs.view(N, U, U)
        left, right = outputs.view(N, 2, rank, U).unbind(1)
        return torch.einsum("nka,nkb->nab", left, right)

    utilities = [apply_head(graph.utility, features[:, i], i) for i in range(A)]
    payoffs = [(g(edge, i, j) + g(edge, j, i).mT) / 2 for edge, (i, j) in enumerate(graph.edges)]
    return torch.stack(utilities, 1) / A, torch.stack(payoffs, 1) / len(payoffs)


def plain_value(utilities, payoffs, edges, actions):
    rows = torch.arange(N)
    value = sum(utilities[rows, i, actions[:, i]] for i in range(A))
    return value + sum(payoffs[rows, e, actions[:, i], actions[:, j]] for e, (i, j) in enumerate(edges))


@every_head
@pytest.mark.parametrize("edges", [EDGES, EDGES[1:2]], ids=["five-edges", "one-edge"])
def test_tables_values_and_gradients_equal_the_plain_formula(options, edges):
    graph = CoordinationGraph(H, A, U, edges, **options)
    features, actions = torch.randn(N, A, H, requires_grad=True), torch.randint(U, (N, A))
    factors = plain_factors(graph, features, options.get("rank"))
    assert_close(graph.factors(features, ALIVE), factors)

    value, expected = graph(features, actions, ALIVE), plain_value(*factors, edges, actions)
    assert_close(value, expected)
    leaves = [features, *graph.parameters()]
    assert_close(
        torch.autograd.grad(value.square().sum(), leaves),
        torch.autograd.grad(expected.square().sum(), leaves),
    )


@pytest.mark.parametrize("options", SHARED, ids=str)
def test_reversing_edges_leaves_the_value_unchanged(options):
    graph = CoordinationGraph(H, A, U, EDGES, **options)
    features, actions = torch.randn(N, A, H), torch.randint(U, (N, A))
    value = graph(features, actions, ALIVE)
    graph.edges[::2] = EDGES[::2].flip(1)
    assert_close(graph(features, actions, ALIVE), value)


def test_symmetrised_rank_one_tables_have_rank_two_and_are_not_symmetric():
    graph = CoordinationGraph(H, A, 6, EDGES, rank=1)
    _, tables = graph.factors(torch.randn(N, A, H), ALIVE)
    assert (torch.linalg.matrix_rank(tables, rtol=1e-5) == 2).all()
    assert not torch.allclose(tables, tables.mT, atol=1e-3)


@pytest.mark.parametrize(("rank", "outputs"), [(None, 36), (1, 12), (2, 24)])
def test_payoff_head_size_for_six_actions(rank, outputs):
    graph = CoordinationGraph(64, 8, 6, make_edges("full", 8), rank=rank)
    assert [tuple(p.shape) for p in graph.payoff.parameters()] == [(outputs, 128), (outputs,)]


@every_head
def test_greedy_is_the_best_legal_joint_action_on_a_line(options):
    graph = CoordinationGraph(H, A, U, make_edges("line", A), **options)
    features, alive = torch.randn(N, A, H), torch.rand(N, A) < 0.8
    mask = torch.arange(U) != torch.randint(U, (N, A, 1))
    mask[~alive] = torch.tensor([False, True, False])
    joint = torch.cartesian_prod(*[torch.arange(U)] * A)
    greedy = graph.greedy(features, mask, alive)
    for row in range(N):
        legal = joint[mask[row, range(A), joint].all(1)]
        values = graph(features[row].expand(len(legal), A, H), legal, alive[row].expand(len(legal), A))
        assert greedy[row].tolist() == legal[values.argmax()].tolist()


@every_head
def test_an_absent_agent_and_its_edges_count_as_zero_with_unchanged_divisors(options):
    graph = CoordinationGraph(H, A, U, EDGES, **options)
    features, actions = torch.randn(N, A, H), torch.randint(U, (N, A))
    alive = torch.tensor([True, True, True, False]).expand(N, A)
    utilities, payoffs = plain_factors(graph, features, options.get("rank"))
    utilities[:, 3], payoffs[:, 2:] = 0, 0

    value = graph(features.requires_grad_(), actions, alive)
    assert_close(value, plain_value(utilities, payoffs, EDGES, actions))
    (gradient,) = torch.autograd.grad(value.sum(), features)
    assert (gradient.abs().sum((0, 2)) > 0).tolist() == [True, True, True, False]
    poisoned = features.masked_fill(~alive.unsqueeze(-1), torch.nan)
    assert_close(graph.factors(poisoned, alive), (utilities, payoffs))


@pytest.mark.parametrize(("graph_name", "n_agents"), [("empty", A), ("full", 1), ("cycle", 1)])
@pytest.mark.parametrize("shared", [True, False])
def test_without_edges_it_is_the_mean_utility_and_each_agent_chooses_alone(graph_name, n_agents, shared):
    graph = CoordinationGraph(H, n_agents, U, make_edges(graph_name, n_agents), shared=shared)
    features, alive = torch.randn(N, n_agents, H), ALIVE[:, :n_agents]
    utilities = graph.utility(features)
    mask = utilities < utilities.amax(-1, keepdim=True)
    second_best = utilities.sort(-1).indices[..., -2]
    assert torch.equal(graph.greedy(features, mask, alive), second_best)
    assert_close(graph(features, second_best, alive), utilities.sort(-1).values[..., -2].mean(-1))


def test_edges_are_saved_with_the_weights():
    saved, other = CoordinationGraph(H, A, U, EDGES[:2]), CoordinationGraph(H, A, U, EDGES[2:4])
    other.load_state_dict(saved.state_dict())
    assert torch.equal(other.edges, EDGES[:2])
    assert EDGES[2].tolist() == [3, 0]  # Loading must not write into the caller's tensor.


def test_impossible_sizes_are_refused_before_they_are_allocated():
    with pytest.raises(ValueError, match="rank=0"):
        CoordinationGraph(H, A, U, EDGES, rank=0)
    with pytest.raises(ValueError, match="1,250,000 payoffs per step"):  # 5 * 500 * 500
        CoordinationGraph(H, A, 500, EDGES)
    with pytest.raises(ValueError, match="102,400,000 weights"):  # 5 * 128 * 400 * 400
        CoordinationGraph(64, A, 400, EDGES, shared=False)
