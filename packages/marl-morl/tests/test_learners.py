import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from marl_algos import load_policy, save_policy
from marl_morl import GPILS, MODCG, OLS, Envelope, RoundLearner, Scalarised, preference_grid

FRONT = np.array([[8.0, 0], [0, 8], [6, 6]])


def perfect_play(policy, preferences):
    return FRONT[(preferences @ FRONT.T).argmax(1)]


def trained(algorithm, task, make_batch, length=1):
    learner = algorithm.make_learner(policy := algorithm.make_policy(task, seed=0))
    for _ in range(3):
        learner.update(make_batch(task, length=length))
        if isinstance(learner, RoundLearner):
            learner.end_round(perfect_play)
    return policy, learner


@pytest.mark.parametrize("explore_at", [None, 0])
def test_only_legal_actions_are_taken_even_at_a_weight_of_zero(method, explore_at, make_task, make_frame):
    frame = make_frame(task := make_task(), 200)
    frame["action_mask"] = torch.rand(200, 3, 4) < torch.tensor([0.3, 0.3, 0.3, 1])
    actions = method().make_policy(task).act({**frame, "preference": [1, 0]}, explore_at=explore_at).actions
    assert frame["action_mask"].gather(-1, actions.unsqueeze(-1)).all()


@pytest.mark.parametrize("encoder", ["mlp", "gru"])
def test_each_row_plays_its_own_preference(method, encoder, make_task, make_batch, make_frame):
    policy, _ = trained(method(encoder=encoder, lr=0.1), task := make_task(), make_batch)
    frame, grid = make_frame(task, 11), preference_grid(2, 10)
    together = policy.act({**frame, "preference": grid})
    for row, preference in enumerate(grid):
        alone = policy.act({**frame, "preference": 3 * preference})
        assert together.actions[row].tolist() == alone.actions[row].tolist()
        assert_close(together.memory["hidden"][row], alone.memory["hidden"][row])


@pytest.mark.parametrize(
    "preference", [[1], [1, 0, 0], [-1, 2], [np.nan, 1], [np.inf, 1], [0, 0], [[1, 0]] * 2]
)
def test_a_bad_preference_is_refused(method, preference, make_task, make_frame):
    with pytest.raises(ValueError, match=r"[Pp]reference"):
        method().make_policy(task := make_task()).act({**make_frame(task), "preference": preference})


def test_an_exploring_episode_keeps_the_preference_that_it_drew(make_task, make_frame):
    policy, frame = Envelope().make_policy(task := make_task()), make_frame(task)
    first = policy.act(frame, explore_at=0).memory
    frame["first"][1:] = False
    frame["first"][2, 0] = True  # An agent that joins starts no episode.
    second = policy.act(frame, first, explore_at=0).memory
    assert len(first["preference"].unique(dim=0)) == 6
    assert (first["preference"] == second["preference"]).all(1).tolist() == [False] + [True] * 5


@pytest.mark.parametrize("sharing", ["all", "none"])
def test_a_bilinear_layer_multiplies_the_features_by_the_preference(make_task, sharing):
    algorithm = Envelope(hidden=(1,), head_hidden=(1,), norm="none", bilinear=True, sharing=sharing)
    conditioner = algorithm.make_policy(make_task(2)).value.conditioner
    for weights in conditioner.parameters():
        weights.data.zero_()
    conditioner.slopes[0].weight.data.view(-1, 2)[:] = torch.tensor([5.0, 1])
    features, preferences = torch.tensor([[[1.0], [3]], [[-2], [0]]]), torch.tensor([[[1, 0], [0.25, 0.75]]])
    # The spread preferences are (1, -1) and (-0.5, 0.5), so the slopes are 4 and -2 before the ReLU.
    assert conditioner(features, preferences)[..., 0].tolist() == [[[4, 12], [0, 0]], [[0, 0], [4, 0]]]


def test_weights_are_the_default_preference(make_task, make_frame):
    policy = Envelope(weights=[3, 1]).make_policy(task := make_task())
    assert policy.act(make_frame(task, 1)).memory["preference"].tolist() == [[0.75, 0.25]]


