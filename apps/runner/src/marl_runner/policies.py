"""Saved policies: finding them, fitting them to an environment, and acting in a user's own loop."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import marl_algos
from marl_algos import Policy
from marl_envs import EnvError, EnvSpec, TeamLayout, make_env
from marl_runner.collection.fronts import read_preference
from marl_runner.errors import UsageError
from marl_runner.settings.schema import Config
from marl_runner.storage.folder import PathLike, RunFolder

HOW_TO_SUPPLY = {
    "common": "That is the agents' common knowledge. Return it in info under those names, as "
    "docs/environments.md shows under 'Supplying common knowledge', or use central-v, which needs none.",
    "belief": "Return the exact belief in info, as docs/belief.md shows under 'Your own environment', "
    "or use an algorithm that needs none: ah-ch for one agent, or mappo for a team.",
    "state": "Return it from state() or in info, with env.own_state left on, or use ah-ch, which needs none.",
    "expert": "Only a tabular task has a solver. Name a trained ab-cb run with --set algo.expert=DIR.",
    "entity": "The graph encoder reads entities. Return at least entity.features in info, as "
    "docs/graph-agents.md shows under 'Your own entities', or use another encoder.",
}


class Actor:
    """A trained team that acts greedily on an environment's own observations. See `load_policy`.

    Attributes:
        policy: The torch policy behind it, which acts on batches of frames.
        preference: [K] the trade-off that a multi-objective policy was last given; None is its default.
    """

    def __init__(self, policy: Policy, layout: TeamLayout | None = None) -> None:
        self.policy = policy
        self._layout = layout or TeamLayout.from_dict(policy.notes["layout"])
        self.preference: np.ndarray | None = None
        self.reset()

    def reset(self, preference: Sequence[float] | np.ndarray | None = None) -> None:
        """Clear the agents' memories. Call it whenever the environment is reset.

        A multi-objective policy plays for `preference` from now on.
        """
        if preference is not None:
            self.preference = read_preference(self.policy, preference)
        self._memory: dict[str, torch.Tensor] | None = None
        self._was_alive = np.zeros((1, len(self._layout.agents)), bool)

    def act(self, observation: Any, info: Any = None, agents: Collection[Hashable] | None = None) -> Any:
        """Return what the environment's `step` takes.

        Args:
            observation: As `reset` or `step` returned it.
            info: Likewise. It is needed only if it holds the action masks.
            agents: PettingZoo's `env.agents`, if agents can leave early. By default, all that observe.
        """
        try:
            observations, infos = self._layout.by_agent(observation, info)
            present = list(observations if agents is None else agents)
            frame = self._layout.encode(observations, infos, present)
        except EnvError as error:
            if self.policy.algorithm.needs.any_team:
                error.add_note(
                    "To play another team than in training, name its task: load_policy(DIR, env=...)."
                )
            elif self._layout.form == "pettingzoo":
                error.add_note(
                    "A policy from a built-in task or pomdp:PATH plays marl_envs.parallel_env(NAME), "
                    "with belief=True if it reads the belief."
                )
            raise
        frame["first"] = frame["alive"] & ~self._was_alive if self._memory else np.ones_like(frame["alive"])
        if self.preference is not None:
            frame["preference"] = self.preference
        decision = self.policy.act(frame, self._memory)
        self._memory, self._was_alive = decision.memory, frame["alive"]
        return self._layout.decode(decision.actions[0].tolist(), present)

    __call__ = act


def load_policy(
    path: PathLike, *, best: bool = False, device: str = "cpu", env: str | Callable[[], Any] | None = None
) -> Actor:
    """Load a run's last policy, or its `best`, to play in your own PettingZoo or Gymnasium loop.

    `path` is a run folder, or any .safetensors file from one. No environment is built, unless `env` names
    or builds another one that is to be played, such as a larger team for a graph policy.
    """
    policy = read_policy(path, best=best, device=device)
    if "layout" not in policy.notes:
        raise UsageError(f"{path} was not saved by a run. Load it with marl_algos.load_policy.")
    if env is None:
        return Actor(policy)
    needs = policy.algorithm.needs
    with make_env(env, extras=needs.to_act, own_state=False, allow_nan=needs.allows_nan) as other:
        check_fit(policy, other.spec, env if isinstance(env, str) else "that environment")
        return Actor(policy, layout_for(policy, other.layout))


def layout_for(policy: Policy, layout: TeamLayout) -> TeamLayout:
    """Return `layout` without the extras that `policy` never reads, so that nobody is asked for them."""
    to_act = policy.algorithm.needs.to_act
    read = {name: shape for name, shape in layout.extra_shapes.items() if name in to_act}
    return dataclasses.replace(layout, extra_shapes=read)


def read_policy(path: PathLike, *, best: bool = False, device: str = "cpu") -> Policy:
    check_device(device)
    file = Path(path).expanduser()
    if file.is_dir():
        file = RunFolder(file).best if best else RunFolder(file).policy
    if not file.is_file() or file.suffix != ".safetensors":
        raise UsageError(f"There is no policy at {file}. Give the folder that `marl train` wrote.")
    try:
        return marl_algos.load_policy(file, device=device)
    except ValueError as error:
        raise UsageError(str(error)) from error


def check_device(name: str) -> None:
    """Refuse a device that this machine cannot compute on. There is no silent fallback."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"device={name!r} is not a device. Use cpu, cuda or cuda:1.") from None
    if device.type == "cpu":
        return
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if (device.index or 0) >= count:
        raise UsageError(
            f"device={name!r} is not available: torch sees {count} of its kind. Use --device cpu."
        )


