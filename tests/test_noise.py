"""Noise on the agents' inputs at test time."""

import json
import math

import numpy as np
import pytest
import torch

from marl_algos import MACKRL, Algorithm, CentralV, LoneAgent
from marl_envs import make_env
from marl_runner import UsageError, evaluate
from marl_runner.cli import main
from marl_runner.evaluation.playing import play, sampling
from toys import HERE, short_run

pytestmark = pytest.mark.usefixtures("no_figures")

SHARP = {"hidden": (8,), "action_gain": 10.0}


def made(algorithm: Algorithm, env):
    torch.manual_seed(0)
    return algorithm.make_policy(env.spec)


def watched(policy, monkeypatch):
    """Return a list that gets each frame on which `policy` acts."""
    frames, act = [], policy.act
    monkeypatch.setattr(policy, "act", lambda frame, *a, **k: frames.append(frame) or act(frame, *a, **k))
    return frames


def test_each_agents_copy_has_noise_of_its_own_and_flags_have_none(monkeypatch):
    env, steps = make_env("stag-hunt", 500, args={"max_steps": 1}), []
    frames = watched(policy := made(MACKRL(), env), monkeypatch)
    play(policy, env, range(500), steps.append, noise=0.3)
    true = steps[0].frame
    for name in ("obs", "common.team", "common.pair"):
        errors = np.array([(frame[name] - true[name]).ravel() for frame in frames])
        assert errors.std(1) == pytest.approx([0.3] * 4, abs=0.015)
        assert errors.mean(1) == pytest.approx([0] * 4, abs=0.02)
        if name != "obs":  # There each agent has its own row.
            assert np.corrcoef(errors) == pytest.approx(np.eye(4), abs=0.06)
    for name in ("action_mask", "alive", "common.known", "common.pair_mask"):
        assert all((frame[name] == true[name]).all() for frame in frames)


def test_partners_disagree_as_often_as_their_copies_do():
    # Both attack where their copy is the larger, so each is right with probability Phi(1 / (sd sqrt 2)).
    env, steps = make_env("stag-hunt", 4000, args={"pairs": 1, "max_steps": 1}), []
    policy = made(MACKRL(common_hidden=(2,), norm="none"), env)
    (first,) = (module for module in policy.actor.pair_encoder.modules() if hasattr(module, "weight"))
    (last,) = (module for module in policy.actor.pair_head.modules() if hasattr(module, "weight"))
    with torch.no_grad():
        first.weight.copy_(torch.eye(2, 7)), first.bias.fill_(10), last.weight.zero_(), last.bias.zero_()
        last.weight[1 + 2 * 4 + 2, 0] = last.weight[1 + 3 * 4 + 3, 1] = 1
    assert {episode.total.item() for episode in play(policy, env, range(100))} == {6}
    play(policy, env, range(4000), steps.append, noise=0.5)
    right, (one, other) = (1 + math.erf(1)) / 2, steps[0].actions.T
    assert (one != other).mean() == pytest.approx(2 * right * (1 - right), abs=0.015)


@pytest.mark.parametrize("sample", [False, True])
def test_the_team_plays_as_lone_agents_do_on_their_copies(sample, monkeypatch):
    env, steps = make_env("stag-hunt"), []
    memories = {"encoder": "gru", "pair_encoder": "gru", "team_encoder": "gru", "common_hidden": (8,)}
    policy = made(MACKRL(**SHARP, **memories), env)
    frames = watched(policy, monkeypatch)
    play(policy, env, [3], steps.append, noise=1.0, acting=sampling(policy, 5) if sample else {})
    monkeypatch.undo()
    for index in range(4):
        agent = LoneAgent(policy, index)
        agent.reset(int(torch.randint(2**62, (1,), generator=torch.Generator().manual_seed(5))))
        alone = [agent.act(agent.view(own), explore_at=0 if sample else None) for own in frames[index::4]]
        assert alone == [step.actions[0, index] for step in steps]


@pytest.mark.parametrize("algorithm", [MACKRL(**SHARP), CentralV(**SHARP)], ids=["mackrl", "central-v"])
def test_an_episodes_noise_depends_on_its_seed_alone(algorithm):
    policy = made(algorithm, make_env("stag-hunt"))

    def returns(copies, noise):
        episodes = play(policy, make_env("stag-hunt", copies), range(6), noise=noise)
        return [episode.total.item() for episode in episodes]

    assert returns(6, 1.0) == returns(4, 1.0) != returns(6, 0.0) == returns(6, 1e-9)


def test_an_image_stays_in_bytes_and_its_noise_is_a_share_of_their_range(monkeypatch):
    env, steps = make_env(f"{HERE}:BrightSide", 50), []
    frames = watched(policy := made(CentralV(hidden=(8,)), env), monkeypatch)
    play(policy, env, range(50), steps.append, noise=0.1)
    seen, true = frames[0]["obs.image"], steps[0].frame["obs.image"]
    assert seen.dtype == np.uint8
    errors = seen.astype(float) - true
    assert errors[(true >= 180) & (true < 200)].std() == pytest.approx(25.5, abs=1.5)
    assert abs(errors).max() < 128  # It is clipped, and does not wrap around.


def test_eval_takes_it_and_says_so(tmp_path, capsys):
    run = short_run(tmp_path, algo="vdn", env="cue", steps=40)
    assert main(["eval", str(tmp_path), "--noise", "2", "--json"]) == 0
    scores, plain = json.loads(capsys.readouterr().out), evaluate(run)
    assert scores == evaluate(run, noise=2) and scores["noise"] == 2
    assert "noise" not in plain and scores["returns"] != plain["returns"]
    assert main(["eval", str(tmp_path), "--noise", "0.5", "--episodes", "2"]) == 0
    assert "under noise of 0.5" in capsys.readouterr().out


@pytest.mark.slow
def test_a_front_is_played_under_it_and_not_computed(tmp_path):
    settings = {"front.preferences": 5, "algo.last_action": False}
    run = short_run(tmp_path, settings, algo="envelope", env="dialogue", steps=40)
    for choice in ({}, {"preference": [0.5, 0.5]}):
        plain, noisy = (evaluate(run, episodes=20, noise=noise, **choice) for noise in (0, 100))
        assert plain["mean_utility"] != noisy["mean_utility"] and plain["returns"] != noisy["returns"]


@pytest.mark.parametrize("noise", [-0.1, math.nan, math.inf, 1e7, "much", True, None])
def test_other_than_a_standard_deviation_is_refused_at_once(noise, tmp_path):
    with pytest.raises(UsageError, match=r"noise=.* must be"):
        evaluate(tmp_path / "missing", noise=noise)
