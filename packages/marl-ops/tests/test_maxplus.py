import itertools

import numpy as np
import pytest
import torch

from marl_ops import graph_value, masked_argmax, max_plus, maxplus

GRAPHS = {
    "line": lambda n: [(i, i + 1) for i in range(n - 1)],
    "star": lambda n: [(0, i) for i in range(1, n)],
    "cycle": lambda n: [(i, (i + 1) % n) for i in range(n)],
    "full": lambda n: list(itertools.combinations(range(n), 2)),
}


@pytest.fixture(params=["torch", "numba"])
def backend(request):
    if request.param == "numba":
        pytest.importorskip("numba")
    return request.param


def line_of_three():
    """Utilities divided by the 3 agents, and payoffs by the 2 edges."""
    utilities = torch.tensor([[3.0, 0], [0, 0], [0, 6]]) / 3
    payoffs = torch.tensor([[[4.0, 0], [0, 4]], [[2, 0], [0, 6]]]) / 2
    return utilities, payoffs, torch.tensor([[0, 1], [1, 2]]), torch.ones(3, 2, dtype=torch.bool)


def random_problems(graph, n_agents=5, n_actions=4, count=300):
    """Standard normal terms, with about three quarters of the actions legal."""
    generator = torch.Generator().manual_seed(0)
    edges = torch.tensor(GRAPHS[graph](n_agents))
    utilities = torch.randn(count, n_agents, n_actions, generator=generator) / n_agents
    payoffs = torch.randn(count, len(edges), n_actions, n_actions, generator=generator) / len(edges)
    draws = torch.rand(count, n_agents, n_actions, generator=generator)
    return utilities, payoffs, edges, (draws < 0.75) | (draws == draws.amin(-1, keepdim=True))


def brute_force(utilities, payoffs, edges, mask):
    n_agents, n_actions = mask.shape[1:]
    joint = torch.cartesian_prod(*[torch.arange(n_actions)] * n_agents)
    own = utilities.double().masked_fill(~mask, -torch.inf)
    values = sum(own[:, i, joint[:, i]] for i in range(n_agents))
    values += sum(payoffs[:, e, joint[:, i], joint[:, j]].double() for e, (i, j) in enumerate(edges))
    return joint[values.argmax(1)]


def message_by_message(utilities, payoffs, edges, mask, rounds):
    """Solve one problem with plain loops. Return the best action and the last messages."""
    own = np.where(mask.numpy(), utilities.double().numpy(), -np.inf)
    tables = {}
    for (i, j), table in zip(edges.tolist(), payoffs.double().numpy(), strict=True):
        tables[i, j], tables[j, i] = table, table.T
    messages = {pair: np.zeros(own.shape[1]) for pair in tables}
    beliefs, candidates = own, [own.argmax(1)]
    for _ in range(rounds):
        sent = {(i, j): (t.T + beliefs[i] - messages[j, i]).max(1) for (i, j), t in tables.items()}
        messages = {pair: message - message.mean() for pair, message in sent.items()}
        beliefs = own.copy()
        for (_, receiver), message in messages.items():
            beliefs[receiver] += message
        candidates.append(beliefs.argmax(1))

    def value(a):
        return own[range(len(a)), a].sum() + sum(tables[i, j][a[i], a[j]] for i, j in edges.tolist())

    return max(candidates, key=value).tolist(), messages


def test_graph_value_of_every_joint_action_on_a_line():
    utilities, payoffs, edges, _ = line_of_three()
    joint = itertools.product([0, 1], repeat=3)
    values = [graph_value(utilities, payoffs, edges, torch.tensor(a)).item() for a in joint]
    # For example 011 earns (3 + 0 + 6) / 3 + (0 + 6) / 2 = 6.
    assert values == [4, 5, 1, 6, 1, 2, 2, 7]


def test_graph_value_sends_gradient_to_the_chosen_entries_only():
    utilities, payoffs, edges, _ = line_of_three()
    actions = torch.tensor([0, 1, 0])
    graph_value(utilities.requires_grad_(), payoffs.requires_grad_(), edges, actions).backward()
    assert utilities.grad.tolist() == [[1, 0], [0, 1], [1, 0]]
    assert payoffs.grad.tolist() == [[[0, 1], [0, 0]], [[0, 0], [1, 0]]]


@pytest.mark.parametrize(("rounds", "expected"), [(0, [0, 0, 1]), (1, [0, 1, 1]), (2, [1, 1, 1])])
def test_news_travels_one_edge_per_round(backend, rounds, expected):
    assert max_plus(*line_of_three(), rounds=rounds, backend=backend).tolist() == expected


def test_choices_equal_those_of_plain_loops(backend):
    # The loops are right: 0 sends max(1 + [2, 0], 0 + [0, 2]) = [3, 2] and 2 sends [2, 5], then centred.
    _, messages = message_by_message(*line_of_three(), rounds=1)
    assert messages[0, 1].tolist() == [0.5, -0.5]
    assert messages[2, 1].tolist() == [-1.5, 1.5]

    utilities, payoffs, edges, mask = random_problems("full", count=40)
    for rounds in (1, 3):
        expected = [
            message_by_message(u, p, edges, m, rounds)[0]
            for u, p, m in zip(utilities, payoffs, mask, strict=True)
        ]
        assert max_plus(utilities, payoffs, edges, mask, rounds=rounds, backend=backend).tolist() == expected


