"""A saved policy that acts in a user's own loop."""

import dataclasses
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from marl_algos import Policy
from marl_envs import EnvError, TeamLayout, make_env
from marl_envs.parts import Frame, stacked
from marl_runner.errors import UsageError
from marl_runner.evaluation.fronts import read_preference
from marl_runner.evaluation.playing import sampling
from marl_runner.fitting import check_fit, layout_for
from marl_runner.registry import GivenAlgorithm
from marl_runner.storage.folder import PathLike
from marl_runner.storage.policy_files import read_policy


class Actor:
    """A trained team that acts on an environment's own observations. See `load_policy`.

    Attributes:
        policy: The torch policy behind it, which acts on batches of frames.
        preference: [K] the trade-off that a multi-objective policy was last given; None is its default.
    """

    def __init__(
        self, policy: Policy, layout: TeamLayout | None = None, *, sample: bool = False, seed: int = 0
    ) -> None:
        self.policy, self._acting, self._has_warned = policy, sampling(policy, seed) if sample else {}, False
        self._layout = _for_play(layout or TeamLayout.from_dict(policy.notes["layout"]))
        self.preference: np.ndarray | None = None
        self.reset()

    def reset(self, preference: Sequence[float] | np.ndarray | None = None) -> None:
        """Clear the agents' memories. Call it whenever the environment is reset.

        A multi-objective policy plays for `preference` from now on.
        """
        if preference is not None:
            self.preference = read_preference(self.policy, preference)
        self._memory: dict[str, torch.Tensor] | None = None
        self._frame: Frame = {}

    def act(self, observation: Any, info: Any = None, agents: Collection[Hashable] | None = None) -> Any:
        """Return what the environment's `step` takes.

        Args:
            observation: As `reset` or `step` returned it.
            info: Likewise. It is needed only if it holds the action masks. Masks that come from a method
                of the environment go in it too, under "action_mask".
            agents: PettingZoo's `env.agents`, if agents can leave early. By default, all that observe.
        """
        any_team = self.policy.algorithm.needs.any_team
        try:
            observations, infos = self._layout.by_agent(observation, info)
            present = list(observations if agents is None else agents)
            layout = self._layout.with_room_for(observations, infos) if any_team else self._layout
            frame = layout.encode(observations, infos, present)
        except EnvError as error:
            if any_team:
                error.add_note(
                    "To play another team than in training, name its task: load_policy(DIR, env=...)."
                )
            elif self._layout.form == "pettingzoo":
                error.add_note(
                    "A policy from a built-in task or pomdp:PATH plays marl_envs.parallel_env(NAME), "
                    "with belief=True if it reads the belief."
                )
            raise
        self._check_masks(observations, infos, present, has_info=info is not None)
        alive = frame["alive"]
        frame["first"] = alive & ~self._frame["alive"] if self._frame else np.ones_like(alive)
        frame = stacked(frame, self._frame, frame["first"], self._layout.view.stack)
        if self.preference is not None:
            frame["preference"] = self.preference
        decision = self.policy.act(frame, self._memory, **self._acting)
        if not decision.actions.isfinite().all():
            raise FloatingPointError("The policy chose an action that is not finite. Check what it observes.")
        self._memory, self._frame = decision.memory, frame
        return layout.decode(decision.actions[0].tolist(), present)

    __call__ = act

    def _check_masks(
        self, observations: Mapping, infos: Mapping, present: list[Hashable], *, has_info: bool
    ) -> None:
        """Warn, once, if the policy was trained with masks and is given none."""
        layout, place = self._layout, self._layout.mask_place
        # An environment may leave the mask out of its info whenever all actions are legal.
        if self._has_warned or not place or not present or (place == "info" and has_info):
            return
        if all(layout.find_mask(agent, observations[agent], infos.get(agent)) is None for agent in present):
            advice = {
                "observation": f"Keep {layout.mask_name!r} in the observation.",
                "info": "Pass the info too, as in act(observation, info).",
                "environment": f"Pass those of {layout.mask_name} in the info, under 'action_mask'.",
            }
            self._has_warned = True
            warnings.warn(
                "This policy was trained with action masks but got none, so it may play illegal actions. "
                + advice[place],
                stacklevel=3,
            )


def load_policy(
    path: PathLike,
    *,
    best: bool = False,
    device: str = "cpu",
    env: str | Callable[[], Any] | None = None,
    algo: "GivenAlgorithm | None" = None,
    sample: bool = False,
    seed: int = 0,
) -> Actor:
    """Load a run's last policy, or its `best`, to play in your own PettingZoo or Gymnasium loop.

    `path` is a run folder, or any .safetensors file from one. No environment is built, unless `env` names
    or builds another one that is to be played, such as a larger team for a graph policy. `algo` is the
    algorithm that was trained, if it has classes of your own that no config.toml finds. It acts greedily,
    or with `sample` draws its actions as at the end of training, from one stream that `seed` starts.
    """
    policy = read_policy(path, best=best, device=device, algo=algo)
    if "layout" not in policy.notes:
        raise UsageError(f"{path} was not saved by a run. Load it with marl_algos.load_policy.")
    if env is None:
        return Actor(policy, sample=sample, seed=seed)
    needs, view = policy.algorithm.needs, _for_play(TeamLayout.from_dict(policy.notes["layout"])).view
    with make_env(env, extras=needs.to_act, own_state=False, allow_nan=needs.allows_nan, view=view) as other:
        check_fit(policy, other.spec, env if isinstance(env, str) else "that environment")
        return Actor(policy, layout_for(policy, other.layout), sample=sample, seed=seed)


def _for_play(layout: TeamLayout) -> TeamLayout:
    """Lift the limits on the size of a graph, which only training needs."""
    return dataclasses.replace(layout, view=dataclasses.replace(layout.view, max_nodes=None, max_edges=None))
