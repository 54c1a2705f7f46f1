"""Ways to split a team into pairs. A partition lists each agent's partner; one left over is its own."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


class Pairing(nn.Module):
    """The kept partitions, which are saved with the weights, and the tables that follow from them.

    Z is partitions, and Q pair controllers.

    Attributes:
        partners: [Z, A].
        index: [Q] the place of each controller's pair among all pairs i < j.
        members: [Q, 2].
        controller: [Z, A] the controller of each agent's pair, or Q if it is left over.
        uses: [Z, Q + A] bool, the pairs and the lone agents of each partition.
    """

    partners: Tensor
    index: Tensor
    members: Tensor
    controller: Tensor
    uses: Tensor

    def __init__(self, partners: Tensor) -> None:
        super().__init__()
        self.register_buffer("partners", partners)
        self._derive()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._derive()

    def _derive(self) -> None:
        n_partitions, n_agents = self.partners.shape
        agents = torch.arange(n_agents, device=self.partners.device)
        pairs = torch.triu_indices(n_agents, n_agents, 1, device=agents.device).T
        occurs = self.partners[:, pairs[:, 0]] == pairs[:, 1]
        # The count must not depend on which partitions were drawn, or saved memories would not fit.
        count = min(len(pairs), n_partitions * (n_agents // 2))
        index = (~occurs.any(0)).byte().argsort(stable=True)[:count]
        table = agents.new_full((n_agents, n_agents), count)
        lower, higher = pairs[index].T
        table[lower, higher] = table[higher, lower] = torch.arange(count, device=agents.device)
        derived = {
            "index": index,
            "members": pairs[index],
            "controller": table[agents, self.partners],
            "uses": torch.cat([occurs[:, index], self.partners == agents], 1),
        }
        for name, values in derived.items():
            self.register_buffer(name, values, persistent=False)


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
