"""A rollout's real steps, and the ways to deal them out to an actor and a critic."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from marl_algos.core.batches import MEMORY, StepRows
from marl_algos.core.frames import MappedFrames, Sequences, as_tensors, check_can_act
from marl_algos.core.interfaces import Arrays, Frames
from marl_algos.core.transfers import CPU
from marl_algos.critics.critic import Critic
from marl_algos.policies.actor_critic import DRAWN, ActorCriticPolicy


@dataclass(frozen=True)
class Passes:
    """PPO's `epochs` over a rollout, each in `minibatches`. A memory gets `chunk_length` steps in a row."""

    epochs: int
    minibatches: int
    chunk_length: int


class Rollout(StepRows):
    """`before` also holds each step's own fields. Only its rows are ever trained on, never the padding.

    `in_order` deals out runs of steps instead of single ones, for a policy that has a memory.

    Attributes:
        last_critic_memory: [B, X, M] with which the next rollout begins, once a critic has been evaluated.
    """

    def __init__(self, batch: Arrays, policy: ActorCriticPolicy, *, in_order: bool) -> None:
        needs = policy.algorithm.needs.on(policy.task)
        offered = (name for name in needs.optional if name in policy.task.extra_shapes)
        fields = (*policy.frame_fields, *needs.fields, *offered)
        super().__init__(batch, fields, CPU, own_rewards=policy.task.own_rewards)
        policy.check_shapes(self.before)
        self.check_steps(policy.task)
        of_actor = (name for name in batch if name == "epsilon" or name.startswith(MEMORY))
        steps = as_tensors(batch, ("action", "reward", "log_prob", *of_actor), CPU)
        if policy.task.action_parts is not None:
            steps["action"] = as_tensors(batch, [DRAWN], CPU)[DRAWN]
        stored = {name: self.select(values) for name, values in steps.items()}
        self.before = policy.finite(self.before | stored)
        for name, values in self.frames.items():
            if values.is_floating_point() and not values.sum().isfinite():
                # NaN after a real step is refused, unless allowed. NaN in the padding is only cleared.
                policy.finite({name: self.select(values[1:])})
                self.frames[name] = values.nan_to_num(0.0)
        check_can_act(self.before["action_mask"], self.before["alive"])
        self.before["row"] = torch.arange(len(stored["action"]))
        self._move_to(policy.device)
        self.before["action_mask"] = policy.allowed(self.before["action_mask"])
        self.last_critic_memory: Tensor | None = None
        self._in_order = in_order

    def evaluate(self, critic: Critic, memory: Tensor | None) -> Tensor:
        """Return the outputs [T + 1, B, X, ...] of `critic` in every frame, and note its memories."""
        counts = self.frame_counts()
        start = {} if memory is None or len(memory) != len(counts) else {"critic": memory}
        outputs, after, _ = critic(Sequences(self.frames, start, counts))
        if after.shape[-1]:
            before = torch.cat([start.get("critic", torch.zeros_like(after[0])).unsqueeze(0), after[:-1]])
            self.before[MEMORY + "critic"] = self.select(before[:-1])
            self.last_critic_memory = before[counts - 1, torch.arange(len(counts))]
        return outputs

    def whole(self) -> Sequences:
        return self._take(*self._chunks(len(self.valid)))

    def backwards_in_time(self) -> Iterator[Sequences]:
        """Yield the steps from the last to the first, about one of each environment at a time.

        Time is counted in an environment's own steps, as each ended episode leaves a gap in the batch. The
        parts have equal sizes, so that no gradient step rests on the last few steps of long episodes.
        """
        order = self.host.select(self.host.valid.cumsum(0)).argsort(stable=True)
        for rows in reversed(order.tensor_split(max(len(order) // self.valid.shape[1], 1))):
            yield self._take(rows.unsqueeze(0), None)

    def shuffled(self, passes: Passes, generator: torch.Generator) -> Iterator[Sequences]:
        """Yield the minibatches of each epoch in turn."""
        rows, lengths = self._chunks(min(passes.chunk_length, len(self.valid)))
        for _ in range(passes.epochs):
            order = torch.randperm(rows.shape[1], generator=generator)
            for chosen in order.tensor_split(min(passes.minibatches, len(order))):
                yield self._take(rows[:, chosen], None if lengths is None else lengths[chosen])

    def _chunks(self, length: int) -> tuple[Tensor, Tensor | None]:
        """Return the rows [length, n] of runs of one environment's steps, and their real lengths [n]."""
        host = self.host
        if not self._in_order:
            return host.before["row"].unsqueeze(0), None
        by_environment = host.spread(host.before["row"]).T[host.valid.T]
        place = (host.valid.cumsum(0) - 1).T[host.valid.T]
        starts = (place % length == 0).nonzero().squeeze(1)
        lengths = starts.diff(append=starts.new_tensor([len(place)]))
        offsets = torch.arange(int(lengths.max())).unsqueeze(1)
        return by_environment[starts + offsets.minimum(lengths - 1)], lengths

    def _take(self, rows: Tensor, lengths: Tensor | None) -> Sequences:
        rows = rows.to(self.valid.device)
        memory = {name: values[rows[0]] for name, values in stored_memory(self.before).items()}
        index = rows.flatten()
        frames = MappedFrames(
            self.before, lambda values: values.index_select(0, index).unflatten(0, rows.shape)
        )
        return Sequences(frames, memory, lengths)


def stored_memory(rows: Frames) -> dict[str, Tensor]:
    return {name.removeprefix(MEMORY): values for name, values in rows.items() if name.startswith(MEMORY)}


def counted(values: Tensor, alive: Tensor) -> Tensor:
    """Return which of `values` [N, X] belong in a loss: those of living agents, or of a team that has any."""
    return alive if values.shape == alive.shape else alive.any(-1, keepdim=True)


def mean_over(values: Tensor, where: Tensor) -> Tensor:
    return values.where(where, 0.0).sum() / where.sum().clamp(min=1)
