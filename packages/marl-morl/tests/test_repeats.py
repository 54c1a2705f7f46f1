"""Running once on repeated rows changes the work, and not the result."""

import copy

import pytest
import torch
from torch.testing import assert_close

from marl_morl import MODCG, MOVDN, Envelope, Scalarised
from marl_morl.parts import Conditioner
from marl_morl.values.repeats import distinct_pairs


def test_pairs_are_grouped_when_both_halves_are_equal():
    features = torch.tensor([[[1.0, 2]], [[1, 3]], [[1, 2]]])
    a, b = [0.5, 0.5], [1.0, 0]

    first, group = distinct_pairs(features, torch.tensor([[a, b]]))
    assert first[group].tolist() == [0, 1, 2, 3, 0, 1]

    first, group = distinct_pairs(features, torch.tensor([[a, a], [a, b], [b, a]]))
    assert first[group].tolist() == [0, 0, 2, 3, 4, 0]


def update(policy, batch):
    """Return an update's priorities, its gradients, and the rows of each pass through the later layers."""
    policy, rows = copy.deepcopy(policy), []
    policy.value.conditioner.layers.register_forward_hook(
        lambda module, inputs, output: rows.append(output.shape[:-2].numel())
    )
    result = policy.algorithm.make_learner(policy).update(batch, priorities=True)
    return result.priorities, [weights.grad for weights in policy.parameters()], rows


@pytest.mark.parametrize("kind", [Scalarised, Envelope, MOVDN, MODCG])
@pytest.mark.parametrize("hidden", [(), (8,)])
@pytest.mark.parametrize("sharing", ["all", "none"])
def test_an_update_is_the_same_on_fewer_rows(make_task, make_batch, monkeypatch, kind, hidden, sharing):
    task = make_task()
    algorithm = kind(hidden=hidden, head_hidden=(8, 8), preferences=4, sharing=sharing)
    policy, batch = algorithm.make_policy(task), make_batch(task, 12)
    # Some builds of torch round a row's sums by its place in the batch. These sums need no rounding.
    batch["obs"] = (batch["obs"][:, :3].repeat(1, 4, 1, 1) * 64).round() / 64
    for weights in policy.encoder.parameters():
        weights.data = (weights.data * 64).round() / 64

    *expected, all_rows = update(policy, batch)
    monkeypatch.setattr(Conditioner, "search_from", 0)
    *actual, rows = update(policy, batch)

    assert_close(actual, expected)
    assert all_rows == [48] * 3
    # With an encoder, the pass that needs a gradient keeps every row.
    assert sum(count == 48 for count in rows) == len(hidden)
