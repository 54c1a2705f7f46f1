"""The two grid hunts of the Deep Coordination Graphs paper."""

import math

import numpy as np

from marl_envs.errors import EnvError
from marl_envs.interface import EnvSpec, Frame, Outcome
from marl_envs.pictures import grids
from marl_envs.tasks import hunt_kernels as kernels
from marl_envs.tasks.base import ArrayTask, agent_names, check_count

SIGHT = 2


class Hunt(ArrayTask):
    """Predators that see a 5x5 window hunt randomly moving prey. Whoever catches one leaves with it.

    Actions are right, down, left, up, stay and catch. An illegal one acts as "stay".
    """

    renders = True

    def __init__(
        self,
        num_envs: int,
        predators: int,
        prey: int,
        size: int,
        max_steps: int,
        punishment: float,
        ghosts: bool,
    ) -> None:
        check_count("size", size, 2, 256)
        check_count("predators", predators, 1, 1000)
        check_count("prey", prey, 1, 1000)
        check_count("max_steps", max_steps, 1, 10**9)
        if predators + prey > size * size:
            raise EnvError(
                f"{predators} predators and {prey} prey do not fit on {size}x{size} cells. Raise size."
            )
        if (
            isinstance(punishment, bool)
            or not isinstance(punishment, int | float)
            or not -math.inf < punishment <= 0
        ):
            raise EnvError(f"punishment={punishment!r} is added to the reward: use 0 or a number such as -2.")
        self._punishment, self._ghosts = float(punishment), ghosts
        n_channels = 4 if ghosts else 3
        spec = EnvSpec(
            agents=agent_names("predator", predators),
            obs_shapes={"obs": ((2 * SIGHT + 1) ** 2 * n_channels,)},
            n_actions=6,
            state_size=size * size * n_channels,
            max_steps=max_steps,
            best_return=min(predators, prey) if ghosts else 10 * min(predators // 2, prey),
        )
        super().__init__(
            spec,
            num_envs,
            grid=np.full((num_envs, size, size), kernels.FREE, np.int16),
            position=np.full((num_envs, predators + prey, 2), kernels.GONE, np.int64),
            coin=np.zeros((num_envs, 3), np.int64),
            rng=np.zeros(num_envs, np.uint64),
            time=np.zeros(num_envs, np.int64),
        )
        self._world = (self.arrays["grid"], self.arrays["position"], self.arrays["coin"])

    def _reset(self, seeds: np.ndarray, copies: np.ndarray) -> Frame:
        self.arrays["rng"][copies] = seeds
        self.arrays["time"][copies] = 0
        kernels.reset(*self._world, self.arrays["rng"], copies)
        return self._frame(copies, first=True)

    def _step(self, actions: np.ndarray, copies: np.ndarray) -> Outcome:
        reward = kernels.step(
            *self._world, self.arrays["rng"], copies, actions, self._ghosts, self._punishment
        )
        self.arrays["time"][copies] += 1
        frame = self._frame(copies, first=False)
        prey_alive = self.arrays["position"][copies, self.spec.n_agents :, 0] != kernels.GONE
        terminated = ~(frame["alive"].any(1) & prey_alive.any(1))
        truncated = (self.arrays["time"][copies] >= self.spec.max_steps) & ~terminated
        return Outcome(frame, reward, terminated, truncated)

    def _render(self, copy: int) -> np.ndarray:
        grid, position, coin = (array[copy] for array in self._world)
        sides = np.split(position, [self.spec.n_agents])
        predators, prey = (side[side[:, 0] != kernels.GONE] for side in sides)
        return grids.hunt(len(grid), predators, prey, SIGHT, coin if self._ghosts else None)

    def _frame(self, copies: np.ndarray, *, first: bool) -> Frame:
        n_predators = self.spec.n_agents
        obs, state, mask = kernels.observe(*self._world, copies, n_predators, SIGHT, self._ghosts)
        return {
            "obs": obs.reshape(len(copies), n_predators, -1),
            "state": state.reshape(len(copies), -1),
            "action_mask": mask,
            "alive": self.arrays["position"][copies, :n_predators, 0] != kernels.GONE,
            "first": np.full((len(copies), n_predators), first),
        }


def predator_prey(
    num_envs: int = 1,
    *,
    predators: int = 8,
    prey: int = 8,
    size: int = 10,
    max_steps: int = 200,
    punishment: float = -2.0,
) -> Hunt:
    """Two predators that catch together earn 10; one that tries alone is punished."""
    return Hunt(num_envs, predators, prey, size, max_steps, punishment, ghosts=False)


def ghost(
    num_envs: int = 1, *, predators: int = 8, prey: int = 8, size: int = 10, max_steps: int = 200
) -> Hunt:
    """A catch pays +1 or -1 by a coin that is tossed every step and shown in one corner only."""
    return Hunt(num_envs, predators, prey, size, max_steps, punishment=0.0, ghosts=True)
