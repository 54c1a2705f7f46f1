import copy
import math
from types import SimpleNamespace

import pytest
import torch

from marl_algos import BC, BGN, IPPO, load_policy, save_policy
from marl_algos.learners.rollouts import Rollout
from marl_algos.methods.belief import AbCb, AfCf, AhCb, AhCh, AhChs, AhCs, AhCsb
from marl_algos.parts import Sequences

VARIANTS = [BGN, AbCb, AfCf, AhCb, AhCh, AhChs, AhCs, AhCsb]
HALLWAY = SimpleNamespace(
    n_agents=1,
    n_actions=5,
    n_objectives=1,
    state_size=60,
    obs_shapes={"obs": (22,)},
    extra_shapes={"belief": (60,)},
)
FROZEN = {
    "lr": 1e-12,
    "lr_end": None,
    "normalise_advantage": False,
    "normalise_value": False,
    "update": "a2c",
}
every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)


def frame_of(n_envs, first=True):
    return {
        "obs": torch.eye(22)[torch.randint(22, (n_envs, 1))],
        "state": torch.eye(60)[torch.randint(60, (n_envs,))],
        "belief": torch.randn(n_envs, 60).softmax(-1),
        "expert.action": torch.randint(5, (n_envs,)),
        "action_mask": torch.ones(n_envs, 1, 5, dtype=torch.bool),
        "alive": torch.ones(n_envs, 1, dtype=torch.bool),
        "first": torch.as_tensor(first).expand(n_envs).unsqueeze(-1),
    }


def rollout(policy, n_steps=5, n_envs=3, terminated=False):
    frames, steps, memory = [frame_of(n_envs, step == 0) for step in range(n_steps + 1)], [], None
    for step in range(n_steps):
        actions, memory, stored = policy.act(frames[step], memory, explore_at=0)
        last = torch.full((n_envs,), step == n_steps - 1)
        flags = {"terminated": last & terminated, "truncated": last & (not terminated), "valid": last | True}
        steps.append({"action": actions, "reward": torch.randn(n_envs, 1), **flags, **stored})
    return {name: torch.stack([row[name] for row in rows]) for rows in (frames, steps) for name in rows[0]}


def build(algorithm, task=HALLWAY):
    policy = algorithm.make_policy(task, seed=0)
    return policy, algorithm.make_learner(policy)


@pytest.mark.parametrize(("variant", "count"), [(AhCh, 1_061_382), (BGN, 1_092_222)])
def test_the_papers_networks_have_their_sizes(variant, count):
    policy = variant(embedding=128, memory_width=256, hidden=(256, 256)).make_policy(HALLWAY)
    assert sum(parameter.numel() for parameter in policy.parameters()) == count


def test_an_orthogonal_start_has_the_papers_gains():
    policy = BGN(init="orthogonal", hidden=(8,)).make_policy(HALLWAY)
    layers = policy.actor.encoder.layers[0], policy.critic.head[-1], policy.actor.head.scores[-1]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, 0.01), strict=True):
        torch.testing.assert_close(layer.weight @ layer.weight.T, gain**2 * torch.eye(len(layer.weight)))
        assert not layer.bias.any()


@pytest.mark.parametrize(
    ("variant", "actor", "critic"),
    [
        (BGN, "obs", "obs"),
        (AbCb, "belief", "belief"),
        (AfCf, "obs", "obs"),
        (AhCb, "obs", "belief"),
        (AhCh, "obs", "obs"),
        (AhChs, "obs", "obs state"),
        (AhCs, "obs", "state"),
        (AhCsb, "obs", "state belief"),
    ],
)
def test_each_trunk_reads_what_its_name_says(variant, actor, critic):
    policy = variant().make_policy(HALLWAY)
    frames = {name: values[None] for name, values in frame_of(2).items()} | {
        "last_action": torch.zeros(1, 2, 1)
    }
    inputs = {name: frames[name].requires_grad_() for name in ("obs", "state", "belief")}
    outputs = policy.actor(Sequences(frames, {}))[0].log_probs, policy.critic(Sequences(frames, {}))[0]
    for output, expected in zip(outputs, (actor, critic), strict=True):
        gradients = torch.autograd.grad(output.sum(), list(inputs.values()), allow_unused=True)
        assert [name for name, g in zip(inputs, gradients, strict=True) if g is not None] == expected.split()


@every_variant
@pytest.mark.parametrize("embedding", [0, 4])
def test_training_sees_what_acting_saw_and_moves_every_weight(variant, embedding):
    window = {"n_reactive": 3} if variant is AfCf else {}
    settings = {"embedding": embedding, "belief_weight": 1.0, "action_gain": 3.0, "chunk_length": 2}
    policy, learner = build(variant(**settings, **window, epochs=1, minibatches=1))
    start = copy.deepcopy(policy)
    assert learner.update(rollout(policy)).metrics["kl"] < 1e-7
    for (name, new), old in zip(policy.named_parameters(), start.parameters(), strict=True):
        assert not new.equal(old), name


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if variant is not AbCb] + [BC])
def test_a_saved_history_actor_needs_neither_state_nor_belief(variant, tmp_path):
    policy, frame = variant().make_policy(HALLWAY), frame_of(50)
    save_policy(policy, tmp_path / "policy")
    seen = {name: frame[name] for name in ("obs", "action_mask", "alive", "first")}
    assert load_policy(tmp_path / "policy").act(seen).actions.equal(policy.act(frame).actions)


def test_the_value_loss_leaves_no_gradient_on_the_actor():
    policy, learner = build(BGN())
    rows = Rollout(rollout(policy), policy, in_order=True)
    rows.before["target"] = rows.before["reward"]
    learner.baseline.critic_loss(rows.whole())[0].backward()
    assert all(parameter.grad is None for parameter in policy.actor.parameters())
    assert all(parameter.grad.any() for parameter in policy.critic.parameters())


