"""What Tianshou's trainer and buffer must be set to for one of our methods to learn from them."""

import numpy as np
from gymnasium import spaces
from tianshou.data import PrioritizedReplayBuffer, ReplayBuffer
from tianshou.data.collector import BaseCollector
from tianshou.trainer import OffPolicyTrainerParams, OnlineTrainerParams, OnPolicyTrainerParams, TrainerParams

from marl_algos import Algorithm
from marl_runner.collection.bridge import TianshouPolicy
from marl_runner.errors import UsageError
from marl_runner.fitting import check_offered


def check_params(params: TrainerParams, policy: TianshouPolicy) -> None:
    """Refuse trainer parameters under which the learner of `policy` would get the wrong data."""
    algorithm = policy.team.algorithm
    kind = OnPolicyTrainerParams if algorithm.needs.is_on_policy else OffPolicyTrainerParams
    if not isinstance(params, kind):
        source = "the newest steps alone" if algorithm.needs.is_on_policy else "a replay"
        raise UsageError(
            f"{algorithm.name} learns from {source}. Pass {kind.__name__}, not {type(params).__name__}."
        )
    assert isinstance(params, OnlineTrainerParams)
    check_buffer(params.training_collector.buffer, algorithm)
    needs = algorithm.needs.on(policy.team.task)
    _check_collector("training_collector", params.training_collector, policy, needs.fields)
    if params.test_collector is not None:
        _check_collector("test_collector", params.test_collector, policy, needs.to_act)
    if isinstance(params, OnPolicyTrainerParams):
        _check_rollouts(params, algorithm)


def check_buffer(buffer: object, algorithm: Algorithm) -> None:
    """Refuse a buffer from which the batches of `algorithm` cannot be read."""
    needs = algorithm.needs
    if not isinstance(buffer, ReplayBuffer):
        raise UsageError(
            f"The buffer is a {type(buffer).__name__}. Collect with Tianshou's Collector into its "
            "VectorReplayBuffer."
        )
    if buffer.stack_num > 1 or buffer.options["ignore_obs_next"] or buffer.options["save_only_last_obs"]:
        raise UsageError(
            "The learner needs each step's own frame and the true frame after it. Build the buffer without "
            "stack_num, ignore_obs_next and save_only_last_obs."
        )
    if isinstance(buffer, PrioritizedReplayBuffer) and needs.data not in ("transitions", "sequences"):
        raise UsageError(
            f"Tianshou's priorities rate single steps, but {algorithm.name} learns from "
            f"{needs.data.replace('_', ' ')}. Use a VectorReplayBuffer."
        )
    if (room := np.diff(buffer.subbuffer_edges).min()) <= needs.history:
        raise UsageError(
            f"The buffer keeps {room} steps of each environment, but {algorithm.name} reads "
            f"{needs.history} before each one that it learns from. Make the buffer larger."
        )


def _check_collector(
    name: str, collector: BaseCollector, policy: TianshouPolicy, fields: tuple[str, ...]
) -> None:
    if collector.policy is not policy:
        raise UsageError(f"The {name} plays another policy. Build it as Collector(algorithm, envs, ...).")
    space = collector.env.get_env_attr("observation_space", 0)[0]
    if not isinstance(space, spaces.Dict) or "first" not in space.spaces:
        raise UsageError(
            f"The environments of the {name} do not give frames. Wrap each as TianshouEnv(make_env(...))."
        )
    algorithm, spec = policy.team.algorithm, collector.env.get_env_attr("team_spec", 0)[0]
    if missing := [field for field in fields if field not in (*space.spaces, *spec.extras)]:
        raise UsageError(
            f"{algorithm.name} needs {', '.join(missing)}, which the environments of the {name} lack. "
            f"Build them with make_env(..., extras={list(fields)})."
        )
    check_offered(algorithm, fields, spec, "the task")


def _check_rollouts(params: OnPolicyTrainerParams, algorithm: Algorithm) -> None:
    steps, collector = params.collection_step_num_env_steps, params.training_collector
    if steps is None:
        return
    if algorithm.needs.data == "fresh_episodes":
        raise UsageError(
            f"{algorithm.name} learns from whole episodes. Set collection_step_num_env_steps=None and "
            f"collection_step_num_episodes={collector.env_num}."
        )
    if (room := np.diff(collector.buffer.subbuffer_edges).min() * collector.env_num) < steps:
        raise UsageError(
            f"The buffer keeps {room:,} steps, but a rollout has collection_step_num_env_steps={steps:,}. "
            "Make the buffer larger."
        )
