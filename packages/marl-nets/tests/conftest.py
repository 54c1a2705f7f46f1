import pytest
import torch

from marl_nets import Units


@pytest.fixture
def battle():
    """Return a function that makes random float64 `Units` with 4 features and the given leading axes."""

    def make(*axes, allies=3, enemies=2, alive=0.8, visible=0.6):
        rows = (*axes, allies + enemies)
        ally, living = (torch.arange(rows[-1]) < allies).expand(rows).clone(), torch.rand(rows) < alive
        both = living.unsqueeze(-1) & living.unsqueeze(-2)
        sees = both & ((torch.rand(both.shape) < visible) | torch.eye(rows[-1], dtype=torch.bool))
        in_range = sees & (ally.unsqueeze(-1) != ally.unsqueeze(-2)) & (torch.rand(both.shape) < 0.5)
        features, position = torch.randn(*rows, 4).double(), 20 * torch.rand(*rows, 2).double()
        return Units(features, position, ally, ~ally, living, sees, in_range)

    return make


@pytest.fixture
def rearranged():
    """Return a function that puts units in a new order, with padding at -1 and garbage in lifeless rows."""

    def rearrange(units, order):
        order = torch.tensor(order)
        ally, enemy, alive = (flags[..., order] & (order >= 0) for flags in units[2:5])
        dead = ~alive.unsqueeze(-1)
        features, position = (field[..., order, :].masked_fill(dead, torch.nan) for field in units[:2])
        visible, in_range = (field[..., order, :][..., order] | dead | dead.mT for field in units[5:])
        return Units(features, position, ally, enemy, alive, visible, in_range)

    return rearrange
