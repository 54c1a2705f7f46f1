"""The two grid hunts of the Deep Coordination Graphs paper."""

import numpy as np

from marl_envs.errors import MAX_REWARD, EnvError, check_count
from marl_envs.frames import Frame, flags
from marl_envs.interface import EnvSpec, Outcome
from marl_envs.tasks.base import ArrayTask, agent_names
from marl_envs.tasks.hunt import kernels
from marl_envs.tasks.hunt.kernels import SIGHT, WINDOW
from marl_envs.tasks.hunt.picture import picture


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
            or not -MAX_REWARD <= punishment <= 0
        ):
            raise EnvError(
                f"punishment={punishment!r} is added to the reward: use 0 or a number such as -2, "
                f"down to {-MAX_REWARD:g}."
            )
        self._punishment, self._ghosts = float(punishment), ghosts
        n_channels = 4 if ghosts else 3
        spec = EnvSpec(
            agents=agent_names("predator", predators),
            obs_shapes={"obs": (WINDOW**2 * n_channels,)},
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
        self._cells, self._scratch = np.empty(size * size, np.int64), np.empty(4 + predators + prey, np.int64)

    def _reset(self, seeds: np.ndarray, copies: np.ndarray) -> Frame:
        self.arrays["rng"][copies] = seeds
        self.arrays["time"][copies] = 0
        kernels.reset(*self._world, self.arrays["rng"], copies, self._cells)
        return self._frame(copies, first=True)

    def _step(self, actions: np.ndarray, copies: np.ndarray) -> Outcome:
        reward, terminated = np.zeros((len(copies), 1), np.float32), np.empty(len(copies), bool)
        rules, rng, time = (self._ghosts, self._punishment), self.arrays["rng"], self.arrays["time"]
        kernels.step(*self._world, rng, copies, actions, *rules, self._scratch, reward, terminated)
        time[copies] += 1
        truncated = (time[copies] >= self.spec.max_steps) & ~terminated
        return Outcome(self._frame(copies, first=False), reward, terminated, truncated)

    def _render(self, copy: int) -> np.ndarray:
        grid, position, coin = (array[copy] for array in self._world)
        sides = np.split(position, [self.spec.n_agents])
        predators, prey = (side[side[:, 0] != kernels.GONE] for side in sides)
        return picture(len(grid), predators, prey, SIGHT, coin if self._ghosts else None)

    def _frame(self, copies: np.ndarray, *, first: bool) -> Frame:
        spec, rows, size = self.spec, len(copies), self.arrays["grid"].shape[1]
        team = (rows, spec.n_agents)
        obs, state = (
            np.zeros(team + spec.obs_shapes["obs"], np.int8),
            np.zeros((rows, spec.state_size), np.int8),
        )
        mask, alive = np.zeros((*team, spec.n_actions), bool), np.zeros(team, bool)
        windows, grid = obs.reshape(*team, WINDOW, -1), state.reshape(rows, size, -1)
        kernels.observe(*self._world, copies, self._ghosts, windows, grid, mask, alive)
        return {"obs": obs, "state": state, "action_mask": mask, "alive": alive, "first": flags(team, first)}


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
