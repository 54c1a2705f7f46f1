import copy
import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from marl_algos import (
    CKJAL,
    IPPO,
    MAPPO,
    VDN,
    GraphAC,
    GraphHQMIX,
    GraphPG,
    GraphQMIX,
    GraphSharedAC,
    load_policy,
    save_policy,
)

SMALL = {"encoder": "graph", "graph_width": 8, "graph_hidden": (8,), "activation": "tanh"}
AGENTS = {
    "graph-qmix": GraphQMIX,
    "soft": partial(GraphHQMIX, mixer_embeddings=True),
    "hard": partial(GraphHQMIX, grouping="hard", q_target="clipped", noisy=True),
    "graph-ac": partial(GraphAC, critic_warmup=0, hierarchical_actor=True),
    "graph-shared-ac": partial(GraphSharedAC, critic_warmup=0),
    "graph-pg": partial(GraphPG, hierarchical_actor=True),
    "mappo": MAPPO,
    "shared critic": partial(MAPPO, encoder="graph", shared_critic=True, graph_norm="layer", length_unit=2),
    "ippo": IPPO,
    "vdn": VDN,
}
every_agent = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)


def battle(n_agents=2, n_targets=3):
    n = n_agents + n_targets
    shapes = {"features": (n, 4), "position": (n, 2), "visible": (n, n), "in_range": (n, n)}
    shapes |= dict.fromkeys(("ally", "enemy", "alive"), (n,))
    return SimpleNamespace(
        n_agents=n_agents,
        n_actions=3 + n_targets,
        n_objectives=1,
        state_size=1,
        obs_shapes={"obs": (n,)},
        extra_shapes={f"entity.{name}": shape for name, shape in shapes.items()},
    )


def frame_of(task, n_envs, first=True):
    """Everyone is alive and may do anything. There is no "obs" and no "state"."""
    shapes = {name: (n_envs, *shape) for name, shape in task.extra_shapes.items()}
    ally = (torch.arange(shapes["entity.ally"][1]) < task.n_agents).repeat(n_envs, 1)
    return {
        **{name: torch.randn(shapes[name]) for name in ("entity.features", "entity.position")},
        **{name: torch.rand(shapes[name]) < 0.7 for name in ("entity.visible", "entity.in_range")},
        "entity.ally": ally,
        "entity.enemy": ~ally,
        "entity.alive": ally | True,
        "action_mask": torch.ones(n_envs, task.n_agents, task.n_actions, dtype=torch.bool),
        "alive": torch.ones(n_envs, task.n_agents, dtype=torch.bool),
        "first": torch.full((n_envs, task.n_agents), first),
    }


def episodes(policy, task, rewards, n_envs=8, terminated=True):
    frames, steps, memory = [frame_of(task, n_envs, step == 0) for step in range(len(rewards) + 1)], [], None
    for step, reward in enumerate(rewards):
        actions, memory, stored = policy.act(frames[step], memory, explore_at=0)
        last = torch.full((n_envs,), step == len(rewards) - 1)
        flags = {"terminated": last & terminated, "truncated": last & (not terminated), "valid": last | True}
        steps.append({"action": actions, "reward": torch.full((n_envs, 1), float(reward)), **flags, **stored})
    return {name: torch.stack([row[name] for row in rows]) for rows in (frames, steps) for name in rows[0]}


@torch.no_grad()
def fix(head, plain):
    """Make a head give these scores to the plain actions, and 0 to all attacks."""
    for parameter in head.parameters():
        parameter.zero_()
    head.plain[-1].bias.copy_(torch.tensor(plain))


@every_agent
@pytest.mark.parametrize("layer", ["pair", "attention"])
def test_one_update_changes_the_encoder_the_heads_and_the_mixer(make, layer):
    algorithm, task = make(**SMALL, graph_layer=layer, history=2), battle()
    policy = algorithm.make_policy(task)
    start, learner = copy.deepcopy(policy), algorithm.make_learner(policy)
    assert all(map(math.isfinite, learner.update(episodes(policy, task, [1, 0, 2])).metrics.values()))
    moved = {}
    for (name, new), old in zip(policy.named_parameters(), start.parameters(), strict=True):
        part = ".".join(name.replace(".network", "").replace(".scores", "").split(".")[:3])
        moved[part] = moved.get(part, False) or not new.equal(old)
    assert all(moved.values()), moved


