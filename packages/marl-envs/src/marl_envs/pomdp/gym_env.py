"""A model as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from marl_envs.pomdp.model import POMDP
from marl_envs.pomdp.options import Options
from marl_envs.pomdp.simulator import Simulator


class POMDPEnv(gymnasium.Env):
    """A `POMDP` as a Gymnasium environment, with its state and exact belief in the info.

    The observation is the pair (o, previous action). At reset they are Z and A, which mean "none", unless
    the model has a start observation. The info describes the same moment, and is for training only:

        state          int, the true state
        belief         float32, the belief as a network's input
        belief.target  float32, the distribution to predict; the same, unless the model has a `layout`

    Args:
        model: From `pomdp_model`, from `read_pomdp`, or your own.
        mode: "episodic", "continuing", or "auto" for the model's own.
        max_steps: Episodes are truncated here.
        belief: With False the filter does not run, and the info holds the state alone.
    """

    def __init__(
        self, model: POMDP, *, mode: str = "auto", max_steps: int = 100, belief: bool = True
    ) -> None:
        Options(max_steps=max_steps, belief=belief)  # Checks them.
        self.model, self.max_steps = model, max_steps
        self.observation_space = spaces.MultiDiscrete([model.n_observations + 1, model.n_actions + 1])
        self.action_space = spaces.Discrete(model.n_actions)
        self.state_space: spaces.Discrete = spaces.Discrete(model.n_states)
        self._simulator = Simulator(model, 1, mode=mode, max_steps=max_steps, filtered=belief)
        self._copy = np.zeros(1, np.int64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        [seen] = self._simulator.reset(self.np_random.integers(2**64, size=1, dtype=np.uint64), self._copy)
        return np.array([seen, self.model.n_actions], np.int64), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"action={action!r} must be an integer from 0 to {self.model.n_actions - 1}.")
        [seen], [reward], [ended], [cut] = self._simulator.step(np.array([action], np.int64), self._copy)
        return np.array([seen, action], np.int64), float(reward), bool(ended), bool(cut), self._info()

    def _info(self) -> dict[str, Any]:
        fields = self._simulator.belief_fields(self._copy) if self._simulator.filtered else {}
        return {"state": int(self._simulator.state[0])} | {name: rows[0] for name, rows in fields.items()}
