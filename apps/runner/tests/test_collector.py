import numpy as np
import pytest
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.data.collector import BaseCollector
from tianshou.env import DummyVectorEnv

from marl_algos import DCG, VDN
from marl_envs import episode_seed, make_env
from marl_runner import TeamCollector, TianshouEnv, TianshouPolicy
from marl_runner.collection.episodes import Episode
from marl_runner.evaluation.playing import play, summarise
from toys import SMALL_HUNT, Relay, TwoGoods


class Tape:
    """A buffer that keeps everything."""

    def __init__(self):
        self.steps = []

    def add(self, frame, step, next_frame, done):
        self.steps.append({**frame, **step, **{f"next.{name}": array for name, array in next_frame.items()}})

    def cut_episodes(self):
        pass

    def __getitem__(self, name):
        return np.stack([step[name] for step in self.steps], 1)  # [E, T, ...]


def hunt(copies):
    return make_env("predator-prey", copies, args={**SMALL_HUNT["env.args"], "max_steps": 7})


def relay(copies):
    return make_env(Relay, copies)


def collect(env, policy, steps, seed=0, explore_at=None):
    collector = TeamCollector(
        TianshouPolicy(policy, explore_at=explore_at, seed=seed), env, Tape(), seed=seed
    )
    return collector.collect(n_step=steps, reset_before_collect=True), collector.buffer


@pytest.mark.parametrize("build", [hunt, relay])
@pytest.mark.parametrize("encoder", ["mlp", "gru", "lstm"])
def test_the_stock_collector_gathers_the_same_trajectories(build, encoder):
    copies, length = 3, 40
    policy = DCG(encoder=encoder, epsilon_start=0.3).make_policy(build(1).spec, seed=0)
    stats, tape = collect(build(copies), policy, copies * length, seed=5, explore_at=0)

    envs = DummyVectorEnv([lambda c=c: TianshouEnv(build(1), seed=5, copy=c) for c in range(copies)])
    buffer = VectorReplayBuffer(copies * length, copies)
    stock = Collector(TianshouPolicy(policy, explore_at=0, seed=5), envs, buffer)
    parts = [stock.collect(n_step=copies * length // 2, reset_before_collect=n == 0) for n in range(2)]

    batch = buffer[np.arange(copies * length)]
    stored = {"action": batch.act, "terminated": batch.terminated, "truncated": batch.truncated}
    stored |= {**batch.obs, **{f"next.{name}": array for name, array in batch.obs_next.items()}}
    for name, array in {**stored, "reward": batch.rew[:, None]}.items():
        np.testing.assert_array_equal(array.reshape(copies, length, *array.shape[1:]), tape[name], name)
    assert issubclass(TeamCollector, BaseCollector)
    assert stats.n_collected_episodes == stock.collect_episode > 2 * copies
    np.testing.assert_allclose(stats.returns, np.concatenate([part.returns for part in parts]))


def test_each_episode_plays_as_it_would_alone_with_a_fresh_memory():
    policy = VDN(encoder="gru", init="kaiming").make_policy(relay(1).spec, seed=1)
    _, tape = collect(relay(3), policy, 3 * 30)
    for copy in range(3):
        alone = []
        play(policy, relay(1), [episode_seed(0, copy, number) for number in range(3)], alone.append)
        np.testing.assert_array_equal([s.actions[0] for s in alone], tape["action"][copy, : len(alone)])
        # The true last observation is stored, not the one that followed the reset.
        seen = [step.outcome.frame["obs"][0] for step in alone]
        np.testing.assert_array_equal(seen, tape["next.obs"][copy, : len(alone)])


def test_seeds_repeat_and_share_no_stream():
    policy = VDN().make_policy(relay(1).spec, seed=0)
    zero, again, one = (collect(relay(4), policy, 100, seed, explore_at=0)[1] for seed in (0, 0, 1))
    np.testing.assert_array_equal(zero["action"], again["action"])
    np.testing.assert_array_equal(zero["obs"], again["obs"])
    starts = np.concatenate([tape["obs"][tape["first"].all(-1)] for tape in (zero, one)])
    assert len(np.unique(starts, axis=0)) == len(starts) > 20


def test_vector_returns_keep_their_axis():
    env = make_env(TwoGoods, 2)
    stats, _ = collect(env, VDN(weights=(1, 1)).make_policy(env.spec), 20, explore_at=0)
    assert stats.returns.shape == (20, 2)
    assert (stats.returns.sum(1) == 1).all()


def test_collecting_by_episodes_and_what_is_refused():
    collector = TeamCollector(TianshouPolicy(VDN().make_policy(relay(1).spec)), relay(1), Tape())
    with pytest.raises(ValueError, match=r"reset\(\) first"):
        collector.collect(n_step=1)
    collector.reset()
    stats = collector.collect(n_episode=3)
    assert (collector.collect_episode, collector.collect_step) == (3, stats.lens.sum())
    with pytest.raises(ValueError, match="explore_at"):
        collector.collect(n_step=1, random=True)


@pytest.mark.parametrize("copies", [1, 4, 8])
def test_evaluation_plays_exactly_its_episodes_on_any_number_of_copies(copies):
    seeds, policy = [3, 1, 4, 15, 9], VDN().make_policy(relay(1).spec, seed=0)
    lengths = sorted(np.random.default_rng(seed).integers(4, 9) for seed in seeds)
    episodes = play(policy, relay(copies), seeds)
    assert sorted(episode.length for episode in episodes) == lengths
    assert len(set(lengths)) > 2
    alone = [play(policy, relay(1), [seed])[0].total[0] for seed in seeds]
    assert sorted(episode.total[0] for episode in episodes) == pytest.approx(sorted(alone))


def test_returns_are_discounted_from_each_episodes_first_step():
    steps, policy = [], VDN(gamma=0.5).make_policy(relay(1).spec, seed=0)
    _, second = play(policy, relay(1), [0, 1], steps.append)
    rewards = [step.outcome.reward.item() for step in steps[-second.length :]]
    assert second.discounted[0] == pytest.approx(sum(reward / 2**t for t, reward in enumerate(rewards)))


def test_scores_are_means_with_a_standard_error():
    episodes = [Episode(np.array([r]), np.array([r / 2]), n, r > 2) for r, n in ((1.0, 2), (5.0, 3))]
    # The sample deviation of (1, 5) is sqrt(8), and sqrt(8 / 2) = 2.
    assert summarise(episodes) == {
        "episodes": 2,
        "return_mean": 3,
        "return_se": pytest.approx(2),
        "discounted_return_se": 1.0,
        "discounted_return_mean": 1.5,
        "length_mean": 2.5,
        "win_rate": 0.5,
    }