@every_agent
def test_saved_weights_act_and_learn_for_a_team_of_another_size(make, tmp_path):
    algorithm, larger = make(**SMALL, history=1, normalise_obs=True), battle(7, 9)
    policy = algorithm.make_policy(battle())
    save_policy(policy, tmp_path / "policy")
    loaded, frame = load_policy(tmp_path / "policy"), frame_of(larger, 5)
    assert loaded.act(frame).actions.equal(policy.act(frame).actions)
    algorithm.make_policy(larger).load_state_dict(policy.state_dict())
    batch = episodes(loaded, larger, [1, 1], n_envs=30)
    assert batch["action"].max() > 5 or getattr(algorithm, "noisy", False)
    assert math.isfinite(algorithm.make_learner(loaded).update(batch).metrics["grad_norm"])
    with pytest.raises(ValueError, match="action_mask"):
        loaded.act(frame | {"action_mask": frame["action_mask"][..., 1:]})


@every_agent
@pytest.mark.parametrize("execution", ["decentralised", "central"])
def test_only_a_central_agent_reacts_to_a_unit_that_it_cannot_see(make, execution):
    task, sharp = battle(), {"action_gain": 5.0} if hasattr(make(), "action_gain") else {}
    policy, frame = make(**SMALL, **sharp, execution=execution).make_policy(task), frame_of(task, 200)
    frame["entity.visible"][:, 0, 4] = frame["action_mask"][:, 0, [2, 5]] = False
    before = policy.act(frame).actions[:, 0]
    frame["entity.features"][:, 4] *= 30
    assert policy.act(frame).actions[:, 0].equal(before) == (execution == "decentralised")


@pytest.mark.parametrize(
    ("mode", "terminated", "target"),
    [
        ("none", False, 2.5),
        ("target", False, 3.5),
        ("double", False, 2),
        ("clipped", False, 1.5),
        ("clipped", True, 1),
    ],
)
def test_each_mode_has_its_own_networks_choose_and_value_the_next_action(mode, terminated, target):
    algorithm, task = VDN(**SMALL, gamma=0.5, q_target=mode), battle(1, 1)
    policy = algorithm.make_policy(task)
    learner, batch = algorithm.make_learner(policy), episodes(policy, task, [1], 1, terminated)
    for network, values in zip(learner.targets, ([5, 2, -9], [0, 1, -9]), strict=False):
        fix(network.value.head, values)
    fix(policy.value.head, [1, 3, -9])
    assert learner.update(batch).details["target"].item() == target


def test_the_twin_starts_apart_and_both_targets_follow_by_tau():
    algorithm, task = GraphQMIX(**SMALL, q_target="clipped", tau=0.25, lr=0.1), battle()
    policy = algorithm.make_policy(task)
    learner = algorithm.make_learner(policy)
    starts = [network.value.head.plain[-1].weight.clone() for network in learner.online]
    assert not starts[0].equal(starts[1])
    learner.update(episodes(policy, task, [1, 2]))
    for start, *networks in zip(starts, learner.online, learner.targets, strict=True):
        online, target = (network.value.head.plain[-1].weight for network in networks)
        assert not online.equal(start)
        torch.testing.assert_close(target, 0.25 * online + 0.75 * start)


def test_noise_explores_in_place_of_epsilon_and_is_gone_for_greedy_play(method, task, make_frame):
    algorithm, frame = method(noisy=True), make_frame(task, 300)
    policy = algorithm.make_policy(task)
    greedy = policy.act(frame).actions
    first, again, other = (
        policy.act(frame, explore_at=0, generator=torch.Generator().manual_seed(seed)).actions
        for seed in (1, 1, 2)
    )
    assert first.equal(again) and not first.equal(other)
    assert 0 < (first != greedy).float().mean() < 0.4  # An epsilon of 1 would change three in four.
    assert policy.act(frame).actions.equal(greedy)


def test_head_noise_sets_the_heads_noise_and_leaves_the_mixers():
    value = GraphHQMIX(**SMALL, noisy=True, head_noise=0.25).make_policy(battle()).value
    for part, expected in ((value.head, 0.25), (value.mixer, 0.017)):
        sigmas = torch.cat([own.flatten() for name, own in part.named_parameters() if "sigma" in name])
        torch.testing.assert_close(sigmas, torch.full_like(sigmas, expected))


