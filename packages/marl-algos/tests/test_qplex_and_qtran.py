"""Exact values of the two team values that can represent a game with no monotone mix."""

import ast
import inspect

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from marl_algos import QPLEX, QTRAN, parts

PENALTY = torch.tensor([[8.0, -12, -12], [-12, 0, 0], [-12, 0, 0]])
HARD = PENALTY + torch.diag(torch.tensor([0.0, 6, 6]))
JOINT = torch.cartesian_prod(torch.arange(3), torch.arange(3))
ROWS = {
    "state": torch.ones(9, 6),
    "alive": torch.ones(9, 2, dtype=torch.bool),
    "action_mask": torch.ones(9, 2, 3, dtype=torch.bool),
}


@pytest.fixture
def value_of(make_task):
    """Return a team value whose features are the agents' own values."""

    def make(method):
        value = method().make_value(make_task(2, 3), parts.Features(3))
        value.head = nn.Identity()
        return value

    return make


@torch.no_grad()
def fix(layer, output):
    layer.weight.zero_()
    layer.bias.fill_(output)


@pytest.fixture
def duplex(value_of):
    value = value_of(QPLEX)
    fix(value.scale[-1], -1)
    fix(value.shift[-1], 0)
    return value


@pytest.mark.parametrize(("payoff", "diagonal"), [(PENALTY, 1), (HARD, 0.25)])
def test_qplex_represents_both_games(duplex, payoff, diagonal):
    lambdas = torch.tensor([[1, 5, 5], [5, diagonal, 1], [5, 1, diagonal]])
    duplex.lambdas = lambda state, actions: lambdas[actions[:, 0], actions[:, 1]].unsqueeze(-1)
    own = torch.tensor([4.0, 0, 0]).expand(9, 2, 3)
    assert_close(duplex(own, JOINT, ROWS).view(3, 3), payoff)


def test_qplex_adds_its_heads_and_passes_no_gradient_through_the_advantage(duplex):
    fix(duplex.of_head[-1], -3)
    fix(duplex.of_agent[-1], 0)
    fix(duplex.of_action[-1], 0)
    own = torch.tensor([4.0, 0, 0]).repeat(9, 2, 1).requires_grad_()
    team = duplex(own, JOINT, ROWS)
    # Four heads of 3 * 0.5 * 0.5 make lambda 3, so each step away from the best action costs 3 * 4.
    assert team[[0, 1, 4], 0].tolist() == [8, -4, -16]
    assert_close(torch.autograd.grad(team.sum(), own)[0], nn.functional.one_hot(JOINT).float())


def test_qplex_peaks_at_each_agents_best_legal_action_and_ignores_the_absent(value_of):
    for _ in range(20):
        value, own = value_of(QPLEX), 9 * torch.randn(2, 3).expand(9, 2, 3)
        legal = torch.arange(3) != own.argmax(-1, keepdim=True)
        rows, allowed = ROWS | {"action_mask": legal}, parts.chosen(legal, JOINT).all(-1)
        best = value(own, value.greedy(own, rows), rows)[0, 0]
        assert value(own, JOINT, rows)[allowed].max().item() == pytest.approx(best.item())
        rows["alive"] = torch.tensor([True, False]).expand(9, 2)
        assert_close(value(own * torch.tensor([[1], [5]]), JOINT, rows), value(own, JOINT, rows))


@pytest.mark.parametrize(
    ("payoff", "own", "expected"),
    [
        (PENALTY, [4, 0, 0], [0] * 9),
        (HARD, [4, 3, 3], [0] * 9),
        (HARD, [4, 0, 0], [0, 0, 0, 0, 0.1 * 36, 0, 0, 0, 0.1 * 36]),
        (PENALTY, [5, 0, 0], [4] * 9),
    ],
)
def test_qtrans_penalty_vanishes_only_where_the_sum_meets_its_constraints(value_of, payoff, own, expected):
    value = value_of(QTRAN)
    fix(value.offset.layers[-1], 0)
    value.forward = lambda features, actions, rows: payoff[actions[:, 0], actions[:, 1]].unsqueeze(-1)
    penalty = value.penalty(torch.tensor(own).float().expand(9, 2, 3), JOINT, ROWS, payoff.view(9, 1))
    assert penalty.tolist() == pytest.approx(expected)


def test_qtrans_penalty_does_not_move_the_joint_value(value_of):
    value = value_of(QTRAN)
    value.penalty(torch.randn(9, 2, 3), JOINT, ROWS, HARD.view(9, 1)).sum().backward()
    assert all(weight.grad is None for part in (value.joint, value.embed) for weight in part.parameters())
    assert value.offset.layers[-1].bias.grad != 0


@pytest.mark.parametrize("method", [QPLEX, QTRAN])
def test_each_is_one_short_file_of_public_parts(method):
    source = inspect.getsource(inspect.getmodule(method))
    imported = {node.module for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)}
    assert {name for name in imported if name.startswith("marl")} == {"marl_algos.parts", "marl_nets"}
    assert len(source.splitlines()) < 100
