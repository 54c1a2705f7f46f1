import copy
import importlib.util
import itertools
from functools import partial

import pytest
import torch
from torch.nn.functional import softplus
from torch.testing import assert_close

from marl_nets import GraphMixer, HierarchicalMixer, UnitEncoder, UnitHead, make_noisy, sample_noise

MIXERS = {
    "graph": partial(GraphMixer, 4),
    "soft": partial(HierarchicalMixer, 4, 7, positive="softplus"),
    "hard": partial(HierarchicalMixer, 4, 7, grouping="hard"),
}
EACH = pytest.mark.parametrize("name", MIXERS)
KINDS = pytest.mark.parametrize("layer", ["pair", "attention", "relational"])


def make(name, layer="pair", **options):
    return MIXERS[name](layer=layer, width=6, hidden=[8], **options).double()


def draw(frames, agents=3):
    return torch.randn(frames, agents).double().requires_grad_(), torch.randn(frames, agents, 7).double()


@pytest.mark.parametrize(("mean", "expected"), [(False, 3.8), (True, 3.8 / 3)])
def test_the_team_value_by_hand(battle, rearranged, monkeypatch, mean, expected):
    mixer, units = make("graph", mean=mean), rearranged(battle(1, alive=1), [0, 1, 2, -1, 3, 4])
    units.alive[0, 2] = False
    w_and_v = torch.tensor([[-2, 0.5, 9, 9], [0.1, -0.3, 9, 9]]).view(2, 1, 4, 1)
    monkeypatch.setattr(mixer.terms.network, "forward", lambda *_: (w_and_v, None))
    # |-2| * 1 + 0.5 * 4 + 0.1 - 0.3. The team has three agents, one of them dead, and a padding slot.
    assert mixer(torch.tensor([[1.0, 4, 7, 7]]), units).item() == pytest.approx(expected)


@EACH
@KINDS
def test_the_value_rises_with_each_living_agents_so_their_own_best_actions_are_the_teams(battle, name, layer):
    mixer, units, (values, z) = make(name, layer), battle(20), draw(20)
    (slopes,) = torch.autograd.grad(mixer(values, units, z).sum(), values)
    assert torch.equal(slopes.sign(), units.alive[:, :3].double())

    q, joint = torch.randn(3, 2).double(), torch.tensor(list(itertools.product(range(2), repeat=3)))
    units = battle(1, alive=1).map(lambda field: field.repeat_interleave(8, 0))
    totals = mixer(q[torch.arange(3), joint], units, z[:1].expand(8, -1, -1))
    assert torch.equal(joint[totals.argmax()], q.argmax(1))


@pytest.mark.parametrize("layer", ["attention", "relational"])
def test_frames_without_enemies_have_the_same_value_alone_as_beside_others(battle, layer):
    mixer, units, (values, z) = make("soft", layer), battle(4, alive=1), draw(4)
    units.alive[:3, 3:] = False
    alone = mixer(values[:3], units.map(lambda field: field[:3]), z[:3])
    assert_close(alone, mixer(values, units, z)[:3])


@EACH
@KINDS
@pytest.mark.parametrize("mean", [False, True])
def test_order_padding_and_garbage_change_neither_value_nor_gradients(battle, rearranged, name, layer, mean):
    mixer, units, (values, z) = make(name, layer, mean=mean), battle(5), draw(5)
    units.alive[0] = False
    order = [2, -1, 0, 1, 4, -1, 3]
    other = rearranged(units, order)
    dead = ~other.alive[:, :4]
    garbage = (
        values[:, order[:4]].masked_fill(dead, torch.nan),
        z[:, order[:4]].masked_fill(dead[..., None], torch.nan),
    )
    found, expected = mixer(garbage[0], other, garbage[1]), mixer(values, units, z)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(total.sum(), list(mixer.parameters())) for total in (found, expected)))
    assert_close(mixer(values[3:], units.map(lambda field: field[3:]), z[3:]), expected[3:])


