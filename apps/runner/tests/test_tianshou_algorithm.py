"""Our methods under Tianshou's own collector, buffer and trainer."""

import copy
import dataclasses
import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams, OnPolicyTrainerParams
from tianshou.utils.torch_utils import policy_within_training_step
from torch.testing import assert_close

from marl_algos import BC, IPPO, MAPPO, QMIX, VDN, GraphPG, GraphQMIX
from marl_buffers import EpisodeReplay, HistoryReplay, RolloutBuffer
from marl_envs import make_env
from marl_morl import OLS, Envelope
from marl_runner import TeamCollector, TianshouAlgorithm, TianshouEnv, TianshouPolicy, UsageError
from marl_runner.collection.collector import frame_fields, step_fields
from marl_runner.registry import ALGORITHMS
from marl_runner.stock_trainer.batches import BatchReader
from marl_runner.training.streams import EXPLORATION, stream_seed
from test_every_algorithm import Everything, config_for, encoders_of
from toys import Faulty, Fork, TwoGoods

COPIES = 2
UNIFORM = {"epsilon_start": 1, "epsilon_end": 1}


def builder(algorithm, env=Everything, **args):
    needs = algorithm.needs
    return functools.partial(make_env, env, args=args, extras=needs.fields + needs.optional)


def vector(build, seed=0):
    return DummyVectorEnv([lambda c=c: TianshouEnv(build(1), seed=seed, copy=c) for c in range(COPIES)])


def wrap(algorithm, build, buffer=None, seed=0, **options):
    """Return the algorithm for Tianshou, and its training collector."""
    wrapped = TianshouAlgorithm(algorithm.make_policy(build(1).spec, seed=0), seed=seed, **options)
    buffer = VectorReplayBuffer(200, COPIES) if buffer is None else buffer
    return wrapped, Collector(wrapped, vector(build, seed), buffer)


def params_for(wrapped, collector, steps=48, **changes):
    needs = wrapped.policy.team.algorithm.needs
    values = {"max_epochs": 1, "epoch_num_steps": steps, "collection_step_num_env_steps": 12}
    values |= {"training_collector": collector, "verbose": False, "show_progress": False}
    if needs.data == "fresh_episodes":
        values |= {"collection_step_num_env_steps": None, "collection_step_num_episodes": 4}
    if needs.is_on_policy:
        return OnPolicyTrainerParams(**values | changes)
    values |= {"batch_size": 3, "update_step_num_gradient_steps_per_sample": 1 / 12}
    return OffPolicyTrainerParams(**values | changes)


def explore(wrapped, collector, **amount):
    with policy_within_training_step(wrapped.policy):
        return collector.collect(reset_before_collect=collector.collect_step == 0, **amount)


def greedy(wrapped, build):
    return Collector(wrapped, vector(build)).collect(n_episode=COPIES, reset_before_collect=True).returns


def test_the_example_trains_dcg_to_the_optimum():
    names = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/tianshou_dcg.py"))
    assert names["trained"] == 8 > names["untrained"]


def test_an_on_policy_method_learns():
    build = functools.partial(make_env, Faulty)  # Action 1 pays 1 at each of five steps.
    wrapped, collector = wrap(IPPO(hidden=(8,), lr=0.02), build)
    assert explore(wrapped, collector, n_episode=10).returns.mean() < 3.5
    collector.reset()
    wrapped.run_training(params_for(wrapped, collector, 400, collection_step_num_env_steps=40))
    assert explore(wrapped, collector, n_episode=10).returns.mean() > 4.5
    assert greedy(wrapped, build).tolist() == [5, 5]


def registry_cases():
    quick = {"qmix", "mappo", "graph-pg", "bc", "gpi-ls"}
    for name in ALGORITHMS:
        for place, encoder in enumerate(encoders_of(name)):
            marks = () if place == 0 and name in quick else pytest.mark.slow
            yield pytest.param(name, encoder, marks=marks)


@pytest.mark.parametrize(("name", "encoder"), list(registry_cases()))
def test_every_algorithm_updates(name, encoder):
    config = config_for(name, encoder)
    build = builder(config.algo, **config.env.args)  # Its task fails on an illegal action.
    wrapped, collector = wrap(config.algo, build, round_env=build(2), round_episodes=1)
    before = copy.deepcopy(dict(wrapped.named_parameters()))
    tests = {"test_collector": Collector(wrapped, vector(build)), "test_step_num_episodes": 3}
    result = wrapped.run_training(params_for(wrapped, collector, **tests))
    assert wrapped.updates > 1
    assert wrapped.learner.env_steps == result.train_step >= 48
    after = dict(wrapped.named_parameters())
    assert any(not weight.equal(after[key]) for key, weight in before.items())


