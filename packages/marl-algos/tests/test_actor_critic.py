"""The on-policy update."""

import copy
import itertools
import math

import pytest
import torch

from marl_algos import CKJAL, COMA, IAC, IPPO, JAL, MACKRL, MAPPO, CentralV, load_policy, save_policy
from marl_algos.learners.rollouts import Rollout
from marl_algos.parts import Critic, Encoder, Sequences

METHODS = [IPPO, MAPPO, IAC, CentralV, COMA, JAL, CKJAL, MACKRL]
PLAIN = {"hidden": (8,), "normalise_advantage": False, "normalise_value": False, "lr_end": None}
FROZEN = PLAIN | {"lr": 1e-12}
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)


def build(algorithm, task):
    policy = algorithm.make_policy(task, seed=1)
    return policy, algorithm.make_learner(policy)


def recurrent(method):
    return {"encoder": "lstm"} | ({"pair_encoder": "gru", "team_encoder": "gru"} if method is MACKRL else {})


class Given(Encoder):
    """The outputs [X, outputs] of a critic are written in the state."""

    output_size = 1

    def __init__(self, n_values):
        super().__init__()
        self.n_values, self.zero = n_values, torch.nn.Parameter(torch.zeros(()))

    def encode(self, frames):
        return frames["state"].unflatten(-1, (self.n_values, -1)) + self.zero


@pytest.fixture
def episode(make_team, random_frame):
    """Learn from one episode, given its rewards [T] and the critic's outputs [T + 1, ...] in each frame."""

    def learn(algorithm, rewards, values, *, terminated, n_values=1, alive=None, actions=None, ratio=1):
        task = make_team(2, 2)
        policy = algorithm.make_policy(task)
        policy.critic = Critic(
            Given(n_values), torch.nn.Identity(), per_agent=n_values > 1, per_action=algorithm.values_actions
        )
        frames = [random_frame(task, 1, step == 0) for step in range(len(values))]
        batch = {name: torch.stack([frame[name] for frame in frames]) for name in frames[0]}
        batch["state"] = torch.tensor(values).float().view(len(values), 1, -1)
        batch["action_mask"][:] = True
        batch["alive"][:, 0] = torch.tensor(alive or True)
        last = (torch.arange(len(rewards)) == len(rewards) - 1).unsqueeze(1)
        action = torch.tensor(actions or [[0, 0]] * len(rewards)).unsqueeze(1)
        factors = policy.act(frames[0]).stored["log_prob"].shape[-1]
        batch |= {
            "action": action,
            "last_action": action,
            "reward": torch.tensor(rewards).float().view(-1, 1, 1),
        }
        batch |= {"terminated": last & terminated, "truncated": last & (not terminated), "valid": last | True}
        batch["log_prob"] = torch.full((len(rewards), 1, factors), math.log(0.25) / factors - math.log(ratio))
        return algorithm.make_learner(policy).update(batch)

    return learn


@pytest.mark.parametrize("update", ["ppo", "a2c", "td"])
@pytest.mark.parametrize(
    ("terminated", "targets"), [(True, [2.6056, 1.98, 2]), (False, [4.47184, 4.572, 5.6])]
)
def test_the_critics_targets_bootstrap_at_a_time_limit_only(update, terminated, targets, episode):
    algorithm = CentralV(**FROZEN, update=update, gamma=0.9, lam=0.8)
    details = episode(algorithm, [1, 0, 2], [0.5, 1, 3, 4], terminated=terminated).details
    assert details["target"].flatten().tolist() == pytest.approx(targets)
    one_step = [1 + 0.9 * 1 - 0.5, 0.9 * 3 - 1, 2 + 0.9 * 4 * (not terminated) - 3]
    from_targets = [target - value for target, value in zip(targets, [0.5, 1, 3], strict=True)]
    assert details["advantage"].flatten().tolist() == pytest.approx(
        one_step if update == "td" else from_targets
    )


def test_the_td_advantage_can_take_several_steps(episode):
    details = episode(
        CentralV(**FROZEN, update="td", gamma=0.5, td_steps=2), [1, 2, 4], [0, 9, 8, 9], terminated=True
    ).details
    assert details["advantage"].flatten().tolist() == [1 + 2 / 2 + 8 / 4, 2 + 4 / 2 - 9, 4 - 8]


