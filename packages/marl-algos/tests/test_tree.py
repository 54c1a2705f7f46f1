"""MACKRL's joint policy."""

import itertools
import logging

import pytest
import torch

from marl_algos import CKJAL, IPPO, JAL, MACKRL, VDN, CentralV, LoneAgent, load_policy, save_policy
from marl_algos.heads.partitions import all_partitions, count_partitions, sample_partitions
from marl_algos.parts import Sequences

SHARP = {"hidden": (8,), "common_hidden": (8,), "action_gain": 3.0, "delegate_bias": 2.0}
EXPLORING = {"epsilon_start": 0.3, "pair_epsilon": (0.2, 0.2), "team_epsilon": (0.1, 0.1)}
RECURRENT = {"encoder": "gru", "pair_encoder": "lstm", "team_encoder": "gru"}


def distribution(policy, frame):
    stored = policy.act(frame, explore_at=0).stored
    return policy.actor(Sequences({name: values[None] for name, values in (frame | stored).items()}, {}))[0]


def every_probability(policy, frame):
    """Return [U^A] for a frame of one environment."""
    actions = torch.tensor(list(itertools.product(range(policy.task.n_actions), repeat=policy.task.n_agents)))
    repeated = {name: values.expand(len(actions), *values.shape[1:]) for name, values in frame.items()}
    return distribution(policy, repeated).log_prob(actions).sum(-1).exp().detach()


def test_partitions_have_their_counts_and_order():
    counts = [1, 1, 3, 3, 15, 15, 105, 105, 945, 945]
    assert [count_partitions(n) for n in range(1, 11)] == counts
    assert [len(all_partitions(n).unique(dim=0)) for n in range(1, 11)] == counts
    assert all_partitions(3).tolist() == [[0, 2, 1], [2, 1, 0], [1, 0, 2]]  # 12, 02, 01
    assert all_partitions(4).tolist() == [[1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]]  # 01|23, 02|13, 03|12


def test_subsampled_partitions_are_distinct_and_uniform():
    assert len(sample_partitions(5, 14).unique(dim=0)) == 14
    assert sample_partitions(5, 99).tolist() == all_partitions(5).tolist()
    _, counts = torch.cat([sample_partitions(5, 1) for _ in range(3000)]).unique(dim=0, return_counts=True)
    assert len(counts) == 15
    assert counts.tolist() == pytest.approx([200] * 15, abs=50)


@pytest.mark.parametrize("n_agents", [2, 3, 4, 5])
@pytest.mark.parametrize("settings", [{}, EXPLORING, {"partitions": 2, "delegate": "freely"}])
@pytest.mark.parametrize("copies", [1, 2])
def test_the_probability_sums_to_one_over_the_legal_joint_actions(
    n_agents, settings, copies, make_team, random_frame
):
    task = make_team(n_agents, copies=copies)
    policy, frame = MACKRL(**SHARP, **settings).make_policy(task), random_frame(task, 1)
    legal = torch.cartesian_prod(*frame["action_mask"][0]).all(-1)
    assert every_probability(policy, frame)[legal].sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("n_agents", "copies"), [(4, 1), (5, 1), (3, 2)])
def test_sampled_frequencies_match_it(n_agents, copies, make_team, random_frame):
    task = make_team(n_agents, 2, copies)
    policy = MACKRL(**SHARP | {"delegate_bias": -1.0}, **EXPLORING).make_policy(task)
    frame = {
        name: values.fill_(True) if values.dtype == torch.bool else values
        for name, values in random_frame(task, 1).items()
    }
    many = {name: values.expand(20_000, *values.shape[1:]) for name, values in frame.items()}
    index = policy.act(many, explore_at=0).actions @ 2 ** torch.arange(n_agents).flip(0)
    frequencies = index.bincount(minlength=2**n_agents) / len(index)
    torch.testing.assert_close(frequencies, every_probability(policy, frame), atol=0.012, rtol=0)


