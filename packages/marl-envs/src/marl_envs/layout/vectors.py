"""The unbatched form of a task whose agents all see one vector and have the same actions."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from marl_envs.frame_extras import Shapes
from marl_envs.layout.team import TeamLayout


def vector_spaces(
    agents: Sequence[str], obs_shape: tuple[int, ...], n_actions: int, bound: float = 1
) -> tuple[dict[str, spaces.Space], dict[str, spaces.Space]]:
    """Return the observation spaces and the action spaces, by agent."""

    def observation_space() -> spaces.Space:
        vector = spaces.Box(-bound, bound, obs_shape, np.float32)
        return spaces.Dict(observation=vector, action_mask=spaces.MultiBinary(n_actions))

    return (
        {agent: observation_space() for agent in agents},
        {agent: spaces.Discrete(n_actions) for agent in agents},
    )


def vector_layout(
    agents: Sequence[str], obs_shape: tuple[int, ...], n_actions: int, extra_shapes: Shapes
) -> TeamLayout:
    """Return the layout of a PettingZoo environment that has the `vector_spaces`."""
    layout = TeamLayout.from_spaces(*vector_spaces(agents, obs_shape, n_actions), form="pettingzoo")
    return dataclasses.replace(layout, extra_shapes=extra_shapes, mask_place="observation")
