import numpy as np
import pytest
import torch

from marl_nets import make_edges


@pytest.mark.parametrize(
    ("graph", "on_four", "count_on_eight"),
    [
        ("full", [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]], 28),
        ("cycle", [[0, 1], [1, 2], [2, 3], [3, 0]], 8),
        ("line", [[0, 1], [1, 2], [2, 3]], 7),
        ("star", [[0, 1], [0, 2], [0, 3]], 7),
        ("empty", [], 0),
    ],
)
def test_named_graphs(graph, on_four, count_on_eight):
    assert make_edges(graph, 4).tolist() == on_four
    assert make_edges(graph, 8).shape == (count_on_eight, 2)
    assert make_edges(graph, 1).shape == (0, 2)


def test_a_cycle_of_two_agents_has_one_edge():
    assert make_edges("cycle", 2).tolist() == [[0, 1]]


@pytest.mark.parametrize(("n_agents", "n_pairs"), [(2, 1), (3, 3), (5, 10)])
def test_random_edges_are_distinct_and_bounded_by_the_number_of_pairs(n_agents, n_pairs):
    for count in range(n_pairs + 1):
        edges = make_edges(count, n_agents).tolist()
        assert len(edges) == len({(i, j) for i, j in edges if 0 <= i < j < n_agents}) == count
    for count in (-1, n_pairs + 1):
        with pytest.raises(ValueError, match=f"0 to {n_pairs} random edges, not {count}"):
            make_edges(count, n_agents)


def test_random_edges_follow_the_generator():
    first, again, other = (make_edges(6, 8, generator=torch.Generator().manual_seed(s)) for s in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("container", [list, np.array, torch.tensor])
def test_listed_edges_keep_their_order_and_direction(container):
    assert make_edges(container([[2, 0], [0, 1]]), 3).tolist() == [[2, 0], [0, 1]]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([[1, 1]], "to itself"),
        ([[0, 1], [0, 1]], "listed twice"),
        ([[0, 1], [1, 0]], "listed twice"),
        ([[0, 3]], "from 0 to 2"),
        ([[-1, 0]], "from 0 to 2"),
        ([[0, 1, 2]], "two agent indices"),
        ([[0, 1.5]], "pairs of indices"),
        ([0, 1], "pairs of indices"),
        ("ring", "Choose from: full, cycle"),
    ],
)
def test_malformed_graphs_are_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        make_edges(graph, 3)


def test_a_full_graph_on_a_huge_team_is_refused_but_a_line_is_not():
    with pytest.raises(ValueError, match="1,999,000 pairs"):
        make_edges("full", 2000)
    assert len(make_edges("line", 2000)) == 1999