@pytest.mark.parametrize(
    ("algorithm", "n_agents", "copies"),
    [
        (MACKRL(**SHARP, **EXPLORING), 5, 1),
        (MACKRL(**SHARP, **RECURRENT, partitions=2), 4, 1),
        (MACKRL(**SHARP, **RECURRENT, delegate="freely"), 3, 2),
        (CKJAL(action_gain=3.0, encoder="gru"), 3, 1),
        (IPPO(action_gain=3.0, encoder="gru"), 2, 1),
    ],
)
@pytest.mark.parametrize("explore_at", [None, 0])
def test_agents_that_act_alone_choose_the_central_joint_action(
    algorithm, n_agents, copies, explore_at, make_team, random_frame
):
    task = make_team(n_agents, copies=copies)
    policy, memory = algorithm.make_policy(task), None
    agents = [LoneAgent(policy, index) for index in range(n_agents)]
    for seed in (7, 2**62 + 1):
        alive = torch.ones(1, n_agents, dtype=torch.bool)
        for agent in agents:
            agent.reset(seed)
        for step in range(8):
            frame = random_frame(task, 1, step == 0)
            alive = frame["alive"] = alive & (frame["alive"] | (step < 5))
            actions, memory, _ = policy.act(frame | {"seed": [seed]}, memory, explore_at=explore_at)
            assert [agent.act(agent.view(frame), explore_at=explore_at) for agent in agents] == actions[
                0
            ].tolist()


def test_an_agents_view_holds_nothing_of_what_only_others_know(make_team, random_frame):
    task = make_team(3, copies=2)
    agent, frame = LoneAgent(MACKRL().make_policy(task), 1), random_frame(task, 1)
    frame["obs"][:, [0, 2]] = frame["state"][:] = torch.nan
    frame["common.pair"][0, [0, 1, 1, 2], [0, 0, 1, 1]] = torch.nan  # All but its copies of 01 and 12.
    assert all((values == values).all() for values in agent.view(frame).values())


@pytest.mark.parametrize("method", [JAL, VDN])
def test_other_policies_are_not_run_alone(method, make_team):
    with pytest.raises(ValueError, match=f"{method.name} is none"):
        LoneAgent(method().make_policy(make_team()), 0)


def test_always_delegating_is_central_v(make_team, random_frame):
    task = make_team(5)
    tree = MACKRL(**SHARP, delegate="always").make_policy(task)
    plain = CentralV(hidden=(8,)).make_policy(task)
    plain.actor.load_state_dict(tree.actor.state_dict(), strict=False)
    frame = random_frame(task, 50) | {"seed": torch.arange(50)}
    ours, theirs = tree.act(frame, explore_at=0), plain.act(frame, explore_at=0)
    assert ours.actions.tolist() == theirs.actions.tolist()
    torch.testing.assert_close(ours.stored["log_prob"], theirs.stored["log_prob"])


@pytest.mark.parametrize(("bias", "share"), [(0.0, 1 / 26), (1.5, 0.152016)])
def test_the_bias_raises_the_share_of_delegating_and_a_pair_without_knowledge_must(
    bias, share, make_team, random_frame
):
    task = make_team(2, 5)
    frame = random_frame(task, 2)
    for name in ("alive", "action_mask", "common.pair_mask"):
        frame[name][:] = True
    frame["common.known"][:, 0, 0] = torch.tensor([True, False])
    metrics = distribution(MACKRL(delegate_bias=bias, action_gain=1e-9).make_policy(task), frame).metrics()
    assert metrics["chosen_delegation_rate"].item() == pytest.approx(share, abs=1e-6)
    assert metrics["delegation_rate"].item() == pytest.approx((share + 1) / 2, abs=1e-6)


def test_an_action_that_is_not_commonly_known_to_be_legal_is_reached_only_by_delegating(
    make_team, random_frame
):
    task = make_team(2, 2)
    frame = random_frame(task, 1)
    for name in ("alive", "action_mask", "common.pair_mask", "common.known"):
        frame[name][:] = True
    frame["common.pair_mask"][0, 0, 1, 1] = False
    probabilities = every_probability(MACKRL(action_gain=1e-9).make_policy(task), frame)
    # Delegate, 00 and 10 have a third each, and delegating spreads its own over all four.
    assert probabilities.tolist() == pytest.approx([5 / 12, 1 / 12, 5 / 12, 1 / 12])


@pytest.mark.parametrize(("named", "partners"), [("first", [1, 0, 3, 2]), ([[3, 0], [1, 2]], [3, 2, 1, 0])])
def test_a_fixed_partition_has_only_its_controllers_and_no_selector_to_train(
    named, partners, make_team, play
):
    policy = MACKRL(partitions=named).make_policy(make_team(4))
    assert policy.actor.pairing.partners.tolist() == [partners]
    assert len(policy.actor.pairing.members) == 2
    before = policy.actor.team_head[-1].weight.clone(), policy.actor.pair_head[-1].weight.clone()
    policy.algorithm.make_learner(policy).update(next(play(policy)))
    assert policy.actor.team_head[-1].weight.equal(before[0])
    assert not policy.actor.pair_head[-1].weight.equal(before[1])