@pytest.mark.parametrize(
    "settings", [{}, {"encoder": "lstm", "sharing": "none"}, {"lam": 0.5, "normalise_reward": True}]
)
def test_a_saved_policy_and_learner_carry_on_alike(
    method, settings, make_task, make_batch, make_frame, tmp_path
):
    task, length = make_task(), 3 if settings else 1
    policy, learner = trained(method(**settings), task, make_batch, length)
    save_policy(policy, tmp_path / "policy")
    loaded = load_policy(tmp_path / "policy")
    frame = {**make_frame(task, 11), "preference": preference_grid(2, 10)}
    assert loaded.act(frame).actions.tolist() == policy.act(frame).actions.tolist()
    assert loaded.predict(frame).tolist() == policy.predict(frame).tolist()

    other = loaded.algorithm.make_learner(loaded)
    other.load_state_dict(copy.deepcopy(learner.state_dict()))
    batch, untouched = make_batch(task, length=length), torch.get_rng_state()
    assert other.update(batch).metrics == learner.update(batch).metrics
    assert_close(loaded.state_dict(), policy.state_dict(), rtol=0, atol=0)
    assert torch.equal(untouched, torch.get_rng_state())


def test_each_element_of_the_gradient_is_clamped(make_task, make_batch):
    policy = Envelope().make_policy(task := make_task())
    batch = make_batch(task)
    policy.algorithm.make_learner(policy).update({**batch, "reward": 1e4 * batch["reward"]})
    gradient = torch.cat([weight.grad.flatten() for weight in policy.parameters()])
    assert gradient.abs().max() == 1 < gradient.norm()


def test_predictions_are_in_the_rewards_own_units(make_task, make_batch, make_frame):
    algorithm = Envelope(
        hidden=(), head_hidden=(8,), normalise_reward=True, lr=0.03, lr_end=0, lr_updates=150
    )
    learner = algorithm.make_learner(policy := algorithm.make_policy(task := make_task(1, 1), seed=0))
    batch = make_batch(task, 1)
    batch["reward"][:], batch["terminated"][:] = torch.tensor([300.0, -100]), True
    for _ in range(150):
        learner.update(batch)
    frame = {**make_frame(task, 1), "obs": batch["obs"][0]}
    assert policy.predict(frame)[0].tolist() == pytest.approx([300, -100], rel=0.03)


def test_ols_keeps_a_policy_for_each_point_and_then_stops(make_task, make_frame):
    learner = OLS().make_learner(policy := OLS().make_policy(task := make_task()))
    aims = []
    while not learner.converged:
        aims.append(learner.weight[0])
        policy.solver.value.head[0].bias.data = 100 * torch.eye(4)[(FRONT @ learner.weight).argmax()]
        learner.end_round(perfect_play)
    # The ends, where they tie, and where (6, 6) ties with each of them. Then the last corners once more.
    assert sorted(aims[:5]) == pytest.approx([0, 0.25, 0.5, 0.75, 1])
    assert sorted(aims[5:]) == pytest.approx([0, 0.25, 0.75, 1])
    frame = {**make_frame(task, 3), "preference": [[0.9, 0.1], [0.1, 0.9], [0.6, 0.4]]}
    assert policy.act(frame).actions[:, 0].tolist() == [0, 1, 2]
    assert policy.predict(frame).tolist() == FRONT.tolist()

    def on_a_poorer_task(member, preferences):
        return FRONT[member.value.head[0].bias.argmax(keepdim=True).numpy()] / 10

    OLS().make_learner(policy).end_round(on_a_poorer_task)
    assert policy.returns.tolist() == (FRONT / 10).tolist()


def test_gpi_ls_turns_to_the_corner_that_gains_most(make_task):
    learner = GPILS().make_learner(policy := GPILS().make_policy(make_task()))
    played = []
    learner.end_round(lambda *arguments: played.append(arguments[1]) or perfect_play(*arguments))
    assert [len(preferences) for preferences in played] == [2, 3]  # The support, then each corner once.
    assert policy.support[0].tolist() == [0.5, 0.5]
    assert sorted(policy.support[1:].tolist()) == [[0, 1], [1, 0]]
    drawn = learner.objective.draw(300)
    assert (drawn[:, 0] == 0.5).all()
    assert len(drawn[:, 1].unique(dim=0)) == 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Envelope(target="max"), "envelope, per_preference"),
        (lambda: Envelope(target="energy", temperature=0), "temperature"),
        (lambda: Envelope(beta=1.1), "beta"),
        (lambda: Envelope(preferences=0), "preferences"),
        (lambda: Scalarised(head_hidden=()), "head_hidden"),
        (lambda: Scalarised(hidden=(), encoder="gru"), "hidden"),
        (lambda: MODCG(dueling=True), "dueling"),
        (lambda: OLS(round_steps=0), "round_steps"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_task_must_have_several_objectives(method, make_task):
    with pytest.raises(ValueError, match="the task has one"):
        method().make_policy(make_task(n_objectives=1))