@pytest.mark.parametrize(("n_steps", "n_envs"), [(5, 16), (2, 3)])
def test_the_belief_loss_is_a_mean_over_the_steps(n_steps, n_envs):
    (head,) = BGN(belief_weight=2.0).make_policy(HALLWAY).actor.auxiliary
    for parameter in head.parameters():
        parameter.data.zero_()
    belief = frame_of(n_steps * n_envs)["belief"]
    loss, logged = head.loss(torch.ones(len(belief), 1, 64), {"belief": belief})
    assert loss.item() == pytest.approx(2 * 4.094345)  # ln 60
    torch.testing.assert_close(torch.autograd.grad(loss, head.bias)[0], 2 * (1 / 60 - belief).mean(0))
    entropy = -(belief * belief.log()).sum(-1).mean().item()
    assert logged["belief_kl"].item() == pytest.approx(4.094345 - entropy, abs=1e-5)


def test_a_task_can_give_another_distribution_to_predict_and_it_must_be_one():
    task = SimpleNamespace(**vars(HALLWAY) | {"extra_shapes": {"belief": (60,), "belief.target": (3,)}})
    policy, learner = build(BGN(**FROZEN), task)
    batch = rollout(policy) | {"belief.target": torch.full((6, 3, 3), 1 / 3)}
    assert learner.update(batch).metrics["critic_belief_kl"] < 0.5
    with pytest.raises(FloatingPointError, match=r"belief\.target' is not a distribution"):
        learner.update(batch | {"belief.target": torch.ones(6, 3, 3)})


@pytest.mark.parametrize(
    ("terminated", "advantages"), [(False, [2.315629, 1.590725, 1.89]), (True, [2.160873, 1.41925, 1.7])]
)
def test_advantages_bootstrap_from_the_true_last_input(terminated, advantages):
    policy, learner = build(AhCb(**FROZEN, gamma=0.95, lam=0.95))
    batch = rollout(policy, 3, 1, terminated)
    batch["reward"][:, 0, 0], batch["belief"][:, 0, 0] = (
        torch.tensor([1, 0, 2]),
        torch.tensor([0.5, 0.4, 0.3, 0.2]),
    )
    zero = policy.critic.head[-1].bias * 0
    policy.critic.forward = lambda part: (part.frames["belief"][..., None, :1] + zero, torch.zeros(0), None)
    assert learner.update(batch).details["advantage"].flatten().tolist() == pytest.approx(
        advantages, abs=1e-6
    )


def test_rewards_are_divided_by_the_spread_of_a_return_that_restarts_with_each_episode():
    policy, learner = build(IPPO(normalise_reward=True, gamma=0.5))
    running, ended = rollout(policy, 2, 1), rollout(policy, 2, 1, terminated=True)
    running["truncated"][:] = False
    for batch in (running, ended, running):
        batch["reward"][:, 0, 0] = torch.tensor([4.0, 2.0])
        rows = Rollout(batch, policy, in_order=False)
        scaled = learner.shaping(rows.before["reward"], rows, 0)
    # g = 4, 2 + 2; then 4 + 2, 2 + 3, and the episode ends; then 4, 4 again.
    spread = torch.tensor([4.0, 4, 6, 5, 4, 4]).std(correction=0)
    torch.testing.assert_close(scaled.flatten(), torch.tensor([4, 2]) / spread)


def test_the_entropy_weight_falls_by_a_constant_factor():
    _, learner = build(BGN(entropy=2.0, entropy_end=2e-5, entropy_steps=5))
    assert [learner.entropy(step) for step in (0, 1, 5, 9)] == pytest.approx([2, 0.2, 2e-5, 2e-5])


def test_cloning_labels_with_the_experts_action_but_remembers_the_one_played():
    policy, frame = BC(random_share=0.5).make_policy(HALLWAY), frame_of(2000)
    actions, memory, stored = policy.act(frame, explore_at=0)
    assert stored["label"][:, 0].equal(frame["expert.action"])
    assert (actions != stored["label"]).float().mean().item() == pytest.approx(0.5 * 4 / 5, abs=0.04)
    assert memory["last_action"].equal(actions.short())


def test_cloning_averages_over_real_steps_only():
    policy, learner = build(BC())
    batch = rollout(policy)
    batch["valid"][2:, 0], batch["obs"][3:, 0], batch["label"][2:, 0] = False, math.nan, 99
    assert learner.update(batch).metrics["loss"] == pytest.approx(math.log(5), abs=0.01)


def test_a_trained_expert_is_no_part_of_its_clone(tmp_path):
    expert, frame = AbCb(action_gain=5.0).make_policy(HALLWAY), frame_of(50)
    save_policy(expert, tmp_path / "policy.safetensors")
    policy, _ = build(BC(expert=str(tmp_path)))
    assert policy.act(frame, explore_at=0).stored["label"].equal(expert.act(frame).actions)
    save_policy(policy, tmp_path / "policy.safetensors")
    assert load_policy(tmp_path / "policy.safetensors").act(frame).actions.equal(policy.act(frame).actions)
    with pytest.raises(ValueError, match="reads no belief"):
        build(BC(expert=str(tmp_path)))
    with pytest.raises(ValueError, match="must be solver"):
        build(BC(expert=str(tmp_path / "missing")))


def test_what_cannot_work_is_refused(task):
    with pytest.raises(ValueError, match="n_reactive=2 is the length of af-cf's window"):
        AhCh(n_reactive=2)
    with pytest.raises(ValueError, match="for one agent"):
        AhCh().make_policy(task)
    with pytest.raises(ValueError, match="learns from belief"):
        BGN().make_policy(task)
