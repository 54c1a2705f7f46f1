from functools import partial

import pytest
import torch
from torch.testing import assert_close

from marl_ops import gae, n_step_return, q_lambda_return, td_lambda_return


def column(*values):
    """One sequence, as [T, 1]."""
    return torch.tensor(values, dtype=torch.float32).unsqueeze(1)


def flags(*values):
    return column(*values).bool()


def via_q_lambda(reward, next_value, terminated, truncated, **options):
    """The best legal action is worth `next_value`, and an illegal one is worth more."""
    next_q = torch.stack([next_value - 1, next_value + 100, next_value], -1)
    mask = torch.tensor([True, False, True]).expand_as(next_q)
    return q_lambda_return(reward, next_q, mask, terminated, truncated, **options)


def via_gae(reward, next_value, terminated, truncated, **options):
    return gae(reward, reward / 2, next_value, terminated, truncated, **options)


REWARD, NEXT_VALUE = column(1, 0, 2), column(1, 3, 4)
NEVER, AT_END = flags(0, 0, 0), flags(0, 0, 1)
every_target = pytest.mark.parametrize(
    "target",
    [
        pytest.param(partial(td_lambda_return, gamma=0.9, lam=0.6), id="td-lambda"),
        pytest.param(partial(via_q_lambda, gamma=0.9, lam=0.6), id="q-lambda"),
        pytest.param(partial(n_step_return, gamma=0.9, n=3), id="n-step"),
        pytest.param(partial(via_gae, gamma=0.9, lam=0.6), id="gae"),
    ],
)


@pytest.mark.parametrize("target", [td_lambda_return, via_q_lambda])
@pytest.mark.parametrize(
    ("lam", "terminated", "truncated", "expected"),
    [
        # G2 = 2.  G1 = 0.9 (0.4 * 3 + 0.6 * 2) = 2.16.  G0 = 1 + 0.9 (0.4 * 1 + 0.6 * 2.16) = 2.5264.
        (0.6, AT_END, NEVER, [2.5264, 2.16, 2]),
        (0.6, AT_END, AT_END, [2.5264, 2.16, 2]),
        # G2 = 2 + 0.9 * 4 = 5.6.  G1 = 0.9 (1.2 + 0.6 * 5.6) = 4.104.  G0 = 1 + 0.9 (0.4 + 0.6 * 4.104).
        (0.6, NEVER, AT_END, [3.57616, 4.104, 5.6]),
        (0.6, NEVER, NEVER, [3.57616, 4.104, 5.6]),
        # One step: 1 + 0.9 * 1, 0 + 0.9 * 3, 2.
        (0.0, AT_END, NEVER, [1.9, 2.7, 2]),
        # Monte Carlo: 1 + 0.81 * 2, 0.9 * 2, 2.
        (1.0, AT_END, NEVER, [2.62, 1.8, 2]),
    ],
)
def test_lambda_return_by_hand(target, lam, terminated, truncated, expected):
    assert_close(target(REWARD, NEXT_VALUE, terminated, truncated, gamma=0.9, lam=lam), column(*expected))


@pytest.mark.parametrize(
    ("n", "terminated", "expected"),
    [
        # 1 + 1/2, 0 + 3/2, 2 + 4/2.
        (1, NEVER, [1.5, 1.5, 4]),
        # 1 + 0/2 + 3/4, 0 + 2/2 + 4/4, and one step only at the end.
        (2, NEVER, [1.75, 2, 4]),
        (2, AT_END, [1.75, 1, 2]),
        # 1 + 0/2 + 2/4 + 4/8: a longer horizon than the sequence stops at its end.
        (9, NEVER, [2, 2, 4]),
    ],
)
def test_n_step_return_by_hand(n, terminated, expected):
    assert_close(n_step_return(REWARD, NEXT_VALUE, terminated, NEVER, gamma=0.5, n=n), column(*expected))


@pytest.mark.parametrize(
    ("terminated", "expected"),
    [
        # Deltas: 1 + 1/2 - 2 = -0.5, 0 + 3/2 - 1 = 0.5, 2 + 4/2 - 3 = 1. The decay is 0.5 * 0.8.
        (NEVER, [-0.5 + 0.4 * 0.9, 0.5 + 0.4 * 1, 1]),
        # The last delta is now 2 - 3 = -1.
        (AT_END, [-0.5 + 0.4 * 0.1, 0.5 - 0.4 * 1, -1]),
    ],
)
def test_gae_by_hand(terminated, expected):
    advantages = gae(REWARD, column(2, 1, 3), NEXT_VALUE, terminated, NEVER, gamma=0.5, lam=0.8)
    assert_close(advantages, column(*expected))


