"""Our DCG under Tianshou's own collector, buffer and trainer.

The task is the penalty game, whose best return is 8. A sum of the agents' values settles for 0 there.
"""

from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams

from marl_algos import DCG
from marl_envs import make_env
from marl_runner import TianshouAlgorithm, TianshouEnv


def copies(count):
    return DummyVectorEnv([lambda c=c: TianshouEnv(make_env("penalty"), copy=c) for c in range(count)])


def greedy_return():
    return test_collector.collect(n_episode=1, reset_before_collect=True).returns.item()


# Exploration stays uniform, so that the result shows what the value can represent.
dcg = DCG(epsilon_end=1, last_action=False, lr=0.01)
algorithm = TianshouAlgorithm(dcg.make_policy(make_env("penalty").spec, seed=0))
training_collector = Collector(algorithm, copies(4), VectorReplayBuffer(1000, 4))
test_collector = Collector(algorithm, copies(1))

untrained = greedy_return()
algorithm.run_training(
    OffPolicyTrainerParams(
        training_collector=training_collector,
        test_collector=test_collector,
        max_epochs=1,
        epoch_num_steps=400,
        collection_step_num_env_steps=16,
        update_step_num_gradient_steps_per_sample=0.25,
        verbose=False,
        show_progress=False,
    )
)
trained = greedy_return()
print(f"Greedy return: {untrained:g} before training, {trained:g} after")
assert trained == 8
