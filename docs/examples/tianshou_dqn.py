"""Our environment under Tianshou's own collector, buffer, DQN and trainer.

DQN controls one agent, so two Gymnasium wrappers let it play the whole team: it sees the state, and picks
one of the joint actions. The task is the two-step game, whose best return is 8.
"""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

from marl_envs import make_env
from marl_runner import TianshouEnv


def one_controller(copy):
    team = TianshouEnv(make_env("two-step"), copy=copy)
    choices = team.action_space.nvec  # [agents]
    env = TransformObservation(team, lambda frame: frame["state"], team.observation_space["state"])
    return TransformAction(
        env, lambda joint: np.unravel_index(joint, choices), spaces.Discrete(choices.prod())
    )


def greedy_return():
    return test_collector.collect(n_episode=1, reset_before_collect=True).returns.item()


np.random.seed(0)  # Tianshou explores with numpy's global generator.
torch.manual_seed(0)
env = one_controller(0)
network = Net(state_shape=env.observation_space.shape, action_shape=env.action_space.n, hidden_sizes=[32])
policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=1.0)
dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=0.01), gamma=0.99, target_update_freq=10)

copies = DummyVectorEnv([lambda copy=copy: one_controller(copy) for copy in range(4)])
training_collector = Collector(dqn, copies, VectorReplayBuffer(1000, 4), exploration_noise=True)
test_collector = Collector(dqn, DummyVectorEnv([lambda: env]))

untrained = greedy_return()
dqn.run_training(
    OffPolicyTrainerParams(
        training_collector=training_collector,
        test_collector=test_collector,
        max_epochs=1,
        epoch_num_steps=400,
        collection_step_num_env_steps=8,
        update_step_num_gradient_steps_per_sample=0.5,
        verbose=False,
        show_progress=False,
    )
)
trained = greedy_return()
print(f"Greedy return: {untrained:g} before training, {trained:g} after")
assert untrained < trained == 8
