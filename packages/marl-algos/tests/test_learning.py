"""Training on a fixed batch, compared with the closed form of its fixed point."""

import pytest
import torch
from torch.testing import assert_close

from marl_algos import DCG, IQL, VDN

GAME_B = [[0.0, 1], [1, 8]]
PENALTY = [[8.0, -12, -12], [-12, 0, 0], [-12, 0, 0]]


def train(algorithm, task, batch, n_updates):
    policy = algorithm.make_policy(task, seed=0)
    learner = algorithm.make_learner(policy)
    for _ in range(n_updates):
        update = learner.update(batch)
    return policy, update.details["prediction"]


@pytest.fixture
def fit(make_task, make_batch):
    """Train on every joint action of a one-step game. Return the values [U, U, ...] and the greedy pair."""

    def fit(method, payoff):
        size = len(payoff)
        task = make_task(2, size)
        batch = make_batch(task, [1] * size**2)
        batch["obs"][:] = 0
        batch["action"][0] = torch.cartesian_prod(torch.arange(size), torch.arange(size))
        batch["reward"][0] = torch.tensor(payoff).view(-1, 1)
        batch["terminated"][:] = True
        policy, values = train(method(hidden=(16,), lr=0.05), task, batch, 200)
        greedy = policy.act({name: array[0] for name, array in batch.items()}).actions[0]
        return values.unflatten(0, (size, size)).squeeze(-1), greedy.tolist()

    return fit


@pytest.mark.parametrize(
    ("terminated", "truncated", "value"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(
    make_task, make_batch, terminated, truncated, value
):
    # One state pays 1 at every step: V = 1 + 0.9 V = 10 if the task goes on, and 1 if it ends.
    task = make_task(2, 1)
    batch = make_batch(task, [1])
    batch["obs"][:], batch["reward"][:] = 0, 1
    batch["terminated"][:], batch["truncated"][:] = terminated, truncated
    algorithm = VDN(gamma=0.9, hidden=(8,), last_action=False, lr=0.03, target_every=1)
    _, prediction = train(algorithm, task, batch, 200)
    assert prediction.item() == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize(
    ("payoff", "additive", "divisor"),
    [
        # Row mean + column mean - overall mean. The means are (0.5, 4.5) and 2.5.
        (GAME_B, [[-1.5, 2.5], [2.5, 6.5]], 1),
        # In ninths the means are (-48, -36, -36) and -40.
        (PENALTY, [[-56, -44, -44], [-44, -32, -32], [-44, -32, -32]], 9),
    ],
)
def test_vdn_learns_the_least_squares_additive_fit(fit, payoff, additive, divisor):
    values, greedy = fit(VDN, payoff)
    assert_close(values, torch.tensor(additive) / divisor, atol=0.02, rtol=0)
    assert 0 not in greedy


def test_iql_learns_each_agents_mean_payoff(fit):
    values, _ = fit(IQL, [[0.0, 2], [4, 10]])
    assert values[:, 0, 0].tolist() == pytest.approx([1, 7], abs=0.02)
    assert values[0, :, 1].tolist() == pytest.approx([2, 6], abs=0.02)


def test_dcg_learns_the_penalty_game_exactly_and_takes_the_risk(fit):
    values, greedy = fit(DCG, PENALTY)
    assert_close(values, torch.tensor(PENALTY), atol=0.02, rtol=0)
    assert greedy == [0, 0]