def test_the_actors_loss_is_the_advantage_times_the_joint_log_probability_over_the_agents(episode):
    update = episode(CentralV(**FROZEN, update="a2c", action_gain=1e-9), [3], [1, 0], terminated=True)
    assert update.metrics["actor_loss"] == pytest.approx(-2 * math.log(1 / 4) / 2)
    assert update.metrics["critic_loss"] == pytest.approx(4)
    assert update.metrics["entropy"] == pytest.approx(math.log(2))


@pytest.mark.parametrize(("method", "ratio", "agents"), [(MAPPO, 1.1, 1), (CentralV, 1.21, 2)])
@pytest.mark.parametrize("reward", [1, -1])
def test_ppo_clips_a_gain_but_not_a_loss_for_each_agent_or_for_the_team(
    method, ratio, agents, reward, episode
):
    metrics = episode(
        method(**FROZEN, action_gain=1e-9), [reward], [0, 0], terminated=True, ratio=ratio
    ).metrics
    gain = min(ratio, 1.2) if reward > 0 else -ratio
    assert metrics["actor_loss"] == pytest.approx(-gain / agents, rel=1e-5)
    assert metrics["clip_fraction"] == (ratio > 1.2)


def test_a_clipped_reward_is_what_the_critic_learns(episode):
    details = episode(MAPPO(**FROZEN, reward_clip=2.0, gamma=0), [-9, 1, 5], [0] * 4, terminated=True).details
    assert details["target"].flatten().tolist() == [-2, 1, 2]


def test_a_share_of_the_entropy_bonus_can_be_paid_as_a_reward(episode):
    details = episode(MAPPO(**FROZEN, entropy=4.0, entropy_reward=0.5), [1], [0, 0], terminated=True).details
    assert details["target"].item() == pytest.approx(1 + 2 * math.log(2))  # Each agent chose one of two.


def test_the_huber_loss_is_linear_beyond_its_delta(episode):
    update = episode(MAPPO(**FROZEN, huber_delta=1.0), [3], [0, 0], terminated=True)
    assert update.metrics["critic_loss"] == pytest.approx(2 * (3 - 0.5))


def test_value_clipping_stops_the_critic_at_its_reach(episode):
    losses = [
        episode(MAPPO(**PLAIN, lr=0.1, epochs=30, value_clip=reach), [3], [0, 0], terminated=True).metrics[
            "critic_loss"
        ]
        for reach in (0.2, None)
    ]
    assert losses[0] >= 2.8**2 > 2 * losses[1]


def test_an_agent_that_dies_bootstraps_from_the_others_and_has_no_loss(episode, monkeypatch):
    monkeypatch.setattr(IPPO, "reads", ("state",))
    algorithm = IPPO(**FROZEN, update="a2c", gamma=1, lam=0)
    alive = [[True, True], [True, False], [True, False]]
    update = episode(algorithm, [1, 2], [[0, 0], [5, 99], [0, 0]], terminated=True, n_values=2, alive=alive)
    assert update.details["target"][0].tolist() == [6, 6]
    assert update.metrics["critic_loss"] == pytest.approx((36 + 36 + 9) / 3)


def test_comas_baseline_averages_an_agents_own_actions_and_its_target_follows_the_next(episode):
    values = [[[1, 3], [10, 20]], [[4, 8], [0, 2]], [[7, 7], [9, 9]]]
    algorithm = COMA(**FROZEN, gamma=0.5, lam=0, action_gain=1e-9)
    details = episode(
        algorithm, [1, 0], values, terminated=False, n_values=2, actions=[[0, 1], [1, 0]]
    ).details
    assert details["advantage"].tolist() == [[1 - 2, 20 - 15], [8 - 6, 0 - 1]]
    assert details["target"].tolist() == [[1 + 8 / 2, 1 + 0 / 2], [7 / 2, 9 / 2]]


