"""MACKRL's joint policy. Z is partitions, Q pair controllers, and C the copies of a pair's knowledge."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from marl_algos.actor_critic.actors import Actor, OwnActor, Sequences, build_head
from marl_algos.actor_critic.distributions import Distribution, Independent, entropy_of, joint_mask, pick
from marl_algos.interfaces import Memory, Sizes
from marl_ops import bounded_log_softmax, pair_log_prob, partition_log_prob

if TYPE_CHECKING:
    from marl_algos.actor_critic.algorithms import MACKRL

OWN, PAIR, TEAM = range(3)
DELEGATE = 0


class Pairing(nn.Module):
    """The kept partitions, which are saved with the weights, and the tables that follow from them.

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


@dataclass(frozen=True)
class Tree(Distribution):
    """The selector picks a partition; each pair then picks its two actions, or leaves them to its members.

    Only the M controllers that have a choice are listed. The others delegate for certain.
    """

    pairing: Pairing
    selector: Tensor
    """[N, Z] log-probabilities."""
    choosing: tuple[Tensor, Tensor]
    """[M] the row and [M] the controller of each."""
    pairs: Tensor
    """[M, C, 1 + U * U] log-probabilities."""
    own: Independent

    def choose(self, draws: Tensor | None) -> Tensor:
        (n_rows, n_agents, n_actions), n_pairs = self.own.log_probs.shape, len(self.pairing.index)
        own, pair, team = (None,) * 3 if draws is None else draws.split([n_agents, n_pairs, 1], -1)
        partition = pick(self.selector, None if team is None else team[:, 0])
        # An extra controller, which always delegates, stands for being left over.
        choices = partition.new_full((n_rows, n_pairs + 1, 2), DELEGATE)
        choices[self.choosing] = pick(self.pairs, None if pair is None else pair[self.choosing].unsqueeze(-1))
        is_higher = self.pairing.partners[partition] < torch.arange(n_agents, device=partition.device)
        choice = choices.flatten(1).gather(1, 2 * self.pairing.controller[partition] + is_higher)
        half = torch.where(is_higher, (choice - 1) % n_actions, (choice - 1) // n_actions)
        return torch.where(choice == DELEGATE, self.own.choose(own), half)

    def log_prob(self, actions: Tensor) -> Tensor:
        own, members = self.own.log_prob(actions), self.pairing.members
        apart = own[:, members]
        together = pair_log_prob(self.pairs, actions[:, members][self.choosing], apart[self.choosing])
        groups = torch.cat([apart.sum(-1).index_put(self.choosing, together), own], -1)
        return partition_log_prob(self.selector, groups, self.pairing.uses).unsqueeze(-1)

    def entropy(self) -> Tensor:
        """Return that of the whole route through the tree, which is at least that of the joint action."""
        own = self.own.entropy()
        apart = own[:, self.pairing.members].sum(-1)
        chosen = entropy_of(self.pairs).mean(-1) + self._delegation() * apart[self.choosing]
        groups = torch.cat([apart.index_put(self.choosing, chosen), own], -1)
        return ((self._selected() * groups).sum(-1) + entropy_of(self.selector)).unsqueeze(-1)

    def metrics(self) -> dict[str, Tensor]:
        selected = self._selected()[:, : len(self.pairing.index)]
        free = selected[self.choosing]
        together = (free * (1 - self._delegation())).sum()
        return {
            "delegation_rate": 1 - together / selected.sum().clamp(min=1e-12),
            "chosen_delegation_rate": 1 - together / free.sum().clamp(min=1e-12),
        }

    def _delegation(self) -> Tensor:
        return self.pairs[..., DELEGATE].exp().mean(-1)

    def _selected(self) -> Tensor:
        """Return the chance [N, Q + A] that each group is in the partition."""
        return self.selector.exp() @ self.pairing.uses.to(self.selector.dtype)


def _listed(has_choice: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows [M] and the controllers [M] to compute, for flags [N, Q]."""
    if torch.compiler.is_exporting():
        # All, so that no shape depends on data. Their masks make those without a choice delegate.
        n_rows, n_pairs = has_choice.shape
        places = torch.arange(n_rows * n_pairs, device=has_choice.device)
        return places // n_pairs, places % n_pairs
    rows, controllers = has_choice.nonzero().T
    return rows, controllers


class TreeActor(Actor):
    """The three levels. Every node that has a memory advances it at every step, selected or not."""

    delegate_bias: Tensor

    def __init__(self, settings: "MACKRL", task: Sizes, partners: Tensor) -> None:
        super().__init__()
        self.own, self.pairing = OwnActor(settings, task, as_team=False), Pairing(partners)
        self._n_agents, self._settings = task.n_agents, settings
        (team_size,), pair_size = task.extra_shapes["common.team"], task.extra_shapes["common.pair"][-1]
        common = {"hidden": settings.common_hidden, "shared": True, "agent_id": False}
        n_choices, gain = 1 + task.n_actions**2, settings.action_gain
        self.pair_encoder = settings._build_encoder(
            pair_size + 2 * task.n_agents, 1, kind=settings.pair_encoder, **common
        )
        self.pair_head = build_head(settings, self.pair_encoder.output_size, n_choices, gain)
        self.team_encoder = settings._build_encoder(team_size, 1, kind=settings.team_encoder, **common)
        self.team_head = build_head(settings, self.team_encoder.output_size, len(partners), gain)
        bias = torch.zeros(n_choices)
        bias[DELEGATE] = settings.delegate_bias
        self.register_buffer("delegate_bias", bias, persistent=False)

    def nodes(self, n_agents: int) -> Tensor:
        pairs = n_agents + 1 + self.pairing.index.cpu()
        return torch.cat([self.own.nodes(n_agents), pairs, torch.tensor([n_agents])])

    def forward(self, sequences: Sequences) -> tuple[Tree, Memory]:
        own, memory = self.own(sequences)
        selector, memory["team"] = self._select(sequences)
        free = self._has_choice(sequences)
        rows, controllers = choosing = _listed(free.any(-1))
        features, memory["pair"] = self._encode_pairs(sequences, choosing)
        masks = sequences.rows(sequences.frames["common.pair_mask"])[rows, self.pairing.index[controllers]]
        together = joint_mask(masks).unsqueeze(1) & free[choosing].unsqueeze(-1)
        legal = nn.functional.pad(together, (1, 0), value=True)  # Delegating always is.
        epsilon = sequences.epsilon(PAIR)
        pairs = bounded_log_softmax(
            self.pair_head(features) + self.delegate_bias,
            legal,
            None if epsilon is None else epsilon[rows, None],
        )
        return Tree(self.pairing, selector, choosing, pairs, own), memory

    def _select(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        frames, memory, lengths = sequences
        inputs, first = frames["common.team"].unsqueeze(-2), sequences.episode_starts()
        features, hidden = self.team_encoder(inputs, first, memory.get("team"), lengths)
        logits = self.team_head(sequences.rows(features).squeeze(-2))
        return bounded_log_softmax(logits, torch.ones_like(logits).bool(), sequences.epsilon(TEAM)), hidden

    def _has_choice(self, sequences: Sequences) -> Tensor:
        """Return [N, Q, C]: whether a controller may do anything but delegate."""
        known = sequences.rows(sequences.frames["common.known"])[:, self.pairing.index]
        if self._settings.delegate == "if_unknown":
            return known & sequences.rows(sequences.frames["alive"])[:, self.pairing.members].all(-1, True)
        return torch.full_like(known, self._settings.delegate == "freely")

    def _encode_pairs(self, sequences: Sequences, choosing: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the features [M, C, H] of the controllers that are `choosing`, and the memory of all."""
        frames, memory, lengths = sequences
        known, (rows, pairs) = frames["common.pair"], choosing
        ids = nn.functional.one_hot(self.pairing.members, self._n_agents)
        ids = ids.flatten(1).unsqueeze(1).to(known.dtype)  # [Q, 1, 2 A]
        if not self.pair_encoder.memory_size:  # Then those without a choice need not be computed.
            known = sequences.rows(known)[rows, self.pairing.index[pairs]]
            inputs = torch.cat([known, ids[pairs].expand(*known.shape[:-1], -1)], -1)
            return self.pair_encoder(inputs.unsqueeze(0))[0][0], known.new_zeros(frames["first"].shape[1], 0)
        known = known[:, :, self.pairing.index]
        inputs = torch.cat([known, ids.expand(*known.shape[:-1], -1)], -1).flatten(2, 3)
        first = sequences.episode_starts(inputs.shape[2])
        features, hidden = self.pair_encoder(inputs, first, memory.get("pair"), lengths)
        return sequences.rows(features).unflatten(1, known.shape[2:4])[choosing], hidden
