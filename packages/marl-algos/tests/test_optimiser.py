import pytest
import torch
from torch import nn

from marl_algos.core.optimiser import Descent, Optimiser, step_together
from marl_algos.parts import Schedule


def optimiser_of(module, kind="adam", **options):
    return Optimiser(module, Descent(kind=kind, lr=Schedule(0.1), **options))


def network():
    return nn.ParameterList([torch.ones(2), torch.ones(1), torch.ones(1)])


def sent_by(loss_of):
    """Return what another process with this loss would add."""
    sent, own = [], network()
    optimiser = optimiser_of(own)
    optimiser.add_up = lambda values: sent.append(values.clone())
    optimiser.step(loss_of(own))
    return sent[0]


def test_gradients_are_averaged_before_they_are_clipped():
    other, own = sent_by(lambda p: 6 * p[0][0] + 8 * p[1][0]), network()
    optimiser = optimiser_of(own, max_grad_norm=1)
    optimiser.add_up = lambda values: values.add_(other)
    # The mean of (0, 0, 0) and (6, 0, 8) is (3, 0, 4), whose norm is 5.
    assert optimiser.step(0 * own[0].sum()) == 5
    torch.testing.assert_close(torch.cat([own[0].grad, own[1].grad]), torch.tensor([0.6, 0, 0.8]))
    assert own[2].grad is None


def test_a_process_without_data_follows_the_others_until_none_has_any():
    others, own = [sent_by(lambda p: 6 * p[0][0]), 0], network()
    optimiser = optimiser_of(own)
    optimiser.add_up = lambda values: values.add_(others.pop(0))
    steps = optimiser.steps_of_others()
    next(steps)
    assert own[0].grad.tolist() == [6, 0]
    assert list(steps) == []
    torch.testing.assert_close(own[0].detach(), torch.tensor([0.9, 1]))  # Adam's first step is its rate.


@pytest.mark.parametrize(
    ("kind", "decay", "expected"),
    [
        ("adam", None, 0.9),  # The first step of Adam is its rate.
        ("adamw", None, 0.899),  # Its own decay of 0.01 first takes 0.1 * 0.01 away.
        ("adamw", 0.5, 0.85),
        ("radam", None, 0.7),  # Its first steps are plain ones: 0.1 * 3.
        ("rmsprop", None, 0.0),  # The mean square starts at a hundredth, so the step is ten rates.
    ],
)
def test_each_optimiser_takes_its_own_first_step(kind, decay, expected):
    own = network()
    optimiser_of(own, kind, weight_decay=decay).step(3 * own[1].sum())
    assert own[1].item() == pytest.approx(expected, abs=1e-4)
    assert own[2].item() == 1


def test_optimisers_that_step_together_each_follow_their_own_loss_or_none_moves():
    own = network()
    whole, part = optimiser_of(own), optimiser_of(nn.ParameterList([own[1]]))
    with pytest.raises(FloatingPointError):
        step_together({whole: own[2].sum(), part: torch.inf * own[1].sum()})
    assert [own[1].item(), own[2].item()] == [1, 1]
    assert step_together({whole: 2 * own[2].sum(), part: -3 * own[1].sum()}) == [2, 3]
    # Each moves once, by Adam's rate, although `whole` holds both.
    assert [own[1].item(), own[2].item()] == pytest.approx([1.1, 0.9])


def test_the_moments_follow_their_parameters_names_and_not_their_order():
    def layers(*names):
        return nn.ParameterDict([(name, nn.Parameter(torch.ones(1))) for name in names])

    modules = layers("a", "b"), layers("b", "a")
    first, second = map(optimiser_of, modules)
    first.step(modules[0]["a"].sum() - 5 * modules[0]["b"].sum())
    modules[1].load_state_dict(modules[0].state_dict())
    second.load_state_dict(first.state_dict())
    for optimiser, module in zip((first, second), modules, strict=True):
        optimiser.step(module["a"].sum() + module["b"].sum())
    assert list(first.state_dict()) == ["a", "b"]
    torch.testing.assert_close(*(dict(module.state_dict()) for module in modules), rtol=0, atol=0)


@pytest.mark.parametrize(("eps", "move"), [(1e-5, 1 / 101), (1e-8, 10 / 11)])
def test_rmsprops_epsilon_decides_how_far_a_tiny_gradient_moves(eps, move):
    # The first step is 0.1 g / (0.1 g + eps), at a rate of 0.1.
    own = network()
    optimiser_of(own, "rmsprop", rmsprop_eps=eps).step(1e-6 * own[1].sum())
    assert own[1].item() == pytest.approx(1 - move, abs=1e-5)


def test_soap_fits_correlated_inputs_much_sooner_than_adam():
    mixing = torch.logspace(0, -2, 6).diag() @ torch.linalg.qr(torch.randn(6, 6))[0]
    goal, inputs = torch.randn(4, 6), torch.randn(600, 16, 6) @ mixing
    outputs = inputs @ goal.T + 0.01 * torch.randn(600, 16, 4)

    def distance_after(kind):
        layer = nn.ParameterList([torch.zeros(4, 6)])
        optimiser = optimiser_of(layer, kind)
        for given, wanted in zip(inputs, outputs, strict=True):
            optimiser.step((given @ layer[0].T - wanted).square().mean())
        return (layer[0] - goal).norm() / goal.norm()

    assert distance_after("soap") < distance_after("adam") / 2


def test_soap_is_adam_on_a_vector_and_decays_weights_as_adamw_does():
    own, theirs = nn.ParameterList([torch.ones(3)]), nn.ParameterList([torch.ones(3)])
    soap = optimiser_of(own, "soap", weight_decay=0.5)
    adamw = torch.optim.AdamW(theirs, lr=0.1, betas=(0.9, 0.99), weight_decay=0.5)
    for gradient in torch.randn(12, 3):
        soap.step(own[0] @ gradient)
        theirs[0].grad = gradient
        adamw.step()
    torch.testing.assert_close(own[0], theirs[0])


def test_soap_takes_any_shape_and_continues_exactly_from_its_saved_state():
    shapes = [(), (3,), (1, 4), (4, 3), (2, 3, 4), (2, 1, 2, 2), (2, 300)]
    first, second = (nn.ParameterList([torch.ones(shape) for shape in shapes]) for _ in range(2))
    unbroken, resumed = optimiser_of(first, "soap"), optimiser_of(second, "soap")
    for step in range(22):
        weights = [torch.randn(shape) * (step > 0) for shape in shapes]
        if step == 13:
            second.load_state_dict(first.state_dict())
            resumed.load_state_dict(unbroken.state_dict())
        for optimiser, module in ((unbroken, first), (resumed, second)):
            optimiser.step(sum((own * weight).sum() for own, weight in zip(module, weights, strict=True)))
    assert all(torch.equal(a, b) and (a != 1).all() for a, b in zip(first, second, strict=True))
    assert "right" not in unbroken.state_dict()["6"]  # That side is too long.