def play_twice(algorithm, make_ours, steps, *, size=200, cut_at=None, **args):
    """Play the same steps into Tianshou's buffer and into ours. None is a greedy episode of each copy."""
    build = builder(algorithm, **args)
    wrapped, stock = wrap(algorithm, build, VectorReplayBuffer(size, COPIES), seed=1)
    policy, env = wrapped.policy.team, build(COPIES)
    frame = env.reset([0] * COPIES)
    decision = policy.act(frame)
    outcome = env.step(decision.actions.numpy())
    step = step_fields(decision, outcome)
    step = {name: step[name] for name in step if name not in outcome.extras or name in algorithm.needs.fields}
    ours = make_ours({name: frame[name] for name in frame_fields(policy) if name in frame}, step)
    acting = TianshouPolicy(policy, explore_at=None if steps is None else 0, seed=stream_seed(1, EXPLORATION))
    own = TeamCollector(acting, env, ours, seed=1)
    own.reset()
    if steps is None:
        own.collect_round()
        stock.collect(n_episode=COPIES, reset_before_collect=True)
        return BatchReader(stock.buffer, policy), ours
    for part in [cut_at, steps - cut_at] if cut_at else [steps]:
        own.collect(n_step=part)
        explore(wrapped, stock, n_step=part)
        if part == cut_at:
            own.reset_env()
            stock.reset_env()
    return BatchReader(stock.buffer, policy), ours