def execution_of(policy: Policy) -> dict[str, str]:
    """Return the label that a graph policy's results carry: central play is not comparable with the rest."""
    settings: Any = policy.algorithm
    return {"execution": settings.execution} if settings.needs.any_team else {}


def new_policy(config: Config, spec: EnvSpec, seed: int) -> Policy:
    """Return an untrained policy, or say why the algorithm does not fit the task."""
    algo, env_name = config.algo, config.env.name
    check_offered(algo.name, algo.needs.fields, spec, env_name, true_state=algo.needs.true_state)
    try:
        return algo.make_policy(spec, seed=seed)
    except ValueError as error:
        raise UsageError(
            f"The algo settings do not fit {env_name}: {error} (Use --set algo.KEY=VALUE.)"
        ) from None


def check_offered(
    algorithm: str, fields: Collection[str], spec: EnvSpec, env_name: str, *, true_state: bool = False
) -> None:
    """Refuse an environment that lacks any of the `fields`, and say how to supply them."""
    offered = (*spec.extras, "state") if spec.has_state or not true_state else spec.extras
    if missing := [name for name in fields if name not in offered]:
        advice = HOW_TO_SUPPLY.get(missing[0].partition(".")[0], "Choose another algorithm.")
        raise UsageError(f"{algorithm} needs {', '.join(missing)}, which {env_name} lacks. {advice}")


def check_fit(policy: Policy, spec: EnvSpec, env_name: str) -> None:
    """Refuse an environment on which `policy` cannot act."""
    to_act = policy.algorithm.needs.to_act
    check_offered(policy.algorithm.name, to_act, spec, env_name)
    wanted, any_team = policy.sizes_for(spec), policy.algorithm.needs.any_team
    # A scalar policy acts the same whatever the rewards are.
    n_objectives = wanted.n_objectives if policy.algorithm.multi_objective else spec.n_objectives
    differences = [
        f"{what} {ours} against {theirs}"
        for what, ours, theirs in (
            ("agents", wanted.n_agents, spec.n_agents),
            ("actions", wanted.n_actions, spec.n_actions),
            ("objectives", n_objectives, spec.n_objectives),
            ("observations", dict(wanted.obs_shapes), {} if any_team else dict(spec.obs_shapes)),
            *((name, wanted.extra_shapes[name], spec.extra_shapes[name]) for name in to_act),
        )
        if ours != theirs
    ]
    if differences:
        advice = "Name an environment with the sizes that it was trained on, with --env."
        if any_team:
            advice = (
                "Its team may have any size, but the entities' features and the plain actions must agree."
            )
        elif env_name.startswith(("combat:", "smac:")):
            advice += " Only a policy trained with algo.encoder=graph plays teams of other sizes."
        raise UsageError(f"The policy does not fit {env_name}: {'; '.join(differences)}. {advice}")


def copy_weights(source: Policy, target: Policy) -> None:
    """Give `target` the weights and running statistics of `source`, which must have the same network."""
    try:
        target.load_state_dict(source.state_dict())
    except RuntimeError:
        old, new = source.algorithm, target.algorithm
        changed = [
            f"algo.{setting.name} was {getattr(old, setting.name)}"
            for setting in dataclasses.fields(old)
            if "share_of_run" not in setting.metadata
            and getattr(new, setting.name, None) != getattr(old, setting.name)
        ]
        listed = "; ".join(changed) or "none has changed"
        advice = f"Keep the state's size, and the settings that shape the network: {listed}."
        if new.needs.any_team and "state" in new.needs.fields and source.task != target.task:
            advice = f"{new.name} reads the state, which fits one map. Use graph-qmix, or a graph critic."
        if old.name != new.name:
            advice = f"They belong to {old.name}, not {new.name}."
        raise UsageError(f"The weights of init_from do not fit this run's network. {advice}") from None
