"""The smallest task that needs a message."""

import numpy as np

from marl_envs.errors import check_count
from marl_envs.frames import Frame, flags
from marl_envs.interface import EnvSpec, Outcome
from marl_envs.splitmix import uniform_draws
from marl_envs.tasks.base import ArrayTask, full_team_frame, untimed_outcome


class Relay(ArrayTask):
    """One agent sees a cue, and the other must name it at once. Without messages that scores 1 / `cues`.

    The speaker has only action 0, so the cue cannot travel through what it does.
    """

    def __init__(self, num_envs: int = 1, *, cues: int = 4) -> None:
        check_count("cues", cues, 2, 1000)
        spec = EnvSpec(
            agents=("speaker", "listener"),
            obs_shapes={"obs": (cues,)},
            n_actions=cues,
            state_size=cues,
            max_steps=1,
            best_return=1,
        )
        super().__init__(spec, num_envs, cue=np.zeros(num_envs, np.int64))

    def _reset(self, seeds: np.ndarray, copies: np.ndarray) -> Frame:
        self.arrays["cue"][copies] = uniform_draws(seeds, 1)[:, 0] * self.spec.n_actions
        return self._frame(copies, first=True)

    def _step(self, actions: np.ndarray, copies: np.ndarray) -> Outcome:
        is_named = actions[:, 1] == self.arrays["cue"][copies]
        return untimed_outcome(self._frame(copies, first=False), is_named, flags(copies.shape, True))

    def _frame(self, copies: np.ndarray, *, first: bool) -> Frame:
        state = (self.arrays["cue"][copies, None] == np.arange(self.spec.n_actions)).astype(np.int8)
        obs = np.stack([state, np.zeros_like(state)], 1)
        mask = np.ones(obs.shape, bool)
        mask[:, 0, 1:] = False
        return full_team_frame(obs, state, mask, first=first)
