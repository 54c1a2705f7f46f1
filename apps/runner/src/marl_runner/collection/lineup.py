"""Several players as one policy, so that the one collector and the one evaluation loop can drive a game."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from marl_algos import Decision, Policy
from marl_envs import TeamEnv, TeamLayout
from marl_runner.collection.players import Memory, Player, Turn


class Lineup(Policy):
    """Lets the `players` act for the agents whose "owner" in a frame is their number, if those are "acting".

    It has no weights of its own, and passes for the algorithm of `lead`. Scripts read `env`.
    """

    def __init__(
        self, players: Mapping[int, Player], lead: Policy, layout: TeamLayout, env: TeamEnv | None = None
    ) -> None:
        sizes: dict[str, Any] = {"n_agents": len(layout.agents), "n_actions": layout.n_actions}
        sizes |= {"obs_shapes": layout.obs_shapes, "action_parts": layout.joint.parts}
        super().__init__(lead.algorithm, dataclasses.replace(lead.task, **sizes))
        self._players, self._layout, self._env = players, layout, env

    def act(
        self,
        frame: Mapping[str, Any],
        memory: Memory | None = None,
        *,
        explore_at: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Decision:
        memories: dict[int, Memory] = {number: {} for number in self._players}
        for key, values in (memory or {}).items():
            owner, _, name = key.partition("/")
            memories.get(int(owner), {})[name] = values  # That of a player who has left the pool is dropped.
        turn = Turn(dict(frame), self._layout, self._env, explore_at, generator)
        owners, actions = (
            np.where(frame["acting"], frame["owner"], -1),
            self._layout.joint.blank(len(frame["owner"])),
        )
        for number in sorted(set(owners.ravel().tolist()) - {-1}):
            wanted = owners == number
            own, memories[number] = self._players[number].act(turn, wanted, memories[number])
            actions[wanted] = own[wanted]
        joined = {
            f"{number}/{name}": values for number, own in memories.items() for name, values in own.items()
        }
        return Decision(torch.from_numpy(actions), joined, {})
