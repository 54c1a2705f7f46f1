"""Modules and methods as a user would write them."""

from dataclasses import dataclass

import torch
from torch import nn

from marl_algos import MAPPO, QMIX, parts


class Plain(nn.Module):
    def __init__(self, input_size, hidden):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(input_size, hidden[0]), nn.BatchNorm1d(hidden[0]), nn.Tanh(), nn.Dropout(0.2)
        )

    def forward(self, inputs):
        return self.layers(inputs)


class Remembering(nn.Module):
    memory_size = 16

    def __init__(self, input_size):
        super().__init__()
        self.cell = nn.GRUCell(input_size, self.memory_size)

    def forward(self, inputs, before):
        after = self.cell(inputs, before)
        return after, after


class Whole(parts.Encoder):
    output_size = 8

    def __init__(self, task):
        super().__init__()
        self.layer = nn.Linear(task.obs_shapes["obs"][0], self.output_size)

    def encode(self, frames):
        return self.layer(frames["obs"].float()).tanh()


class NormedMixer(nn.Module):
    def __init__(self, task, width):
        super().__init__()
        self.weights = nn.Sequential(
            nn.Linear(task.state_size, width),
            nn.BatchNorm1d(width),
            nn.Dropout(0.2),
            nn.Linear(width, task.n_agents),
        )

    def forward(self, values, alive, state):
        return (self.weights(state).abs() * values * alive).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Normed(QMIX):
    width: int = parts.setting(8, 1)

    def make_mixer(self, task):
        return NormedMixer(task, self.width)


class OwnCritic(MAPPO):
    def make_critic(self, task):
        size = self.make_critic_inputs(task).size
        return nn.Sequential(Plain(size, [8]), torch.nn.Linear(8, 1))
