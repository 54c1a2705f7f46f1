import pytest
import torch
from torch.testing import assert_close

from marl_nets import UnitHead, make_noisy, sample_noise
from marl_ops import masked_softmax


def test_plain_scores_come_first_and_the_pointer_reads_the_agent_and_one_target_with_its_noise():
    head, features = make_noisy(UnitHead(6, hidden=[7, 8])), torch.randn(2, 3, 1 + 4, 6)
    sample_noise(head)
    own = features[:, :, 0]
    attacks = [head.pointer(torch.cat([own, features[:, :, 1 + k]], -1)) for k in range(4)]
    assert_close(head(features), torch.cat([head.plain(own), *attacks], -1))


def test_without_hidden_layers_the_pointer_is_a_product():
    head = UnitHead(2, n_plain=1, hidden=())
    with torch.no_grad():
        head.pointer[0].weight.copy_(torch.tensor([[1.0, 0], [0, 2], [1, 1]]))
        head.pointer[0].bias.zero_()
    # z = (1, 2) gives the query (1, 4) and the base 3. Targets (5, 0) and (1, -1) score 5 + 3 and -3 + 3.
    assert head(torch.tensor([[1.0, 2], [5, 0], [1, -1]]))[1:].tolist() == [8, 0]


@pytest.mark.parametrize("hierarchical", [False, True])
def test_without_targets_only_the_plain_actions_are_scored(hierarchical):
    head = UnitHead(6, 3, targets=False, hierarchical=hierarchical)
    assert head(torch.randn(2, 5, 6), torch.ones(2, 3, dtype=torch.bool)).shape == (2, 3)


def test_the_hierarchical_actor_with_equal_logits_shares_evenly_by_kind_and_then_within_it():
    head = UnitHead(6, hierarchical=True)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    expected = torch.tensor(
        [
            [1 / 12] * 4 + [1 / 3, 1 / 6, 0, 1 / 6],
            [1 / 8] * 4 + [1 / 2, 0, 0, 0],
            [1 / 4, 0, 1 / 4, 0, 0, 0, 1 / 2, 0],
            [0] * 4 + [1, 0, 0, 0],
        ]
    )
    assert_close(head(torch.randn(4, 1 + 3, 6), expected > 0).exp(), expected)


def test_hierarchical_probabilities_survive_a_masked_softmax_and_attacks_compete_only_with_each_other():
    head, features, mask = UnitHead(6, hierarchical=True), torch.randn(40, 1 + 3, 6), torch.rand(40, 8) < 0.4
    mask[:, 4] |= ~mask.any(-1)
    log_probs = head(features, mask)
    assert_close(masked_softmax(log_probs, mask), log_probs.exp())
    features[:, 1] += 1
    changed = head(features, mask)
    assert torch.equal(changed[:, :5], log_probs[:, :5]) and not torch.allclose(changed, log_probs)
    (changed.exp() * changed).sum().backward()  # An entropy, which -inf would turn into NaN.
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_a_missing_mask_or_features_of_another_size_are_refused():
    head = UnitHead(6, hierarchical=True)
    with pytest.raises(ValueError, match=r"action mask \[2, 7\], but got none"):
        head(torch.zeros(2, 3, 6))
    with pytest.raises(ValueError, match=r"1 \+ targets, 6"):
        head(torch.zeros(2, 3, 5))


@pytest.mark.parametrize(
    "options", [{}, {"hidden": ()}, {"hierarchical": True}, {"targets": False}, {"n_plain": 0}], ids=str
)
def test_scoring_only_the_legal_actions_changes_no_probability_or_gradient(options):
    full, lazy = (UnitHead(4, legal_only=flag, **options).double() for flag in (False, True))
    lazy.load_state_dict(full.state_dict())
    features = torch.randn(5, 3, 1 + 4, 4).double().requires_grad_()
    mask = torch.rand(5, 3, full.n_plain + 4 * options.get("targets", True)) < 0.5
    mask[0] = False
    mask[..., 3] = True

    def results(head):
        chances = head(features, mask).where(mask, -1e9).softmax(-1)
        return chances, torch.autograd.grad(chances.square().sum(), [features, *head.parameters()])

    assert_close(results(lazy), results(full))
    assert options.get("hierarchical") or not lazy(features, mask)[0].any()
