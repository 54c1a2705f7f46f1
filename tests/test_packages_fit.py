"""Packages that may not import each other still agree where they meet."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

from marl_algos import MADDPG, MAPPO, QMIX, Task
from marl_buffers import EpisodeReplay, PrioritisedReplay, RolloutBuffer, SequenceReplay, TransitionReplay
from marl_envs import list_tasks, make_env
from marl_runner.collection.collector import Sink, step_fields


@pytest.mark.parametrize("name", list_tasks())
def test_a_bare_loop_joins_an_environment_a_buffer_and_a_learner(name):
    if name == "item-gathering":
        pytest.importorskip("momaland")
    env = make_env(name, 4)
    assert all(hasattr(env.spec, size) for size, kind in vars(Task).items() if isinstance(kind, property))
    method = MADDPG if env.spec.action_parts else QMIX
    policy = method(weights=(1,) * env.spec.n_objectives).make_policy(env.spec, seed=0)
    frame = env.reset(range(4))
    actions, _, stored = policy.act(frame, explore_at=0)
    outcome = env.step(actions.numpy())
    step = {key: np.asarray(values) for key, values in {"action": actions, **stored}.items()}
    step |= {key: getattr(outcome, key) for key in ("reward", "terminated", "truncated")}
    replay = TransitionReplay(64, frame, step)
    replay.add(frame, step, outcome.frame, outcome.done)
    learner, batch = policy.algorithm.make_learner(policy), replay.sample(8, np.random.default_rng(0))
    losses = [learner.update(batch).metrics["loss"] for _ in range(20)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("algorithm", [QMIX(lam=0.5), MAPPO(encoder="gru")], ids=lambda method: method.name)
def test_q_learners_and_actor_critics_both_take_a_rollout(algorithm):
    env = make_env("two-step", 4)
    policy, frame, buffer = algorithm.make_policy(env.spec, seed=0), env.reset(range(4)), None
    for _ in range(5):
        decision = policy.act(frame, explore_at=0)
        outcome = env.step(decision.actions.numpy())
        step = step_fields(decision, outcome)
        buffer = RolloutBuffer(5, frame, step) if buffer is None else buffer
        buffer.add(frame, step, outcome.frame, outcome.done)
        frame = env.reset(range(4)) if outcome.done.all() else outcome.frame
    batch = buffer.sample()
    targets = algorithm.make_learner(policy).update(batch).details["target"].view(5, 4)
    np.testing.assert_array_equal(targets[[1, 3]], batch["reward"][[1, 4], :, 0])  # Each episode's last.


@pytest.mark.parametrize(
    "replay", [RolloutBuffer, TransitionReplay, SequenceReplay, EpisodeReplay, PrioritisedReplay]
)
@pytest.mark.parametrize("method", ["add", "cut_episodes"])
def test_every_replay_is_a_sink_for_the_collector(replay, method):
    ours, wanted = (list(inspect.signature(getattr(kind, method)).parameters) for kind in (replay, Sink))
    assert ours[: len(wanted)] == wanted


def test_environments_and_buffers_load_without_torch():
    script = (
        "import sys, marl_envs, marl_buffers; marl_envs.make_env('cue'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
