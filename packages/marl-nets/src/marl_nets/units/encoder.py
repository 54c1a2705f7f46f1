"""Turn a battle, and its last few frames, into features for each agent and each of its targets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from marl_nets.checks import check_at_least, choose
from marl_nets.units.frames import GraphFrames, PairFrames
from marl_nets.units.history import History
from marl_nets.units.observed import AnyUnits
from marl_nets.units.observed_networks import ObservedFrames
from marl_nets.units.settings import NetworkSettings

IS_DECENTRALISED = {"central": False, "decentralised": True}


class UnitEncoder(nn.Module):
    """An encoder of `Units`, or of `ObservedGraphs`, that runs on teams of any size.

    Args:
        feature_size: F, the features per unit.
        layer: "pair" is one fast round of attention from each agent to every unit. "attention" and
            "relational" stack `RelationalAttention` or `RelationalLayer` on `Units.graph`.
        width: The size of a node's embedding.
        layers: Their number; 1 for "pair".
        hidden, activation: Those of the MLPs. By default (64,) and relu for "pair", else (64, 64) and mish.
        norm: "none", "layer" or "rms", before each activation of those MLPs.
        heads, pooling: As for `RelationalAttention`. Those of "pair" share the width among them.
        aggregate: "sum" or "mean": of the messages of "relational", and of a past frame's nodes.
        shared_update: Allies and enemies share their update network. With "pair" they always do.
        feed_inputs: Every "relational" layer reads the node inputs beside the embeddings.
        history: L, the past frames that a GRU sums up in a context c. Each is one vector: the agent's own
            embedding for "pair", else the pooled nodes of a second graph network.
        execution: "central" lets every agent read every unit. With "decentralised" an agent reads, of
            each frame, only the units that it saw then. The weights are the same.
        backend: "dense" or, except for "pair", "dgl". "numba" runs "pair" only on the units that an agent
            reads, for float32 on a CPU, and is "dense" elsewhere. It has no second derivatives.
        observed: To read `ObservedGraphs`, their R, G and D. Messages then follow their edges, which "dense"
            does in plain torch, and a past frame's vector is the agent's own embedding. Not for "pair".

    Attributes:
        output_size: H, the size of each entry of the features.
        memory_size: M = L * width.
        node_size: The size of the embeddings from `nodes`, which is `width`.
    """

    def __init__(
        self,
        feature_size: int,
        *,
        layer: str = "pair",
        width: int = 32,
        layers: int = 1,
        hidden: Sequence[int] | None = None,
        activation: str | None = None,
        norm: str = "none",
        heads: int = 2,
        pooling: str = "softmax",
        aggregate: str = "sum",
        shared_update: bool = False,
        feed_inputs: bool = False,
        history: int = 0,
        execution: str = "central",
        backend: str = "dense",
        observed: tuple[int, int, int] | None = None,
    ) -> None:
        super().__init__()
        check_at_least(0, history=history)
        decentralised = choose(IS_DECENTRALISED, execution, "execution")
        settings = NetworkSettings(
            layer=layer,
            width=width,
            layers=layers,
            hidden=hidden,
            activation=activation,
            norm=norm,
            heads=heads,
            pooling=pooling,
            aggregate=aggregate,
            shared_update=shared_update,
            feed_inputs=feed_inputs,
            backend=backend,
            observed=observed,
        )
        self.frames: Any
        if observed:
            self.frames = ObservedFrames(feature_size, settings, decentralised)
        elif layer == "pair":
            self.frames = PairFrames(feature_size, settings, decentralised)
        else:
            self.frames = GraphFrames(feature_size, settings, decentralised, pools=history > 0)
        self.history = History(history, width) if history else None
        self.feature_size, self.node_size, self.memory_size = feature_size, width, history * width
        self.output_size = max(2 * width if history else width, self.frames.target_size)

    def forward(
        self,
        units: AnyUnits,
        first: Tensor,
        memory: Tensor | None = None,
        lengths: Tensor | None = None,
        *,
        every_memory: bool = False,
        targets: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Encode sequences. To act, pass sequences of one step and carry the memory along.

        Args:
            units: With the leading axes [T, B].
            first: [T, B, A] bool. True fills that agent's window with the current frame. It also gives A.
            memory: [B, A, M] from an earlier call; zeros if absent.
            lengths: [B] real steps per sequence, at least 1. The padding after them is skipped, and the
                features there mean nothing. Keep them on the CPU, or they must be fetched.
            every_memory: Return the memory after each step, as [T, B, A, M].
            targets: False leaves out the targets' entries, as if E were 0.

        Returns:
            Features [T, B, A, 1 + E, H], and the memory [B, A, M] after each sequence's last real step.
            `features[..., 0, :]` is the agent's embedding z_i = [c, h_i]. Entry 1 + k is target k as the
            agent sees it: the pair's features, or [h_j, g_ij]. The shorter kind of entry ends in zeros,
            and all entries of a dead agent or of a dead or unseen target are zero.
        """
        lengths = None if lengths is None else lengths.cpu()
        self._check(units, first, memory, lengths)
        n_steps, batch, n_agents = first.shape
        last_steps = torch.full((batch,), n_steps - 1) if lengths is None else lengths - 1
        steps = torch.arange(n_steps).unsqueeze(1)
        real = None if lengths is None else (steps <= last_steps).flatten().nonzero().squeeze(1)
        own, entries, pooled = self._encode(units, n_agents, real, targets)

        if self.history is None:
            memories = own.new_zeros(*first.shape, 0)
        else:
            memory = own.new_zeros(batch, n_agents, self.memory_size) if memory is None else memory
            context, memories = self.history(pooled.unflatten(0, (n_steps, batch)), first, memory)
            context = torch.where(units.alive[..., :n_agents, None], context, 0.0)
            own = torch.cat([context.flatten(0, 1), own], -1)
        # In memory the entries lead, so that the head finds each kind in one block.
        features = torch.cat([self._widen(own).unsqueeze(0), self._widen(entries)]).movedim(0, -2)
        kept = torch.minimum(steps, last_steps) if every_memory else last_steps
        return features.unflatten(0, (n_steps, batch)), memories[kept, torch.arange(batch)]

    def nodes(self, units: AnyUnits, n_agents: int) -> Tensor:
        """Embed every unit from the whole current frame, as [..., N, node_size], with zeros if not alive.

        This is for mixers and critics: it ignores `execution` and the history.
        """
        units.check(self.feature_size)
        flat = units.map(lambda field: field.unsqueeze(0).flatten(0, units.alive.ndim - 1))
        return self.frames.nodes(flat, n_agents).reshape(*units.features.shape[:-1], self.node_size)

    def _encode(
        self, units: AnyUnits, n_agents: int, real: Tensor | None, with_targets: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode the frames numbered `real`, or all, and return what `frames` does for all T * B."""
        units = units.map(lambda field: field.flatten(0, 1))
        n_frames = units.alive.shape[0]
        if real is None or len(real) == n_frames:
            return self.frames(units, n_agents, with_targets)
        real = real.to(units.alive.device)
        own, targets, pooled = (
            part.new_zeros(*part.shape[:-3], n_frames, *part.shape[-2:]).index_copy_(-3, real, part)
            for part in self.frames(units.map(lambda field: field[real]), n_agents, with_targets)
        )
        return own, targets, pooled

    def _widen(self, entries: Tensor) -> Tensor:
        missing = self.output_size - entries.shape[-1]
        return nn.functional.pad(entries, (0, missing)) if missing else entries

    def _check(self, units: AnyUnits, first: Tensor, memory: Tensor | None, lengths: Tensor | None) -> None:
        units.check(self.feature_size)
        rows, agents = list(units.alive.shape), list(first.shape)
        if not (len(rows) == len(agents) == 3 and rows[:2] == agents[:2] and 1 <= agents[2] <= rows[2]):
            raise ValueError(
                f"The units' alive is {rows} and first is {agents}, but they must be [time, batch, units] "
                "and [time, batch, agents], with the agents among the units."
            )
        if memory is not None and list(memory.shape) != (expected := [*agents[1:], self.memory_size]):
            raise ValueError(f"memory is {list(memory.shape)}, but must be {expected}.")
        if lengths is not None and (
            list(lengths.shape) != agents[1:2] or lengths.min() < 1 or lengths.max() > agents[0]
        ):
            raise ValueError(f"lengths={lengths.tolist()} must be {agents[1]} numbers from 1 to {agents[0]}.")