def test_subsampled_partitions_are_saved(make_team, random_frame, tmp_path):
    task, algorithm = make_team(6), MACKRL(**SHARP, **RECURRENT, partitions=3)
    policy, frame = algorithm.make_policy(task, seed=5), random_frame(task, 40)
    assert not policy.actor.pairing.partners.equal(algorithm.make_policy(task, seed=0).actor.pairing.partners)
    save_policy(policy, tmp_path / "policy")
    assert load_policy(tmp_path / "policy").act(frame).actions.equal(policy.act(frame).actions)


def test_a_large_team_is_subsampled_with_a_message_and_its_probability_does_not_underflow(
    make_team, random_frame, caplog
):
    task = make_team(60, 12)
    with caplog.at_level(logging.INFO, "marl"):
        policy = MACKRL(hidden=(4,), common_hidden=(4,)).make_policy(task)
    assert "105 random ones" in caplog.text
    log_prob = policy.act(random_frame(task, 1), explore_at=0).stored["log_prob"].item()
    assert -60 * torch.tensor(12).log() < log_prob < -90  # Below the smallest normal float32.


@pytest.mark.parametrize(
    ("algorithm", "n_agents", "message"),
    [
        (MACKRL(partitions="all"), 30, "Draw some"),
        (MACKRL(partitions=((0, 1), (1, 2))), 4, "2 pairs of distinct agents"),
        (MACKRL(), 1, "only one"),
        (JAL(), 30, r"3\^30 joint actions"),
        (CKJAL(), 10, "limit is 20,000"),
    ],
)
def test_a_team_that_does_not_fit_is_refused(algorithm, n_agents, message, make_team):
    with pytest.raises(ValueError, match=message):
        algorithm.make_policy(make_team(n_agents))


def test_a_task_without_common_knowledge_is_refused(task):
    with pytest.raises(ValueError, match=r"common\.pair"):
        MACKRL().make_policy(task)


def test_each_level_has_its_own_schedule():
    def epsilons(settings, step):
        return [schedule(step) for schedule in settings.make_epsilons()]

    settings = MACKRL(epsilon_start=0.5, epsilon_end=0.01, epsilon_schedule="exp", pair_epsilon=(0.2, 0.1))
    assert epsilons(settings, 7525) == [0.5, 0.2, 0]
    assert epsilons(settings, 7526)[0] < 0.5
    assert epsilons(settings, 25_000)[0] == pytest.approx(0.1)
    assert epsilons(settings, 10**6) == [0.01, 0.1, 0]
    assert epsilons(MACKRL(team_epsilon=(1, 0), team_epsilon_steps=4), 1) == [0, 0, 0.75]


def test_an_exponential_fall_to_zero_is_warned_of():
    with pytest.warns(UserWarning, match="from 0.5 to 0 reaches 0 after one step"):
        pair = MACKRL(pair_epsilon=(0.5, 0), pair_epsilon_schedule="exp").make_epsilons()[1]
    assert pair(1) == 0


def test_each_level_explores_by_a_schedule_of_its_own(make_team, random_frame):
    own = {"epsilon_start": 0.5, "epsilon_end": 0.01, "epsilon_steps": 100, "epsilon_schedule": "exp"}
    pair = {"pair_epsilon": (0.4, 0.2), "pair_epsilon_steps": 200, "pair_epsilon_schedule": "linear"}
    team = {"team_epsilon": (1, 0.0016), "team_epsilon_steps": 200}
    task = make_team(3)

    def shares(**changes):
        policy = MACKRL(**own | pair | team | changes).make_policy(task)
        return policy.act(random_frame(task, 1), explore_at=50).stored["epsilon"][0].tolist()

    assert shares() == pytest.approx([0.1, 0.35, 0.2])  # 0.01 ** (1 / 2), and 0.0016 ** (1 / 4).
    assert shares(epsilon_schedule="linear", team_epsilon_schedule="exp") == pytest.approx([0.255, 0.35, 0.2])