def test_comas_critic_sees_the_others_actions_but_not_the_agents_own(make_team, random_frame):
    task = make_team()
    critic, frame = COMA().make_policy(task).critic, random_frame(task, 1)
    frames = {name: values[None] for name, values in frame.items()} | {"last_action": torch.zeros(1, 1, 3)}
    one, other = (
        critic(Sequences(frames | {"action": torch.tensor([[[own, 0, 0]]])}, {}))[0] for own in (0, 1)
    )
    assert (one != other).any(-1).flatten().tolist() == [False, True, True]


def test_the_target_critic_is_copied_after_so_many_steps_one_for_each_time(make_team, play):
    policy, learner = build(CentralV(**PLAIN, update="td", target_every=10), make_team())
    rollouts, start = play(policy), policy.critic.head[-1].weight.clone()
    learner.update(next(rollouts))
    assert learner.baseline.critic_steps == 5  # Each environment has five steps in its six places.
    assert learner.baseline.target.network.critic.head[-1].weight.equal(start)
    learner.update(next(rollouts))
    assert learner.baseline.target.network.critic.head[-1].weight.equal(policy.critic.head[-1].weight)


@pytest.mark.parametrize(("lengths", "sizes"), [([5, 5, 5], [3] * 5), ([5, 1, 1], [3, 4])])
def test_no_step_of_the_td_critic_rests_on_a_handful_of_rows(lengths, sizes, make_team, play):
    policy, _ = build(CentralV(**PLAIN, update="td"), make_team())
    batch = next(play(policy))  # Each environment's episode ends at another time.
    batch["valid"] &= batch["valid"].cumsum(0) <= torch.tensor(lengths)
    rollout = Rollout(batch, policy, in_order=False)
    parts = [part.frames["row"][0] for part in rollout.backwards_in_time()]
    assert list(map(len, parts)) == sizes
    assert sorted(torch.cat(parts).tolist()) == list(range(sum(lengths)))
    times = rollout.select(batch["valid"].cumsum(0))
    assert all(times[later].min() >= times[earlier].max() for later, earlier in itertools.pairwise(parts))


@pytest.mark.parametrize("method", [CentralV, IAC])
def test_the_target_critics_values_stand_still_between_copies(method, make_team, play):
    policy, learner = build(method(hidden=(8,), update="td", normalise_obs=True), make_team())
    rollouts = play(policy)
    probe = next(rollouts)
    first = learner.update(probe).details["target"]
    other = next(rollouts)
    learner.update(other | {name: 5 * other[name] + 9 for name in ("reward", "state", "obs")})
    assert policy.value_norm.mean > 3
    assert learner.update(probe).details["target"].equal(first)


@every_method
@pytest.mark.parametrize("with_memory", [False, True])
def test_the_update_sees_the_probabilities_with_which_it_acted(method, with_memory, make_team, play):
    settings = {"epsilon_start": 0.9, "action_gain": 3.0, "chunk_length": 2, "normalise_obs": True}
    algorithm = method(**FROZEN, **settings, **recurrent(method) if with_memory else {}, update="ppo")
    policy, learner = build(algorithm, make_team())
    rollouts, learner.env_steps = play(policy), 10**6  # The schedule has moved on since.
    for _ in range(2):
        assert learner.update(next(rollouts)).metrics["kl"] < 1e-6


@pytest.mark.parametrize("method", [MAPPO, IPPO])
def test_a_recurrent_critic_remembers_from_one_rollout_to_the_next(method, make_team, play):
    algorithm = method(
        **FROZEN,
        critic_encoder="lstm",
        chunk_length=2,
        minibatches=1,
        **{"normalise_state": False} if method is MAPPO else {},
    )
    policy, learner = build(algorithm, make_team())
    batch = next(play(policy, n_slots=8))
    batch["alive"][:] = True
    whole = copy.deepcopy(learner).update(batch)
    halves = [
        {name: values[start : start + len(values) - 3 - (start > 0) * 2] for name, values in batch.items()}
        for start in (0, 5)
    ]
    predictions = torch.cat([learner.update(half).details["prediction"] for half in halves])
    torch.testing.assert_close(predictions, whole.details["prediction"])
    # Each chunk starts from the right memory, so training sees the same values.
    errors = whole.details["prediction"] - whole.details["target"]
    assert whole.metrics["critic_loss"] == pytest.approx(errors.square().mean().item())


