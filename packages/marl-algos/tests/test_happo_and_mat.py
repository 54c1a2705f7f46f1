import copy
import math

import pytest
import torch
from torch.testing import assert_close

from marl_algos import HAPPO, MAPPO, MAT, LoneAgent
from marl_algos.parts import Sequences, Sizes

MIXED = {"reals": (2, 0, 1), "choices": ((3, 2), (4,), ())}


def test_each_agents_final_ratio_scales_the_advantage_of_those_after_it(make_team, play):
    algorithm = HAPPO(hidden=(8,), epochs=1, minibatches=1)
    learner = algorithm.make_learner(policy := algorithm.make_policy(make_team(), seed=0))
    batch, seen = next(play(policy)), []
    # With these as the stored probabilities, and no step taken, the ratios are 1.1, 0.8 and 1.
    batch["log_prob"] = batch["log_prob"] - torch.tensor([math.log(1.1), math.log(0.8), 0])
    learner.order = lambda: range(3)
    learner.descend = lambda losses, parts, **_: seen.append(next(iter(parts)).frames)
    learner.minibatches = lambda rollout: [(whole := rollout.whole())._replace(frames=dict(whole.frames))]
    advantage = learner.update(batch).details["advantage"]
    second_lives = batch["alive"][:-1][batch["valid"]][:, 1:2]
    assert not second_lives.all()
    for frames, factor in zip(seen[1:], [1, 1.1, torch.where(second_lives, 0.88, 1.1)], strict=True):
        assert_close(frames["advantage"][0], factor * advantage)


@pytest.mark.parametrize("settings", [{}, {"encoder": "gru"}, {"messages": "mean"}])
def test_an_agents_epochs_move_no_other_agent(settings, make_team, play):
    algorithm = HAPPO(hidden=(8,), **settings)
    learner = algorithm.make_learner(policy := algorithm.make_policy(make_team(), seed=0))
    learner.update(next(rollouts := play(policy)))  # Now every weight has momentum.
    before, learner.order = copy.deepcopy(policy.actor.state_dict()), lambda: [1]
    learner.update(next(rollouts))
    moved = {
        name.split(".")[2] for name, own in policy.actor.state_dict().items() if not own.equal(before[name])
    }
    assert moved == {"1"}


def test_the_order_is_drawn_anew_and_shared_weights_are_refused(task):
    learner, orders = HAPPO().make_learner(HAPPO().make_policy(task, seed=0)), set()
    for learner.n_updates in range(60):
        orders.add(tuple(learner.order()))
    assert len(orders) == 6
    with pytest.raises(ValueError, match="sharing=all would let one agent's update move the others"):
        HAPPO(sharing="all")


def frames_of(task, n_rows=6):
    team = (1, n_rows, task.n_agents)
    flags = {name: torch.ones(team, dtype=torch.bool) for name in ("alive", "first")}
    return {"obs": torch.randn(*team, 5), "action_mask": torch.ones(*team, task.n_actions).bool(), **flags}


def test_happo_counts_only_the_real_numbers_that_an_agent_has():
    task = Sizes(3, 6, 1, 6, {"obs": (5,)}, action_parts=MIXED)
    ours, theirs = (kind(action_gain=1e-9, last_action=False).make_policy(task) for kind in (HAPPO, MAPPO))
    frames = Sequences(frames_of(task), {})
    assert_close(ours.actor(frames).distribution.entropy(), theirs.actor(frames).distribution.entropy())


@pytest.mark.parametrize("parts", [None, MIXED], ids=["discrete", "mixed"])
def test_mat_gives_the_same_probabilities_in_turn_and_in_one_pass(parts):
    task = Sizes(3, 6, 1, 6, {"obs": (5,)}, action_parts=parts)
    actor, frames = MAT(action_gain=1.0).make_policy(task, seed=0).actor, Sequences(frames_of(task), {})
    in_turn = actor(frames).distribution
    actions = in_turn.choose(torch.rand(6, len(actor.nodes(3))))
    at_once = actor(frames).distribution.log_prob(actions.clone())
    assert_close(in_turn.log_prob(actions), at_once)

    # What agent 1 does bears on the agent after it, and on no distribution up to its own.
    other, changed = actor(frames).distribution, actions.clone()
    choices = changed[:, 1] if parts is None else changed[:, 1, 0]
    choices.copy_((choices + 1) % 4)
    log_prob = other.log_prob(changed)
    assert_close(other.entropy()[:, :2], in_turn.entropy()[:, :2])
    assert_close(log_prob[:, 0], at_once[:, 0])
    assert (log_prob[:, 2] != at_once[:, 2]).all()


@pytest.mark.parametrize("algorithm", [MAT(), MAPPO(messages="mean")], ids=["mat", "messages"])
def test_an_agent_that_hears_from_others_cannot_act_alone(algorithm, task):
    assert algorithm.result_labels["execution"] != "decentralised"
    with pytest.raises(ValueError, match="decentralised"):
        LoneAgent(algorithm.make_policy(task), 0)