def test_nobody_counts_on_an_action_that_a_partner_cannot_take(backend):
    payoffs = torch.tensor([[[8.0, -12, -12], [-12, 0, 0], [-12, 0, 6]]])
    mask = torch.tensor([[False, True, True], [True, True, True]])
    # Masking after the messages would leave agent 1 hoping for the 8, and give (2, 0) = -12.
    actions = max_plus(torch.zeros(2, 3), payoffs, torch.tensor([[0, 1]]), mask, backend=backend)
    assert actions.tolist() == [2, 2]


@pytest.mark.parametrize(("n_agents", "n_actions"), [(4, 3), (5, 4)])
@pytest.mark.parametrize(("graph", "least"), [("line", 1), ("star", 1), ("cycle", 0.93), ("full", 0.93)])
def test_share_of_random_problems_solved_exactly(graph, least, n_agents, n_actions):
    problems = random_problems(graph, n_agents, n_actions)
    solved = (max_plus(*problems, rounds=8) == brute_force(*problems)).all(-1)
    assert solved.double().mean() >= least


@pytest.mark.parametrize(("graph", "diameter"), [("line", 4), ("star", 2)])
def test_a_tree_is_solved_once_the_rounds_reach_its_diameter(backend, graph, diameter):
    problems = random_problems(graph)
    best = brute_force(*problems)
    assert torch.equal(max_plus(*problems, rounds=diameter, backend=backend), best)
    assert not torch.equal(max_plus(*problems, rounds=diameter - 1, backend=backend), best)


def test_more_rounds_never_lower_the_value(backend):
    problems = random_problems("full")
    actions = [max_plus(*problems, rounds=rounds, backend=backend) for rounds in range(10)]
    gains = torch.stack([graph_value(*problems[:3], joint) for joint in actions]).diff(dim=0)
    assert gains.min() == 0
    assert gains.max() > 0


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("entries", ["float32", "float64", "tied"])
def test_numba_and_torch_choose_the_same_actions(graph, entries):
    pytest.importorskip("numba")
    utilities, payoffs, edges, mask = random_problems(graph, count=101)
    if entries == "float64":
        utilities, payoffs = utilities.double(), payoffs.double()
    if entries == "tied":
        utilities, payoffs = utilities.sign() / 3, payoffs.sign() / 3
    for rounds in (1, 8):
        compiled = max_plus(utilities, payoffs, edges, mask, rounds=rounds, backend="numba")
        assert torch.equal(
            compiled, max_plus(utilities, payoffs, edges, mask, rounds=rounds, backend="torch")
        )


def test_without_numba_auto_uses_torch_and_asking_for_numba_names_the_extra(monkeypatch):
    monkeypatch.setattr(maxplus, "_compiled_search", lambda: None)
    assert max_plus(*line_of_three()).tolist() == [1, 1, 1]
    with pytest.raises(ImportError, match=r"marl-ops\[numba\]"):
        max_plus(*line_of_three(), backend="numba")


@pytest.mark.parametrize("poison", [1e30, torch.inf, -torch.inf, torch.nan])
def test_actions_are_legal_whatever_the_values(backend, poison):
    utilities, payoffs, edges, mask = random_problems("full", count=100)
    utilities[utilities > 0.1] = poison
    payoffs[payoffs > 0.2] = poison
    actions = max_plus(utilities, payoffs, edges, mask, backend=backend)
    assert mask.gather(-1, actions.unsqueeze(-1)).all()


def test_ties_go_to_the_lowest_legal_action(backend):
    mask = torch.tensor([[False, True, True], [True, True, True]])
    actions = max_plus(torch.zeros(2, 3), torch.zeros(1, 3, 3), torch.tensor([[0, 1]]), mask, backend=backend)
    assert actions.tolist() == [1, 0]


def test_listing_edges_backwards_with_transposed_tables_changes_nothing(backend):
    utilities, payoffs, edges, mask = random_problems("line")
    backwards = max_plus(utilities, payoffs.mT, edges.flip(1), mask, backend=backend)
    assert torch.equal(backwards, max_plus(utilities, payoffs, edges, mask, backend=backend))


def test_an_agent_without_edges_takes_its_own_best_action(backend):
    utilities, payoffs, edges, mask = random_problems("line", count=20)
    alone = masked_argmax(utilities, mask)
    assert torch.equal(max_plus(utilities, payoffs[:, :0], edges[:0], mask, backend=backend), alone)
    last_cut_off = max_plus(utilities, payoffs[:, :-1], edges[:-1], mask, backend=backend)
    assert torch.equal(last_cut_off[:, -1], alone[:, -1])


def test_leading_axes_are_kept(backend):
    utilities, payoffs, edges, mask = random_problems("cycle", count=6)
    flat = max_plus(utilities, payoffs, edges, mask, backend=backend)
    utilities, payoffs, mask = (values.unflatten(0, (2, 3)) for values in (utilities, payoffs, mask))
    assert torch.equal(max_plus(utilities, payoffs, edges, mask, backend=backend), flat.view(2, 3, 5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": torch.tensor([[True, True], [False, False], [True, True]])}, r"Row \[1\].*no legal"),
        ({"edges": torch.tensor([[0, 1], [1, 3]])}, "agents 0 to 2"),
        ({"edges": torch.tensor([[0, 1], [1, -1]])}, "agents 0 to 2"),
        ({"edges": torch.tensor([0, 1])}, r"\[P, 2\]"),
        ({"payoffs": torch.zeros(1, 2, 2)}, "one table per edge"),
        ({"rounds": -1}, "rounds=-1"),
        ({"backend": "jax"}, "backend='jax'"),
    ],
)
def test_malformed_problems_are_refused(change, message):
    arguments = dict(zip(["utilities", "payoffs", "edges", "mask"], line_of_three(), strict=True))
    with pytest.raises(ValueError, match=message):
        max_plus(**arguments | change)
