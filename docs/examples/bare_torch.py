"""Our masked softmax and mixer in a training loop that uses nothing else of ours.

Two agents play the two-step game. Agent 0 first picks a safe game worth 7, or a risky one that pays 8
only if both then take action 1. Action 2 would pay 100, but it is never legal.
"""

import torch

from marl_nets import QMixer
from marl_ops import masked_softmax

START, SAFE, RISKY, END = range(4)
PAYOFF = torch.full((3, 3, 3), 100.0)  # [stage, agent 0's action, agent 1's action]
PAYOFF[:, :2, :2] = torch.tensor([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]])

torch.manual_seed(0)
table = torch.nn.Parameter(torch.zeros(4, 2, 3))  # Each agent's values: [stage, agent, action].
mixer = QMixer(n_agents=2, state_size=4)
optimiser = torch.optim.Adam([table, *mixer.parameters()], lr=0.01)


def step(stage, actions):
    """Return the reward [N] and the next stage [N] after `actions` [N, 2]."""
    chosen_game = torch.where(actions[:, 0] == 0, SAFE, RISKY)
    return PAYOFF[stage, actions[:, 0], actions[:, 1]], torch.where(stage == START, chosen_game, END)


def chances(stage, temperature):
    """Return each agent's probabilities [N, 2, 3], which are exactly 0 at the illegal action."""
    legal = torch.tensor([True, True, False]).expand(len(stage), 2, 3)
    return masked_softmax(table[stage].detach() / temperature, legal)


def greedy(stage):
    return chances(stage, temperature=1.0).argmax(-1)


def team_value(stage, actions):
    values = table[stage].gather(-1, actions.unsqueeze(-1)).squeeze(-1)
    return mixer(values, alive=torch.ones_like(values, dtype=torch.bool), state=torch.eye(4)[stage])


def greedy_return():
    stage, total = torch.tensor([START]), 0.0
    while stage != END:
        reward, stage = step(stage, greedy(stage))
        total += reward.item()
    return total


untrained = greedy_return()
for _ in range(300):
    stage = torch.randint(END, (64,))
    actions = torch.distributions.Categorical(chances(stage, temperature=2.0)).sample()
    reward, next_stage = step(stage, actions)
    assert reward.max() <= 8, "An illegal action was played."
    with torch.no_grad():
        target = reward + torch.where(next_stage == END, 0.0, team_value(next_stage, greedy(next_stage)))
    loss = (team_value(stage, actions) - target).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

trained = greedy_return()
print(f"Greedy return: {untrained:g} before training, {trained:g} after")
assert untrained < trained == 8