@every_target
@pytest.mark.parametrize(("terminated", "truncated"), [(AT_END, NEVER), (NEVER, AT_END)])
def test_nothing_leaks_back_from_the_next_episode(target, terminated, truncated):
    episode = [REWARD, NEXT_VALUE, terminated, truncated]
    later = [column(50, 60), column(70, 80), flags(0, 0), flags(0, 0)]
    joined = [torch.cat(parts) for parts in zip(episode, later, strict=True)]
    assert_close(target(*joined), torch.cat([target(*episode), target(*later)]))


@every_target
@pytest.mark.parametrize(("terminated", "truncated"), [(AT_END, NEVER), (NEVER, AT_END), (NEVER, NEVER)])
def test_padding_gets_zero_and_changes_no_real_target(target, terminated, truncated):
    episode = [REWARD, NEXT_VALUE, terminated, truncated]
    padding = [column(torch.nan, 7), column(torch.inf, torch.nan), flags(0, 1), flags(0, 0)]
    padded = [torch.cat(parts) for parts in zip(episode, padding, strict=True)]
    assert_close(target(*padded, valid=flags(1, 1, 1, 0, 0)), torch.cat([target(*episode), column(0, 0)]))


@every_target
def test_the_value_after_a_termination_is_never_read(target):
    unread = column(1, 3, torch.nan)
    assert_close(target(REWARD, unread, AT_END, NEVER), target(REWARD, NEXT_VALUE, AT_END, NEVER))


@every_target
@pytest.mark.parametrize("shape", [(5, 3, 2), (3, 3, 3), (4, 2, 1)])
def test_sequences_and_objectives_are_kept_apart(target, shape):
    generator = torch.Generator().manual_seed(0)
    reward, next_value = torch.randn(2, *shape, generator=generator)
    terminated, truncated = torch.rand(2, *shape[:2], generator=generator) < 0.25
    together = target(reward, next_value, terminated, truncated)
    for b in range(shape[1]):
        for k in range(shape[2]):
            alone = target(reward[:, [b], k], next_value[:, [b], k], terminated[:, [b]], truncated[:, [b]])
            assert_close(together[:, [b], k], alone)


@every_target
def test_targets_carry_no_gradient_and_leave_their_inputs_alone(target):
    originals = [REWARD, NEXT_VALUE, AT_END, NEVER]
    inputs = [values.clone().requires_grad_(values.is_floating_point()) for values in originals]
    assert not target(*inputs).requires_grad
    assert_close(inputs, originals)


def test_q_lambda_allows_an_empty_mask_only_where_no_value_is_read():
    next_q, mask = NEXT_VALUE.unsqueeze(-1), flags(1, 1, 0).unsqueeze(-1)
    target = partial(q_lambda_return, REWARD, next_q, mask, gamma=0.9, lam=0.0)
    assert_close(target(AT_END, NEVER), column(1.9, 2.7, 2))
    assert_close(target(NEVER, NEVER, valid=flags(1, 1, 0)), column(1.9, 2.7, 0))
    with pytest.raises(ValueError, match="no legal action"):
        target(NEVER, AT_END)


@every_target
def test_shapes_that_would_broadcast_and_numeric_flags_are_refused(target):
    with pytest.raises(ValueError, match=r"next_(value|q) \[3"):
        target(REWARD, NEXT_VALUE.squeeze(1), AT_END, NEVER)
    with pytest.raises(ValueError, match=r"terminated is torch\.float32"):
        target(REWARD, NEXT_VALUE, AT_END.float(), NEVER)
    with pytest.raises(ValueError, match="valid is"):
        target(REWARD, NEXT_VALUE, AT_END, NEVER, valid=flags(1))


def test_n_step_needs_at_least_one_step():
    with pytest.raises(ValueError, match="n=0"):
        n_step_return(REWARD, NEXT_VALUE, AT_END, NEVER, gamma=0.9, n=0)
