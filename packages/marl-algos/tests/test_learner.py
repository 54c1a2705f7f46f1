import copy

import pytest
import torch
from torch.testing import assert_close

from marl_algos import DCGS, IQL, MAPPO, QMIX, VDN


def start(algorithm, task, seed=0):
    policy = algorithm.make_policy(task, seed=seed)
    return policy, algorithm.make_learner(policy)


def snapshot(policy, learner):
    return copy.deepcopy([policy.state_dict(), learner.state_dict()])


@pytest.mark.parametrize("encoder", ["mlp", "gru", "lstm"])
def test_padding_changes_neither_the_loss_nor_the_weights(method, encoder, task, make_batch):
    algorithm = method(encoder=encoder, lam=0.6, normalise_obs=True, normalise_reward=True)
    batch = make_batch(task, [2, 5, 1])
    spoilt = copy.deepcopy(batch)
    for b, length in [(0, 2), (2, 1)]:
        for name, junk in {"obs": torch.nan, "state": torch.inf, "action_mask": False}.items():
            spoilt[name][length + 1 :, b] = junk
        for name, junk in {"reward": torch.nan, "action": 99, "terminated": True}.items():
            spoilt[name][length:, b] = junk
    clean_run, spoilt_run = start(algorithm, task), start(algorithm, task)
    assert clean_run[1].update(batch).metrics == spoilt_run[1].update(spoilt).metrics
    assert_close(snapshot(*spoilt_run), snapshot(*clean_run), rtol=0, atol=0)


@pytest.mark.parametrize("encoder", ["mlp", "gru"])
def test_the_loss_is_the_mean_over_real_steps(method, encoder, task, make_batch):
    algorithm, lengths = method(encoder=encoder, lam=0.6), [2, 5, 1]
    batch = make_batch(task, lengths)
    together = start(algorithm, task)[1].update(batch, priorities=True)
    total = 0
    for b, length in enumerate(lengths):
        episode = {name: values[: len(values) - 5 + length, [b]] for name, values in batch.items()}
        alone = start(algorithm, task)[1].update(episode, priorities=True)
        total += length * alone.metrics["loss"]
        assert_close(together.priorities[[b]], alone.priorities)
    assert together.metrics["loss"] == pytest.approx(total / sum(lengths), rel=1e-5)


@pytest.mark.parametrize(("encoder", "since"), [("gru", 0), ("lstm", 0), ("mlp", 0), ("mlp", 2)])
def test_training_sees_the_values_that_acting_saw(encoder, since, task, make_batch):
    algorithm = IQL(encoder=encoder, hidden=(8,))
    policy, learner = start(algorithm, task)
    batch = make_batch(task, [6, 6])
    batch["first"][4, 0, 1] = True  # One agent rejoins.
    batch["first"][3, 1] = True  # The second sequence holds two episodes.
    batch["truncated"][1, 1], batch["valid"][2, 1] = True, False

    seen, memory = [], None
    hook = policy.value.head.register_forward_hook(lambda module, inputs, values: seen.append(values))
    for t in range(6):
        actions, memory, stored = policy.act(
            {name: array[t] for name, array in batch.items()}, memory, explore_at=0
        )
        batch["action"][t], batch["last_action"][t] = actions, stored["last_action"]
    hook.remove()
    chosen = torch.stack(seen).gather(-1, batch["action"].unsqueeze(-1)).squeeze(-1)

    update = learner.update({name: array[since:].numpy() for name, array in batch.items()})
    assert_close(update.details["prediction"], chosen[since:][batch["valid"][since:]])


def test_the_target_network_unrolls_its_own_memory(task, make_batch):
    algorithm, batch = VDN(encoder="gru", hidden=(8,), double_q=False, lr=0.1), make_batch(task, [4, 2])
    _, learner = start(algorithm, task)
    first, second = learner.update(batch).details, learner.update(batch).details
    assert torch.equal(first["target"], second["target"])
    assert not torch.allclose(first["prediction"], second["prediction"])