def test_without_hold_only_a_dead_agent_holds_and_no_target_does():
    algorithm, task = VDN(**SMALL, use_hold=False, gamma=1, q_target="none"), battle()
    policy, frame = algorithm.make_policy(task), frame_of(task, 50)
    fix(policy.value.head, [1, 2, 9])
    frame["action_mask"][:, 1], frame["alive"][:, 1] = torch.arange(6) == 2, False
    assert policy.act(frame).actions.unique(dim=0).tolist() == [[1, 2]]
    assert (policy.act(frame, explore_at=0).actions[:, 0] != 2).all()
    batch = episodes(policy, task, [0], 1, terminated=False)
    assert algorithm.make_learner(policy).update(batch).details["target"].item() == 2 + 2


def soft_learner(**settings):
    """The critics are fixed. The lower of the two values the three legal actions at 1, 0 and 2."""
    algorithm, task = GraphAC(**SMALL, lr=1e-12, critic_warmup=0, gamma=0.5, **settings), battle()
    policy = algorithm.make_policy(task)
    learner, batch = algorithm.make_learner(policy), episodes(policy, task, [1], 1, terminated=False)
    for networks in (learner.online, learner.targets):
        for network, values in zip(networks, ([1, 5, 2], [4, 0, 2]), strict=True):
            fix(network.value.head, values)
    fix(policy.actor["head"].scores, [0, 0, 0])
    batch["action_mask"][..., 3:], batch["action"][:] = False, 0
    return learner, batch


def test_the_soft_target_takes_the_lower_critic_and_a_dying_agent_the_survivors_value():
    learner, batch = soft_learner(alpha=0.5)
    batch["alive"][1, 0, 1], batch["action_mask"][1, 0, 1] = False, torch.arange(6) == 2
    target = 1 + 0.5 * ((1 + 0 + 2) / 3 + 0.5 * math.log(3))
    assert learner.update(batch).details["target"].flatten().tolist() == pytest.approx([target] * 2)


@pytest.mark.parametrize("lam", [0, 0.85, 1])
def test_the_exact_soft_value_is_its_own_target_under_any_trace(lam):
    algorithm, task = GraphAC(**SMALL, gamma=0.9, lam=lam, alpha=0.5, twin_critics=False), battle()
    policy = algorithm.make_policy(task)
    # Q = 1 + 0.9 (Q + 0.5 ln 3) for uniform play among three actions that all pay 1.
    exact = (1 + 0.9 * 0.5 * math.log(3)) / (1 - 0.9)
    fix(policy.value.head, [exact] * 3)
    fix(policy.actor["head"].scores, [0, 0, 0])
    batch = episodes(policy, task, [1] * 6, 1, terminated=False)
    batch["action_mask"][..., 3:], batch["action"][:] = False, 0
    batch["truncated"][2], batch["valid"][3] = True, False  # A trace also stops within a sequence.
    target = algorithm.make_learner(policy).update(batch).details["target"]
    assert target.flatten().tolist() == pytest.approx([exact] * 10)


def test_a_dead_agent_is_in_no_soft_loss():
    learner, batch = soft_learner(alpha=0.5)
    batch["alive"][:, 0, 1], batch["action"][0, 0, 1], batch["terminated"][:] = False, 1, True
    metrics = learner.update(batch).metrics
    assert metrics["loss"] == pytest.approx((1 - 1) ** 2 + (4 - 1) ** 2)
    assert metrics["actor_loss"] == pytest.approx(-0.5 * math.log(3) - 1)


def test_the_actor_settles_on_the_softmax_of_the_values_over_alpha():
    learner, batch = soft_learner(alpha=2.0, alpha_lr=0, actor_lr=0.02)
    for _ in range(150):
        loss = learner.update(batch).metrics["actor_loss"]
    assert loss == pytest.approx(-2 * (torch.tensor([1.0, 0, 2]) / 2).logsumexp(0).item(), abs=1e-4)


@pytest.mark.parametrize(("logits", "falls"), [([0, 0, 0], True), ([9, 0, 0], False)])
def test_alpha_falls_when_the_entropy_is_above_its_target_and_rises_below(logits, falls):
    learner, batch = soft_learner()
    fix(learner.policy.actor["head"].scores, logits)
    first, second = (learner.update(batch).metrics["alpha"] for _ in range(2))
    assert (second < first) == falls and second != first


