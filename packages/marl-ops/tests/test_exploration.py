import math

import pytest
import torch
from torch.testing import assert_close

from marl_ops import bounded_softmax, epsilon_greedy, exponential_schedule, linear_schedule

MASK = torch.tensor([True, False, True, True])


def explore(epsilon, seed=0):
    """Actions [20000, 2] of two agents whose greedy action is 0."""
    greedy = torch.zeros(20_000, 2, dtype=torch.int64)
    generator = torch.Generator().manual_seed(seed)
    return epsilon_greedy(greedy, MASK.expand(20_000, 2, 4), epsilon, generator=generator)


@pytest.mark.parametrize(
    ("epsilon", "expected"),
    [(0.0, [1.0, 0, 0, 0]), (0.3, [0.8, 0, 0.1, 0.1]), (1.0, [1 / 3, 0, 1 / 3, 1 / 3])],
)
def test_epsilon_is_spread_evenly_over_the_legal_actions(epsilon, expected):
    actions = explore(epsilon).flatten()
    shares, expected = actions.bincount(minlength=4) / len(actions), torch.tensor(expected)
    assert_close(shares, expected, atol=0.01, rtol=0)
    assert torch.equal(shares == 0, expected == 0)


def test_every_agent_in_every_environment_flips_its_own_coin():
    # Each strays with chance 0.3 * 2/3 = 0.2. Two stray together with 0.04; one coin would give 0.133.
    strayed = explore(0.3) != 0
    assert (strayed[:, 0] & strayed[:, 1]).float().mean().item() == pytest.approx(0.04, abs=0.006)
    assert (strayed[1:] & strayed[:-1]).float().mean().item() == pytest.approx(0.04, abs=0.006)


def test_draws_come_from_the_given_generator_alone():
    before = torch.get_rng_state()
    assert torch.equal(explore(0.5, seed=0), explore(0.5, seed=0))
    assert not torch.equal(explore(0.5, seed=0), explore(0.5, seed=1))
    assert torch.equal(torch.get_rng_state(), before)


def test_bounded_softmax_mixes_in_a_uniform_choice_among_legal_actions():
    # The softmax is (1, 0, 2, 5) / 8. Then 0.4 of it, plus 0.6 / 3 for each legal action.
    logits = torch.tensor([0.0, 50.0, math.log(2), math.log(5)])
    assert_close(bounded_softmax(logits, MASK, 0.6), torch.tensor([0.25, 0, 0.3, 0.45]))


@pytest.mark.parametrize("epsilon", [-0.1, 1.1, math.nan])
def test_epsilon_must_be_a_probability(epsilon):
    with pytest.raises(ValueError, match=f"epsilon={epsilon}"):
        epsilon_greedy(torch.tensor(0), MASK, epsilon)
    with pytest.raises(ValueError, match=f"epsilon={epsilon}"):
        bounded_softmax(torch.zeros(4), MASK, epsilon)


def test_one_mask_for_several_actions_is_refused():
    with pytest.raises(ValueError, match="one per row"):
        epsilon_greedy(torch.zeros(3, dtype=torch.int64), MASK, 0.1)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (linear_schedule, [16, 12.25, 8.5, 1, 1]),  # Each quarter takes away 15 / 4.
        (exponential_schedule, [16, 8, 4, 1, 1]),  # Each quarter halves.
    ],
)
def test_schedules_reach_their_end_and_stay_there(schedule, expected):
    values = [schedule(step, start=16, end=1, duration=100) for step in (0, 25, 50, 100, 1000)]
    assert values == pytest.approx(expected)
    assert schedule(0, start=16, end=1, duration=0) == 1


def test_schedules_refuse_what_they_cannot_follow():
    with pytest.raises(ValueError, match="step=-1"):
        linear_schedule(-1, start=1, end=0, duration=10)
    with pytest.raises(ValueError, match="Use linear_schedule"):
        exponential_schedule(0, start=1, end=0, duration=10)