@pytest.mark.parametrize("encoder", ["mlp", "lstm"])
def test_the_target_values_the_next_step_as_the_prediction_would(method, encoder, make_task, make_batch):
    # With one action, no reward and equal networks, y_t = gamma * Q_{t+1}.
    task = make_task(n_actions=1)
    batch = make_batch(task, [4])
    batch["reward"][:] = 0
    details = start(method(encoder=encoder, gamma=0.5, normalise_obs=True), task)[1].update(batch).details
    assert_close(details["target"][:-1], 0.5 * details["prediction"][1:])


@pytest.mark.parametrize("encoder", ["mlp", "gru"])
def test_double_q_changes_nothing_while_both_networks_are_equal(method, encoder, task, make_batch):
    batch = make_batch(task, [6, 4, 5])
    batch["obs"] *= 10  # So that the best action changes from step to step.
    double, single = (start(method(encoder=encoder, double_q=on), task)[1] for on in (True, False))
    assert_close(double.update(batch).details, single.update(batch).details)


def test_normalised_observations_and_states_may_come_in_any_units(task, make_batch):
    algorithm, batch = QMIX(hidden=(8,), normalise_obs=True), make_batch(task, [6, 4, 5])
    rescaled = batch | {name: 50 * batch[name] + 20 for name in ("obs", "state")}
    plain, other = (start(algorithm, task)[1].update(data).details for data in (batch, rescaled))
    assert_close(plain, other)


@pytest.mark.parametrize("optimiser", ["adam", "rmsprop"])
def test_a_restored_learner_continues_bit_for_bit(method, optimiser, task, make_batch):
    algorithm = method(
        encoder="gru", optimiser=optimiser, target_every=3, normalise_obs=True, normalise_reward=True
    )
    batches = [make_batch(task, [3, 2]) for _ in range(7)]
    policy, learner = start(algorithm, task)
    for batch in batches[:4]:
        learner.update(batch)

    other_policy, other = start(algorithm, task, seed=1)
    other_policy.load_state_dict(policy.state_dict())
    other.load_state_dict(learner.state_dict())
    for batch in batches[4:]:
        assert other.update(batch).metrics == learner.update(batch).metrics
    assert_close(snapshot(other_policy, other), snapshot(policy, learner), rtol=0, atol=0)


