"""Blocks of states, such that every belief that can arise lies within one.

They are what the agent always knows, such as its place on a grid. A vector needs values only in the block
of its belief, which saves a large model most of its time and memory.
"""

from typing import NamedTuple

import numpy as np

from marl_envs.compiled import allocating_kernel, kernel
from marl_envs.pomdp.flat import Beliefs, FlatModel
from marl_envs.pomdp.simulator_kernels import predict


class Blocks(NamedTuple):
    """A partition of S states into K blocks."""

    of: np.ndarray
    """[S], each state's block."""
    states: np.ndarray
    """[S], ordered by block."""
    first: np.ndarray
    """[K + 1], where each block begins in `states`."""

    @classmethod
    def labelled(cls, labels: np.ndarray) -> "Blocks":
        """Return the blocks of the states with equal `labels` [S]."""
        _, of, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return cls(of, np.argsort(of, kind="stable"), np.append(0, sizes.cumsum()))

    def members(self, block: int) -> np.ndarray:
        return self.states[self.first[block] : self.first[block + 1]]


def find_blocks(flat: FlatModel, first: Beliefs) -> Blocks:
    """Return the finest blocks that split no `first` belief, nor any that follows a belief within one."""
    return Blocks.labelled(_close(flat, first, Beliefs.empty(1, flat.ends.shape[1])))


@allocating_kernel
def _close(flat: FlatModel, first: Beliefs, whole: Beliefs) -> np.ndarray:
    """Return a label [S] for each state. `whole` is scratch space."""
    n_states, sights = flat.ends.shape[1], flat.sights
    label, ring, stale = np.arange(n_states), np.arange(n_states), np.ones(n_states, np.bool_)
    mass, reached = np.zeros(n_states), np.empty(n_states, np.int32)
    for row in range(len(first.sizes)):
        for state in first.states[row, : first.sizes[row]]:
            _join(np.int64(first.states[row, 0]), np.int64(state), label, ring, stale)
    whole.chances[:] = 1
    while stale.any():
        for block in range(n_states):
            if not stale[block]:
                continue
            stale[block], member, size = False, block, 0
            while size == 0 or member != block:
                whole.states[0, size], member, size = member, ring[member], size + 1
            whole.sizes[0] = size
            for action in range(len(flat.ends)):
                witness = np.full(flat.n_observations, -1)
                for state in reached[: predict(flat, whole, 0, action, mass, reached)]:
                    line, mass[state] = action * n_states + state, 0
                    for seen in sights.column[sights.first[line] : sights.first[line + 1]]:
                        if witness[seen] < 0:
                            witness[seen] = state
                        _join(witness[seen], np.int64(state), label, ring, stale)
    return label


@kernel
def _join(one: int, other: int, label: np.ndarray, ring: np.ndarray, stale: np.ndarray) -> None:
    """Merge the block of `other` into that of `one`. A block is `stale` until its successors are joined too.

    Its label is one of its states, and `ring` leads from each of them to the next.
    """
    if label[other] == label[one]:
        return
    stale[label[one]], member = True, other
    while label[member] != label[one]:
        label[member], stale[member], member = label[one], False, ring[member]
    ring[one], ring[other] = ring[other], ring[one]