@KINDS
@pytest.mark.parametrize(("grouping", "mean"), [("soft", False), ("hard", True)])
def test_the_hierarchy_equals_separate_graph_mixers_under_the_super_mixer(battle, layer, grouping, mean):
    mixer, units, (values, z) = make("soft", layer, grouping=grouping, mean=mean), battle(5), draw(5)
    alone, scale = make("graph", layer, positive="softplus"), 1 / 3 if mean else 1
    membership, inputs = mixer.membership(z, units), scale * units.inputs()[:, :3]
    expected = mixer.team_bias(inputs.sum(1))[:, 0]
    for k, share in enumerate(membership.unbind(-1)):
        alone.terms.load_state_dict({key: both[[k, 3 + k]] for key, both in mixer.terms.state_dict().items()})
        group = scale * (share * alone.terms(values, units)[..., 0]).sum(1)
        expected = expected + softplus(mixer.group_weight((share[..., None] * inputs).sum(1)))[:, 0] * group
    assert_close(mixer(values, units, z), expected)


@pytest.mark.parametrize("name", ["soft", "hard"])
def test_memberships_of_the_living_sum_to_one_and_get_gradients(battle, name):
    mixer, units, (values, z) = make(name), battle(9), draw(9)
    membership = mixer.membership(z, units)
    assert_close(membership.sum(-1), units.alive[:, :3].double())
    assert (membership.unique().tolist() == [0, 1]) == (name == "hard")
    mixer(values, units, z).sum().backward()
    assert all(parameter.grad.any() for parameter in mixer.grouping.parameters())


@KINDS
def test_a_loss_on_mixed_embeddings_reaches_the_encoder_the_head_and_the_mixer(battle, layer):
    encoder, units = UnitEncoder(4, layer=layer, width=6, history=2).double(), battle(2, 6)
    head = UnitHead(encoder.output_size).double()
    mixer = HierarchicalMixer(encoder.node_size, encoder.output_size, layer=layer, width=6).double()
    features = encoder(units, torch.zeros(2, 6, 3, dtype=torch.bool))[0][1]
    units = units.map(lambda field: field[1])
    nodes = encoder.nodes(units, 3)
    nodes.retain_grad()
    mixer(head(features).sum(-1), units, features[..., 0, :], nodes).square().sum().backward()
    assert nodes.grad[:, 3:].any()
    parameters = [*encoder.named_parameters(), *head.named_parameters(), *mixer.named_parameters()]
    idle = [key for key, parameter in parameters if not parameter.grad.any()]
    # Only allies are read from the mixer's last layer, so its enemy update and ally-to-enemy message rest.
    assert all(
        key.startswith(("terms.network.layers.1.updates.1", "terms.network.layers.1.messages.2"))
        for key in idle
    )


@pytest.mark.parametrize("name", ["graph", "soft"])
@KINDS
def test_every_dense_layer_takes_its_noise(battle, name, layer):
    plain, units, (values, z) = make(name, layer), battle(4), draw(4)
    noisy = make_noisy(copy.deepcopy(plain))
    sample_noise(noisy)
    state = noisy.state_dict()
    for key, eps in noisy.named_buffers():
        state[key.removesuffix("_eps")] = state[key.removesuffix("_eps")] + 0.017 * eps
    plain.load_state_dict(state, strict=False)
    assert_close(noisy(values, units, z), plain(values, units, z), atol=1e-6, rtol=1e-5)


@pytest.mark.skipif(not importlib.util.find_spec("dgl"), reason="DGL is not installed")
@pytest.mark.parametrize("layer", ["attention", "relational"])
def test_the_mixer_is_the_same_on_dgl(battle, layer, monkeypatch):
    dense, sparse, units, (values, z) = (
        make("soft", layer),
        make("soft", layer, backend="dgl"),
        battle(4),
        draw(4),
    )
    sparse.load_state_dict(dense.state_dict())
    expected = dense(values, units, z)
    monkeypatch.delattr("marl_nets.relational.base.DenseEdges")
    assert_close(sparse(values, units, z), expected, atol=1e-9, rtol=0)


def test_bad_options_and_inputs_are_refused(battle):
    for options in ({"positive": "typo"}, {"grouping": "typo"}, {"groups": 0}, {"layers": 2}):
        with pytest.raises(ValueError, match=next(iter(options))):
            make("soft", **options)
    values, z = draw(2)
    with pytest.raises(ValueError, match=r"\[frames, agents\]"):
        make("graph")(values, battle(4))
    with pytest.raises(ValueError, match=r"must be \[2, 3, 7\]"):
        make("soft")(values, battle(2), z[..., :5])