@pytest.mark.parametrize("field", ["obs", "state", "reward"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("normalise", [False, True])
def test_non_finite_data_is_named_and_harms_nothing(field, value, normalise, task, make_batch):
    policy, learner = start(QMIX(hidden=(8,), normalise_obs=normalise, normalise_reward=normalise), task)
    batch = make_batch(task, [3, 2])
    learner.update(batch)
    before = snapshot(policy, learner)
    batch[field][1, 0, 0] = value
    with pytest.raises(FloatingPointError, match=f"NaN or infinity in {field}\\."):
        learner.update(batch)
    assert_close(snapshot(policy, learner), before, rtol=0, atol=0)


def test_an_overflowing_loss_suggests_a_remedy_and_harms_nothing(task, make_batch):
    policy, learner = start(VDN(hidden=(8,)), task)
    before, batch = snapshot(policy, learner), make_batch(task, [2])
    batch["reward"][:] = 1e30
    with pytest.raises(FloatingPointError, match=r"loss is inf.*normalise_reward"):
        learner.update(batch)
    assert_close(snapshot(policy, learner), before, rtol=0, atol=0)


@pytest.mark.parametrize("n_agents", [1, 3])
def test_one_sample_with_no_variance_stays_finite(method, n_agents, make_task, make_batch):
    task = make_task(n_agents)
    policy, learner = start(method(sharing="none", normalise_obs=True, normalise_reward=True), task)
    batch = make_batch(task, [1])
    batch["reward"][:] = 0
    assert learner.update(batch).metrics["grad_norm"] > 0
    assert all(values.isfinite().all() for values in policy.state_dict().values())


def test_observation_statistics_skip_absent_agents(make_task, make_batch):
    policy, learner = start(VDN(normalise_obs=True), make_task(obs_size=1))
    batch = make_batch(policy.task, [1])
    batch["obs"][0, 0, :, 0] = torch.tensor([2.0, 4, 0])
    batch["alive"][:, :, 2] = False
    learner.update(batch)
    assert policy.encoder.inputs.norm.mean.item() == 3


@pytest.mark.parametrize("limit", [0.01, None])
def test_gradients_are_clipped_and_reported_unclipped(limit, task, make_batch):
    policy, learner = start(VDN(hidden=(8,), max_grad_norm=limit), task)
    reported = learner.update(make_batch(task, [3])).metrics["grad_norm"]
    applied = torch.cat([parameter.grad.flatten() for parameter in policy.parameters()]).norm().item()
    assert reported > 0.1
    assert applied == pytest.approx(limit or reported, rel=1e-4)


def test_byte_images_train_their_own_front(make_task, make_batch):
    task = make_task(obs_size=0, image=(3, 7, 7))
    policy, learner = start(VDN(hidden=(8,), encoder="gru", normalise_obs=True), task)
    before = copy.deepcopy(policy.encoder.inputs.fronts)
    learner.update(make_batch(task, [2, 1]))
    pairs = list(zip(before.parameters(), policy.encoder.inputs.fronts.parameters(), strict=True))
    assert pairs
    assert not any(torch.equal(old, new) for old, new in pairs)


def test_an_update_returns_no_autograd_graph_and_leaves_the_batch_alone(task, make_batch):
    _, learner = start(DCGS(encoder="lstm", hidden=(8,), normalise_obs=True, normalise_reward=True), task)
    batch = make_batch(task, [3, 3])
    batch["action_mask"][-1] = False
    original = copy.deepcopy(batch)
    update = learner.update(batch, priorities=True)
    assert {name: type(value) for name, value in update.metrics.items()} == dict.fromkeys(
        ["loss", "value_mean", "grad_norm"], float
    )
    assert not any(tensor.requires_grad for tensor in [update.priorities, *update.details.values()])
    assert_close(batch, original, rtol=0, atol=0)


def test_the_state_is_required_exactly_when_the_algorithm_says_so(method, task, make_batch):
    algorithm, batch = method(), make_batch(task, [2])
    del batch["state"]
    _, learner = start(algorithm, task)
    if "state" in algorithm.needs.fields:
        with pytest.raises(ValueError, match="'state' is missing"):
            learner.update(batch)
    else:
        assert learner.update(batch).metrics["loss"] > 0


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("reward", lambda reward: reward.squeeze(-1), r"'reward' is \[3, 2\], but must be \[3, 2, 1\]"),
        ("obs", lambda obs: obs[..., :2], "'obs' is .* built for"),
        ("first", lambda first: first[:-1], "3 frames for 3 steps"),
        ("valid", torch.zeros_like, "0 entries valid"),
    ],
)
def test_malformed_batches_are_refused(field, spoil, message, task, make_batch):
    batch = make_batch(task, [3, 2])
    batch[field] = spoil(batch[field])
    with pytest.raises(ValueError, match=message):
        start(VDN(hidden=(8,)), task)[1].update(batch)


def test_the_learning_rate_falls_linearly_to_its_end(task, make_batch):
    policy, learner = start(VDN(lr=1e-5, lr_end=0.0, lr_updates=4), task)
    batch, bias, moves = make_batch(task, [3]), policy.value.head[-1].bias, []
    for _ in range(6):
        before = bias.detach().clone()
        learner.update(batch)
        moves.append((bias.detach() - before).abs().max().item() / 1e-5)
    # While the gradient barely changes, Adam moves each weight by the rate itself.
    assert moves == pytest.approx([1, 0.75, 0.5, 0.25, 0, 0], abs=0.01)


@pytest.mark.parametrize(
    "algorithm", [VDN(noisy=True), VDN(q_target="clipped"), MAPPO()], ids=["noise", "twin", "shuffles"]
)
def test_a_learners_draws_follow_the_seed_and_not_the_weights(algorithm, task, make_batch):
    batch = make_batch(task, [4, 4]) | {"log_prob": torch.zeros(4, 2, task.n_agents)}
    weights, metrics = algorithm.make_policy(task, seed=9).state_dict(), []
    for seed in (1, 1, 2):
        policy = algorithm.make_policy(task, seed=seed)
        policy.load_state_dict(weights)
        metrics.append(algorithm.make_learner(policy).update(batch).metrics)
    assert metrics[0] == metrics[1] != metrics[2]