def test_the_first_updates_train_the_critics_alone():
    algorithm, task = GraphAC(**SMALL, critic_warmup=2), battle()
    policy = algorithm.make_policy(task)
    learner, batch = algorithm.make_learner(policy), episodes(policy, task, [1])
    start, changed = policy.actor["head"].scores.plain[-1].weight.clone(), []
    for _ in range(3):
        learner.update(batch)
        changed.append(not policy.actor["head"].scores.plain[-1].weight.equal(start))
    assert changed == [False, False, True]


def test_the_actor_does_not_train_a_shared_encoder():
    task, encoders = battle(), []
    batch = episodes(GraphSharedAC(**SMALL).make_policy(task), task, [1])
    for warmup in (0, 9):
        policy = GraphSharedAC(**SMALL, critic_warmup=warmup).make_policy(task, seed=0)
        learner = policy.algorithm.make_learner(policy)
        for _ in range(3):
            learner.update(batch)
        encoders.append(policy.encoder.state_dict())
    torch.testing.assert_close(*encoders, atol=0, rtol=0)


def test_the_policy_gradient_follows_whole_returns_less_their_mean():
    algorithm, task = GraphPG(**SMALL, gamma=0.5, normalise_advantage=False), battle()
    policy = algorithm.make_policy(task)
    details = algorithm.make_learner(policy).update(episodes(policy, task, [0, 0, 12], 1, False)).details
    assert details["advantage"].T.tolist() == [[3 - 7, 6 - 7, 12 - 7]] * 2


def test_group_shares_are_logged():
    algorithm, task = GraphHQMIX(**SMALL, groups=2), battle()
    policy = algorithm.make_policy(task)
    metrics = algorithm.make_learner(policy).update(episodes(policy, task, [1])).metrics
    assert metrics["group_0_share"] + metrics["group_1_share"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        (CKJAL, {"encoder": "graph"}, "only on what all know in common"),
        (VDN, {"history": 2}, "history=2 needs encoder=graph"),
        (GraphQMIX, {"backend": "dgl"}, "needs graph_layer=attention"),
        (GraphQMIX, {"sharing": "none"}, "use all"),
        (GraphQMIX, {"q_target": "clipped", "double_q": False}, "Remove double_q"),
        (GraphPG, {"lam": 0.5}, "has none"),
    ],
)
def test_settings_that_cannot_work_are_refused(method, settings, message):
    with pytest.raises(ValueError, match=message):
        method(**settings)


def test_actions_need_not_aim_at_entities():
    task = battle()
    task.n_actions = 2
    with pytest.raises(ValueError, match="set it to false"):
        GraphQMIX().make_policy(task)
    assert GraphQMIX(targets=False).make_policy(task).act(frame_of(task, 9), explore_at=0).actions.max() == 1


def test_a_map_in_other_units_of_length_gives_the_same_policy():
    task, frame = battle(), frame_of(battle(), 8)
    plain, wide = (
        MAPPO(**SMALL, action_gain=5, length_unit=unit).make_policy(task, seed=0) for unit in (1, 100)
    )
    stretched = frame | {"entity.position": 100 * frame["entity.position"]}
    torch.testing.assert_close(wide.probabilities(stretched), plain.probabilities(frame))
    assert not wide.probabilities(frame).allclose(plain.probabilities(frame), atol=0.01)


def test_a_shared_critic_trains_the_actors_encoder_in_the_actors_own_pass():
    method = MAPPO(**SMALL, shared_critic=True, epochs=1, minibatches=1, entropy=0, normalise_value=False)
    policy, passes = method.make_policy(task := battle()), []
    for parameter in policy.actor.head.parameters():  # Then the actor's own loss does not reach the encoder.
        parameter.detach().zero_()
    batch, encoder = episodes(policy, task, [1, 0]), policy.actor.encoder.network
    before = copy.deepcopy(encoder.state_dict())
    encoder.register_forward_hook(lambda *_: passes.append(torch.is_grad_enabled()))
    update = method.make_learner(policy).update(batch)
    assert passes == [False, True]
    assert not any(weights.equal(before[name]) for name, weights in encoder.state_dict().items())
    errors = update.details["prediction"] - update.details["target"]
    assert update.metrics["critic_loss"] == pytest.approx(errors.square().mean().item())