def columns(batch):
    """Return the distinct sequences of a batch, each with the types and the bytes of all its fields."""
    return {
        tuple((name, array.dtype.str, array[:, column].tobytes()) for name, array in sorted(batch.items()))
        for column in range(batch["valid"].shape[1])
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadsAgentRewards(VDN):
    @property
    def needs(self):
        return dataclasses.replace(super().needs, fields=("agent_reward",))


@pytest.mark.parametrize(
    ("algorithm", "length", "args"),
    [
        (QMIX(**UNIFORM), 1, {}),
        (VDN(lam=0.5, weights=(1, 2), **UNIFORM), 3, {"objectives": 2}),
        (GraphQMIX(history=2, **UNIFORM), 2, {}),
        (ReadsAgentRewards(**UNIFORM), 1, {}),
    ],
    ids=["transitions", "sequences of vector rewards", "history", "a field of the step"],
)
def test_replayed_steps_equal_ours(algorithm, length, args):
    make_ours = functools.partial(HistoryReplay, 200, history=algorithm.needs.history, length=length)
    reader, ours = play_twice(algorithm, make_ours, 40, cut_at=14, **args)
    batch = reader.sequences(reader.draw_steps(1000), length)
    assert batch["truncated"].any() and batch["terminated"].any()
    assert len(columns(batch)) == 40
    assert columns(batch) == columns(ours.sample(1000, np.random.default_rng(0)))


def test_a_step_whose_history_was_overwritten_is_never_drawn():
    algorithm = GraphQMIX(history=2, **UNIFORM)
    make_ours = functools.partial(HistoryReplay, 200, history=2)
    reader, ours = play_twice(algorithm, make_ours, 28, size=18, steady=True)
    drawn = columns(reader.sequences(reader.draw_steps(500), 1))
    # Episodes have 4 steps, and each copy keeps steps 5 to 13. Steps 5 and 6 look back to step 4.
    assert len(drawn) == COPIES * 7
    assert drawn < columns(ours.sample(1000, np.random.default_rng(0)))


@pytest.mark.parametrize("size", [200, 22], ids=["all", "oldest overwritten"])
def test_replayed_episodes_equal_ours(size):
    make_ours = functools.partial(EpisodeReplay, 200)
    reader, ours = play_twice(VDN(encoder="gru", **UNIFORM), make_ours, 40, size=size, cut_at=14)
    count = max(n for n in range(40) if ours.can_sample(n))
    expected = ours.sample(count, np.random.default_rng(0))
    starts, lengths = reader.whole_episodes()
    batch = reader.sequences(starts, len(expected["valid"]))
    assert batch["valid"].sum(0).tolist() == lengths.tolist()
    assert len(starts) > 0 and columns(batch) <= columns(expected)
    assert (len(starts) == count) == (size == 200)


@pytest.mark.parametrize(
    ("algorithm", "steps", "args"),
    [(MAPPO(encoder="gru"), 24, {}), (BC(), 24, {"agents": 1}), (GraphPG(), None, {})],
    ids=["recurrent rollouts", "expert's labels", "fresh episodes"],
)
def test_fresh_steps_equal_ours(algorithm, steps, args):
    reader, ours = play_twice(algorithm, functools.partial(RolloutBuffer, 12), steps, **args)
    expected = ours.sample()
    if steps is None:
        starts, lengths = reader.whole_episodes()
        batch = reader.sequences(starts, lengths.max())
    else:
        batch = reader.rollout()
    valid = expected["valid"]
    assert batch.keys() == expected.keys()
    np.testing.assert_array_equal(batch["valid"], valid)
    assert not valid.all()
    for name, array in expected.items():
        assert (batch[name].shape, batch[name].dtype) == (array.shape, array.dtype), name
        # Tianshou zeroes the memory between episodes. Ours is left for "first" to clear.
        real = valid & ~expected["first"][:-1].all(-1) if name.startswith("memory") else valid
        for shift in range(len(array) - len(valid) + 1):  # A frame counts on either side of a step.
            window = slice(shift, shift + len(valid))
            np.testing.assert_array_equal(batch[name][window][real], array[window][real], name)


def test_exploration_follows_the_steps_collected_and_tests_are_greedy():
    build = functools.partial(make_env, TwoGoods)
    wrapped, collector = wrap(VDN(weights=(1, 1), epsilon_start=1, epsilon_end=0, epsilon_steps=100), build)
    tests = Collector(wrapped, vector(build)).collect(n_episode=40, reset_before_collect=True).returns
    early, late = (explore(wrapped, collector, n_step=100).returns for _ in range(2))
    assert [len(np.unique(returns, axis=0)) for returns in (tests, early, late)] == [1, 2, 1]


def test_updates_wait_for_the_warmup():
    wrapped, collector = wrap(VDN(), builder(VDN()), warmup=30)
    wrapped.run_training(params_for(wrapped, collector))
    assert wrapped.updates == 2  # They are due at steps 12, 24, 36 and 48.


def test_vector_returns_are_scored_by_the_weights(caplog):
    build = functools.partial(make_env, TwoGoods)
    wrapped, collector = wrap(VDN(weights=(1, 3), lr=0.03, hidden=(8,), **UNIFORM), build)
    tests = {"test_collector": Collector(wrapped, vector(build)), "test_step_num_episodes": 2}
    often = {"update_step_num_gradient_steps_per_sample": 1, "batch_size": 8}
    result = wrapped.run_training(params_for(wrapped, collector, **tests, **often))
    assert result.best_score == 3  # The return is (0, 1), which Tianshou alone would call 0.5.
    assert "flattened" not in caplog.text


def test_rounds_find_a_front_and_end_when_it_is_whole():
    build = functools.partial(make_env, Fork)
    settings = {"gamma": 1, "lr": 0.03, "hidden": (16,), "target_every": 5, "round_steps": 48}
    wrapped, collector = wrap(OLS(**settings, **UNIFORM), build, round_env=build(1), round_episodes=1)
    often = {"update_step_num_gradient_steps_per_sample": 1, "batch_size": 16}
    stop = {"test_collector": Collector(wrapped, vector(build)), "test_step_num_episodes": 2}
    stop |= {"max_epochs": 30, "stop_fn": lambda _: wrapped.learner.converged}
    wrapped.run_training(params_for(wrapped, collector, **often, **stop))
    assert wrapped.learner.converged
    assert sorted(wrapped.policy.team.returns.tolist()) == [[0, 4], [3, 3], [4, 0]]
    assert wrapped.update(collector.buffer, 16).metrics == {}


def test_a_prioritised_buffer_weights_the_batch_and_gets_its_errors(monkeypatch):
    buffer = PrioritizedVectorReplayBuffer(200, COPIES, alpha=1, beta=1)
    wrapped, collector = wrap(Envelope(), builder(Envelope(), agents=1, objectives=2), buffer)
    explore(wrapped, collector, n_step=12)
    seen, learn = [], wrapped.learner.update
    monkeypatch.setattr(
        wrapped.learner, "update", lambda batch, **options: seen.append(batch) or learn(batch, **options)
    )
    for _ in range(2):
        wrapped.update(buffer, 12)
    assert (seen[0]["importance"] == 1).all()
    assert seen[1]["importance"].min() < 1


def test_a_restored_algorithm_carries_on_alike():
    algorithm = VDN(encoder="gru", epsilon_steps=100, target_every=2)
    (first, collector), (second, _) = (wrap(algorithm, builder(algorithm), seed=seed) for seed in (0, 1))
    first.run_training(params_for(first, collector))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for wrapped in (first, second):
        fresh = Collector(wrapped, vector(builder(algorithm)), VectorReplayBuffer(200, COPIES))
        wrapped.run_training(params_for(wrapped, fresh))
    assert_close(second.policy.state_dict(), first.policy.state_dict(), rtol=0, atol=0)
    assert (second.updates, second.learner.env_steps) == (first.updates, 96)


@pytest.mark.parametrize(
    ("algorithm", "buffer", "changes", "words"),
    [
        (VDN(), lambda: VectorReplayBuffer(200, COPIES, ignore_obs_next=True), {}, "true frame after"),
        (VDN(), lambda: VectorReplayBuffer(20, COPIES), {"batch_size": 21}, "full with 20 steps"),
        (VDN(encoder="gru"), lambda: VectorReplayBuffer(20, COPIES), {"batch_size": 15}, "whole episodes"),
        (
            VDN(encoder="gru"),
            lambda: PrioritizedVectorReplayBuffer(200, COPIES, alpha=1, beta=1),
            {},
            "rate single steps",
        ),
        (GraphQMIX(history=3), lambda: VectorReplayBuffer(6, COPIES), {}, "reads 3 before"),
        (MAPPO(), lambda: VectorReplayBuffer(10, COPIES), {}, "keeps 10 steps"),
        (MAPPO(), lambda: None, {"update_step_num_repetitions": 4}, "epochs=4"),
        (
            GraphPG(),
            lambda: None,
            {"collection_step_num_env_steps": 8, "collection_step_num_episodes": None},
            "collection_step_num_episodes=2",
        ),
        (
            GraphPG(),
            lambda: VectorReplayBuffer(10, COPIES),
            {"collection_step_num_episodes": 12},
            "part of an episode",
        ),
    ],
)
def test_unfit_buffers_and_parameters_are_refused(algorithm, buffer, changes, words):
    wrapped, collector = wrap(algorithm, builder(algorithm), buffer())
    with pytest.raises(UsageError, match=words):
        wrapped.run_training(params_for(wrapped, collector, **changes))


def test_other_mistakes_are_named():
    build = functools.partial(make_env, "penalty")
    wrapped, collector = wrap(VDN(), build)
    with pytest.raises(UsageError, match="make_policy"):
        TianshouAlgorithm(VDN())
    with pytest.raises(UsageError, match="round_env"):
        wrap(OLS(), functools.partial(make_env, Fork))
    with pytest.raises(UsageError, match="Pass OffPolicyTrainerParams"):
        wrapped.run_training(OnPolicyTrainerParams(training_collector=collector))
    with pytest.raises(UsageError, match="another policy"):
        wrapped.run_training(params_for(wrapped, wrap(VDN(), build)[1]))
    with pytest.raises(UsageError, match="TianshouEnv"):
        wrapped.run_training(params_for(wrapped, Collector(wrapped, DummyVectorEnv([Faulty]))))
    collector.collect(n_step=40, random=True, reset_before_collect=True)
    with pytest.raises(UsageError, match="random=True"):
        wrapped.run_training(params_for(wrapped, collector))


@pytest.mark.parametrize(
    ("algorithm", "words"), [(BC(), "needs expert.action"), (GraphPG(), "needs entity.features")]
)
def test_environments_built_without_the_extras_are_refused(algorithm, words):
    wrapped, _ = wrap(algorithm, builder(algorithm, agents=1))
    bare = Collector(wrapped, vector(functools.partial(make_env, Everything, args={"agents": 1})))
    with pytest.raises(UsageError, match=words):
        wrapped.run_training(params_for(wrapped, bare))


def test_a_manual_update_names_the_field_that_its_buffer_lacks():
    algorithm = ReadsAgentRewards()
    wrapped, collector = wrap(algorithm, functools.partial(make_env, "penalty"))
    explore(wrapped, collector, n_step=4)
    with pytest.raises(UsageError, match="needs agent_reward"):
        wrapped.update(collector.buffer, 2)