@pytest.mark.parametrize(("kind", "remembers"), [("gru", True), ("mlp", False)])
def test_only_a_recurrent_critic_depends_on_an_earlier_state(kind, remembers, make_team, play):
    policy = CentralV(critic_encoder=kind).make_policy(make_team())
    batch = next(play(policy))
    frames = {name: batch[name][:2] for name in ("state", "first", "last_action")}
    before = policy.critic(Sequences(frames, {}))[0][1]
    frames["state"][0] += 1
    assert policy.critic(Sequences(frames, {}))[0][1].equal(before) != remembers


@every_method
@pytest.mark.parametrize("update", ["ppo", "td"])
def test_padding_reaches_nothing_and_all_networks_learn(method, update, make_team, play):
    algorithm = method(hidden=(8,), **recurrent(method), update=update, normalise_obs=True, action_gain=1.0)
    (policy, learner), (twin, other) = build(algorithm, make_team()), build(algorithm, make_team())
    batch, start = next(play(policy)), copy.deepcopy(policy)
    batch["valid"][4:, 0] = False
    dirty = copy.deepcopy(batch)
    for name, values in dirty.items():
        if name != "valid":
            values[len(values) - 2 :, 0] = math.nan if values.is_floating_point() else 77
    assert learner.update(batch).metrics == other.update(dirty).metrics
    for (name, ours), theirs, old in zip(
        policy.named_parameters(), twin.parameters(), start.parameters(), strict=True
    ):
        assert ours.equal(theirs) and not ours.equal(old), name


@pytest.mark.parametrize("field", ["obs", "state", "common.pair", "reward"])
def test_nan_in_a_real_step_is_named_and_harms_nothing(field, make_team, play):
    policy, learner = build(MACKRL(**PLAIN), make_team())
    batch, before = next(play(policy)), copy.deepcopy(policy.state_dict())
    batch[field][-1, 1] = math.nan
    with pytest.raises(FloatingPointError, match=field):
        learner.update(batch)
    torch.testing.assert_close(policy.state_dict(), before, atol=0, rtol=0)


def test_nan_can_be_read_as_zero_in_a_copy_with_one_warning(make_team, play, random_frame):
    task, algorithm = make_team(), MACKRL(**PLAIN, nan_inputs="zero")
    (policy, learner), (_, other) = build(algorithm, task), build(algorithm, task)
    batch, frame = next(play(policy)), random_frame(task, 1)
    batch["obs"][1, 0, 0, 0], frame["obs"][0, 0, 0] = 0, math.nan
    expected = other.update(batch).metrics
    batch["obs"][1, 0, 0, 0] = math.nan
    with pytest.warns(UserWarning, match="'obs' holds NaN") as warned:
        assert learner.update(batch).metrics == expected
        policy.act(frame)
    assert len(warned) == 1
    assert batch["obs"].isnan().any() and frame["obs"].isnan().any()
    with pytest.raises(FloatingPointError, match="nan_inputs"):
        MACKRL().make_policy(task).act(frame)


def test_a_non_finite_gradient_is_skipped_and_counted(make_team, play):
    policy, learner = build(MAPPO(**PLAIN, update="a2c"), make_team())
    weight = policy.actor.head.scores[-1].weight
    before = weight.clone()
    weight.register_hook(lambda gradient: gradient * math.inf)
    assert learner.update(next(play(policy))).metrics["skipped"] == 1
    assert weight.equal(before)


def test_a_single_step_with_no_spread_stays_finite(episode):
    update = episode(MAPPO(hidden=(8,)), [0], [0, 0], terminated=True)
    assert all(map(math.isfinite, update.metrics.values()))


@every_method
def test_a_saved_policy_acts_alike_without_the_state(method, make_team, play, random_frame, tmp_path):
    task = make_team()
    policy, learner = build(
        method(hidden=(8,), **recurrent(method), normalise_obs=True, action_gain=3.0), task
    )
    learner.update(next(play(policy)))
    save_policy(policy, tmp_path / "policy")
    frame = random_frame(task, 30)
    del frame["state"]
    actions = load_policy(tmp_path / "policy").act(frame).actions
    assert actions.equal(policy.act(frame).actions)
    assert frame["action_mask"].gather(-1, actions.unsqueeze(-1)).all()
