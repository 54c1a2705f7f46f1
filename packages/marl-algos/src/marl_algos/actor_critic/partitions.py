"""Ways to split a team into pairs. A partition lists each agent's partner; one left over is its own."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor


def count_partitions(n_agents: int) -> int:
    """Return the product of the odd numbers up to `n_agents`."""
    return math.prod(range(1, n_agents + 1, 2))


def all_partitions(n_agents: int) -> Tensor:
    """Return [Z, A]: the lowest agent is left out, or paired with the lowest other, first."""
    return torch.tensor([_partners(pairs, n_agents) for pairs in _pairings(list(range(n_agents)))])


def first_partition(n_agents: int) -> Tensor:
    return torch.tensor([_partners(next(_pairings(list(range(n_agents)))), n_agents)])


def sample_partitions(n_agents: int, count: int) -> Tensor:
    """Return `count` distinct partitions [count, A], drawn uniformly, or all if there are no more."""
    if count >= count_partitions(n_agents):
        return all_partitions(n_agents)
    kept: dict[tuple[int, ...], None] = {}
    while len(kept) < count:
        order = torch.randperm(n_agents).tolist()
        kept[_partners(list(zip(order[::2], order[1::2], strict=False)), n_agents)] = None
    return torch.tensor(list(kept))


def named_partition(pairs: tuple[tuple[int, ...], ...], n_agents: int) -> Tensor:
    members = [agent for pair in pairs for agent in pair]
    is_whole = {len(pair) for pair in pairs} <= {2} and len(members) == len(set(members)) == n_agents // 2 * 2
    if not is_whole or not set(members) <= set(range(n_agents)):
        example = [[agent, agent + 1] for agent in range(0, n_agents - 1, 2)]
        raise ValueError(
            f"partitions={[list(pair) for pair in pairs]} must be {n_agents // 2} pairs of distinct agents "
            f"below {n_agents}, such as {example}."
        )
    return torch.tensor([_partners([(pair[0], pair[1]) for pair in pairs], n_agents)])


def _pairings(agents: list[int]) -> Iterator[list[tuple[int, int]]]:
    if not agents:
        yield []
    elif len(agents) % 2:
        for left_out in agents:
            yield from _pairings([agent for agent in agents if agent != left_out])
    else:
        lowest, *others = agents
        for partner in others:
            for rest in _pairings([agent for agent in others if agent != partner]):
                yield [(lowest, partner), *rest]


def _partners(pairs: list[tuple[int, int]], n_agents: int) -> tuple[int, ...]:
    partners = list(range(n_agents))
    for one, other in pairs:
        partners[one], partners[other] = other, one
    return tuple(partners)
