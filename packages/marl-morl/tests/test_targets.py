"""Targets and losses on networks that have been replaced by tables."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from marl_morl import GPILS, MODCG, MOVDN, Envelope, Scalarised

PREFERENCES = torch.tensor([[0.8, 0.2], [0.2, 0.8]])
# At the next state, by preference, agent and action.
ONLINE = torch.tensor([[[[1.0, 0], [0, 1]]], [[[0, 2], [3, 1]]]])
TARGET = torch.tensor([[[[2.0, 0], [0, 4]]], [[[0, 1], [1, 1]]]])


class Table(torch.nn.Module):
    """Gives `after` [preference, A, U, K] where the observation is 1, and ones where it is 0."""

    def __init__(self, after):
        super().__init__()
        self.after = after.flatten(-2)

    def forward(self, features, preferences):
        which = (preferences[..., 0] < 0.5).long()
        return torch.where(features[:, None, :, :1] == 1, self.after[which], 1.0)


def tabulate(network, table):
    """The head passes the table on, and keeps its weights for the gradient to reach."""
    network.value.conditioner = Table(table)
    layer = network.value.head.layer
    layer.forward = lambda inputs: inputs + 0 * layer[0].weight.sum()


@pytest.fixture
def learn(make_task, make_batch):
    """Return the update on one step with reward (1, 0) and gamma 0.9."""

    def run(kind=Envelope, *, online=ONLINE, target_table=TARGET, count=2, change=None, **settings):
        task = make_task(online.shape[1], 2, obs_size=1)
        algorithm = kind(hidden=(), dueling=False, gamma=0.9, preferences=count, **settings)
        learner = algorithm.make_learner(policy := algorithm.make_policy(task))
        tabulate(policy, online)
        tabulate(learner.target, target_table)
        policy.draw_preferences = lambda count, rng: PREFERENCES[:count]
        batch = make_batch(task, 1)
        batch["obs"][0], batch["obs"][1], batch["reward"][:] = 0, 1, torch.tensor([1.0, 0])
        if change is not None:
            change(batch)
        return learner, batch, learner.update(batch, priorities=True)

    return run


def forbid_action_1(batch):
    batch["action_mask"][1, ..., 1] = False


def end(flag):
    return lambda batch: batch[flag].fill_(True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # w1 likes (3, 1) best, action 1 under w2, which the target network values at (1, 1).
        # w2 likes (0, 2), action 0 under w2, valued at (0, 1).
        ({}, [[1.9, 0.9], [1, 0.9]]),
        ({"change": end("truncated")}, [[1.9, 0.9], [1, 0.9]]),
        ({"change": end("terminated")}, [[1, 0], [1, 0]]),
        # Under its own values w1 likes (1, 0), action 0, valued at (2, 0).
        ({"target": "per_preference"}, [[2.8, 0], [1, 0.9]]),
        ({"change": forbid_action_1}, [[2.8, 0], [1, 0.9]]),
        # The target network's best are (2, 0) and (0, 4), both under w1.
        ({"double_q": False}, [[2.8, 0], [1, 3.6]]),
        ({"count": 1}, [[2.8, 0]]),
        # At its default temperature the energy target is the envelope.
        ({"target": "energy"}, [[1.9, 0.9], [1, 0.9]]),
        ({"target": "energy", "change": forbid_action_1}, [[2.8, 0], [1, 0.9]]),
        ({"target": "energy", "double_q": False, "temperature": 1e-12}, [[2.8, 0], [1, 3.6]]),
        ({"target": "energy", "change": end("terminated")}, [[1, 0], [1, 0]]),
        # A hot one is the mean of the target network's four vectors, (0.75, 1.5).
        ({"target": "energy", "temperature": 1e6}, [[1.675, 1.35]] * 2),
        ({"count": 1, "target": "per_preference"}, [[2.8, 0]]),
    ],
)
def test_vector_targets(learn, settings, expected):
    assert_close(learn(**settings)[2].details["target"][0], torch.tensor(expected).float())


@pytest.mark.parametrize(("beta", "loss"), [(0, 0.2075), (1, 0.2482), (0.25, 0.75 * 0.2075 + 0.25 * 0.2482)])
def test_the_loss_mixes_the_errors_in_objectives_and_in_utility(learn, beta, loss):
    # The errors are (0.9, -0.1) and (0, -0.1), so the errors in utility are 0.7 and -0.08.
    update = learn(beta=beta)[2]
    assert update.metrics["loss"] == pytest.approx(loss)
    assert update.priorities.tolist() == pytest.approx([0.39])


def test_the_energy_target_weighs_vectors_by_a_softmax_of_their_utilities(make_task):
    algorithm = Envelope(hidden=(), dueling=False, target="energy", temperature=0.5)
    tabulate(policy := algorithm.make_policy(make_task(1, 2, obs_size=1)), ONLINE)
    rows = {"preferences": torch.tensor([[[0.75, 0.25]]]), "alive": torch.ones(1, 1, dtype=torch.bool)}
    rows["action_mask"], features = torch.ones(1, 1, 2, dtype=torch.bool), torch.ones(1, 1, 1)
    # (1, 0) and (0, 1) have the utilities 0.75 and 0.25, so their odds are e to 1.
    softened = policy.value(features, *policy.value.bootstrap(features, rows))
    assert softened.flatten().tolist() == pytest.approx([0.731059, 0.268941], abs=1e-6)


def test_the_energy_variant_of_the_original_needs_no_target_network(learn):
    update = learn(target="energy", q_target="none", target_table=ONLINE, beta=1 / 3, homotopy="constant")[2]
    # The errors are (2.7, -0.1) and (0, 0.8), so the errors in utility are 2.14 and 0.64.
    summed = 2.14**2 + 0.64**2 + 2.7**2 + 0.1**2 + 0.8**2
    assert update.metrics["loss"] == pytest.approx(summed / (2 * 3))


def test_importance_scales_the_loss_but_not_the_priority(learn):
    update = learn(beta=0, change=lambda batch: batch.update(importance=torch.tensor([0.5])))[2]
    assert (update.metrics["loss"], update.priorities.item()) == pytest.approx((0.2075 / 2, 0.39))


def test_a_priority_at_insertion_uses_the_online_network_at_one_preference(learn):
    learner, batch, _ = learn()
    # w1 . r + 0.9 * max(0.8, 0.2) - w1 . (1, 1)
    assert learner.priorities(batch).tolist() == pytest.approx([0.8 + 0.72 - 1])


def test_the_scalarised_target_and_huber_loss(learn):
    online, target = ((table * PREFERENCES[:, None, None]).sum(-1, True) for table in (ONLINE, TARGET))
    update = learn(Scalarised, online=online, target_table=target)[2]
    assert update.details["target"].flatten().tolist() == pytest.approx([0.8 + 0.9 * 1.6, 0.2 + 0.9 * 0.8])
    assert update.metrics["loss"] == pytest.approx(((1.24 - 0.5) + 0.08**2 / 2) / 2)


def test_a_team_takes_all_its_values_under_one_preference(learn):
    # Apart, the agents would take 4 under w1 and 3 under w2. Together 4 + 0 loses to 2 + 3.
    table = torch.zeros(2, 2, 2, 2)
    table[0, 0, 0, 0], table[1, 0, 1, 0], table[1, 1, 0, 0] = 4, 2, 3
    update = learn(MOVDN, online=table, target_table=table)[2]
    assert update.details["target"][0, 0].tolist() == pytest.approx([1 + 0.9 * 5, 0])


def test_an_absent_agent_adds_nothing(learn):
    table = torch.ones(2, 2, 2, 2)
    update = learn(MOVDN, online=table, target_table=table, change=lambda b: b["alive"][..., 1].fill_(False))[
        2
    ]
    assert update.details["prediction"][0, 0].tolist() == [1, 1]
    assert update.details["target"][0, 0].tolist() == pytest.approx([1.9, 0.9])


def test_an_empty_mask_is_an_error_unless_the_episode_has_ended(learn):
    def empty(batch, terminated):
        batch["action_mask"][1], batch["terminated"][:] = False, terminated

    assert learn(change=lambda batch: empty(batch, True))[2].details["target"].tolist() == [[[1, 0], [1, 0]]]
    with pytest.raises(ValueError, match="no legal action"):
        learn(change=lambda batch: empty(batch, False))


@pytest.mark.parametrize("algorithm", [MOVDN(), MODCG(graph="line"), MODCG(graph="star", rank=1)])
def test_the_search_equals_trying_every_joint_action_under_every_preference(algorithm, make_task):
    value = algorithm.make_policy(make_task(3, 2, 4)).value
    features, searched = torch.randn(7, 3, 128), torch.rand(7, 5, 4).softmax(-1)
    rows = {"alive": torch.rand(7, 3) < 0.8, "preferences": (3 * torch.randn(1, 6, 4)).softmax(-1)}
    rows["action_mask"] = torch.rand(7, 3, 2) < torch.tensor([0.7, 1])

    def utilities(actions, at):
        """Return [N, W, J]."""
        legal = rows["action_mask"].gather(-1, actions.unsqueeze(-1)).all(1, keepdim=True)
        values = value(features, actions, {**rows, "preferences": at})
        return torch.where(legal, rows["preferences"] @ values.mT, -torch.inf)

    joint = [torch.tensor(actions).expand(7, 3) for actions in itertools.product(range(2), repeat=3)]
    actions, sources = value.envelope(features, rows, searched)
    found = (value(features, actions, {**rows, "preferences": sources}) * rows["preferences"]).sum(-1)
    assert_close(found, torch.stack([utilities(a, searched) for a in joint]).amax((0, 3)))
    own = (value(features, value.greedy(features, rows), rows) * rows["preferences"]).sum(-1)
    assert_close(
        own, torch.stack([utilities(a, rows["preferences"]) for a in joint]).amax(0).diagonal(0, 1, 2)
    )


@pytest.mark.parametrize("kind", [MOVDN, MODCG])
def test_a_teams_energy_target_equals_a_softmax_over_listed_joint_actions(kind, make_task):
    algorithm = kind(target="energy", temperature=0.1, **({"graph": "line"} if kind is MODCG else {}))
    chooser, valuer = (algorithm.make_policy(make_task(3, 2, 4), seed=seed).value for seed in (0, 1))
    features, preferences = torch.randn(7, 3, 128), (3 * torch.randn(7, 5, 4)).softmax(-1)
    rows = {"alive": torch.rand(7, 3) < 0.8, "preferences": preferences}
    rows["action_mask"] = torch.rand(7, 3, 2) < torch.tensor([0.7, 1])

    joint = [torch.tensor(actions).expand(7, 3) for actions in itertools.product(range(2), repeat=3)]
    legal = torch.stack([rows["action_mask"].gather(-1, a.unsqueeze(-1)).all(1) for a in joint], -1)
    ranked, valued = (torch.stack([net(features, a, rows) for a in joint], 2) for net in (chooser, valuer))
    utilities = torch.einsum("nwk,njak->nwja", preferences, ranked).where(legal.unsqueeze(1), -torch.inf)
    if kind is MODCG:  # Each preference enters with its best joint action alone.
        utilities = utilities.where(torch.eye(8, dtype=torch.bool)[utilities.argmax(-1)], -torch.inf)
    expected = (utilities.flatten(2) / 0.1).softmax(-1) @ valued.flatten(1, 2)
    assert_close(valuer(features, *chooser.bootstrap(features, rows)), expected)


def test_gpi_takes_an_action_that_is_best_under_another_preference(make_task, make_frame):
    task, actions = make_task(1, 2, obs_size=1), {}
    frame = {**make_frame(task, 1), "obs": torch.ones(1, 1, 1), "preference": [0.8, 0.2]}
    for kind in (Envelope, GPILS):
        policy = kind(hidden=(), dueling=False).make_policy(task)
        tabulate(policy, ONLINE)
        actions[kind] = policy.act(frame).actions.item(), policy.predict(frame).tolist()
    assert actions == {Envelope: (0, [[1, 0]]), GPILS: (1, [[3, 1]])}


@pytest.mark.parametrize(
    ("settings", "betas"),
    [
        ({}, [0.01, 0.011003, 0.041464, 0.186493, 1, 1]),
        ({"homotopy": "linear"}, [0.01, 0.010495, 0.505, 0.7525, 1, 1]),
        ({"homotopy": "constant"}, [0.01] * 6),
        ({"beta": 0.9995}, [0.9995, 0.9995, 0.99975, 0.999875, 1, 1]),
    ],
)
def test_the_homotopy_rises_to_one_and_stays_there(settings, betas):
    algorithm = Envelope(homotopy_steps=2000, **settings)
    steps = (0, 1, 1000, 1500, 2000, 9000)
    assert [algorithm.beta_at(step) for step in steps] == pytest.approx(betas, abs=1e-6)
