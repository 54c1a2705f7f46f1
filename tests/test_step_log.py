"""The record of each step with its preference: in callbacks, in files, and from the commands."""

import json
from collections import defaultdict

import numpy as np
import pytest

from marl_runner import Callback, StepLog, UsageError, evaluate, resume
from marl_runner.cli import main
from toys import HERE, Fork, short_run

TINY = {"algo.head_hidden": [8], "front.preferences": 3, "front.episodes": 1}


def fork_run(out, settings=None, **arguments):
    arguments = {"algo": "envelope", "env": f"{HERE}:Fork", "steps": 32, **arguments}
    return short_run(out, TINY | (settings or {}), **arguments)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def episodes_in(path):
    episodes = defaultdict(list)
    for row in read(path):
        episodes[row["episode"]].append(row)
    return list(episodes.values())


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run that plays greedily and never learns, so that its saved policy made every step."""
    folder = tmp_path_factory.mktemp("recorded")
    greedy = {"algo.epsilon_start": 0, "algo.epsilon_end": 0, "update.every": 1000}
    log = StepLog(folder / "steps.jsonl", observations=True)
    return fork_run(folder / "run", greedy, callbacks=[log]), folder / "steps.jsonl"


def test_every_training_step_is_recorded_under_its_episodes_preference(recorded):
    episodes = episodes_in(recorded[1])
    assert len(episodes) == len({tuple(first["preference"]) for first, _ in episodes}) == 16
    for first, second in episodes:
        assert (first["preference"], first["copy"]) == (second["preference"], second["copy"])
        assert sum(first["preference"]) == pytest.approx(1)
        assert (first["obs"], first["reward"], first["terminated"]) == ([[1, 0, 0]], [0, 0], False)
        assert second["reward"] == Fork.leaves[first["action"][0], second["action"][0]].tolist()
        assert (second["terminated"], second["truncated"]) == (True, False)


@pytest.mark.slow
def test_a_recorded_preference_gives_the_recorded_actions_again(recorded):
    for episode in episodes_in(recorded[1]):
        steps = []
        evaluate(recorded[0], episodes=1, preference=episode[0]["preference"], on_step=steps.append)
        assert [step.actions[0].tolist() for step in steps] == [row["action"] for row in episode]


def test_eval_records_the_front_and_then_the_probe(recorded, tmp_path, capfd):
    words = ["eval", str(recorded[0].folder), "--episodes", "2", "--json", "--record"]
    whole, one = tmp_path / "new" / "whole.jsonl", tmp_path / "one.jsonl"
    assert main([*words, str(whole)]) == 0
    scores, episodes = json.loads(capfd.readouterr().out), episodes_in(whole)
    preferences = np.array([episode[0]["preference"] for episode in episodes])
    returns = np.array([episode[1]["reward"] for episode in episodes])
    assert sorted(preferences[:3].tolist()) == [[0, 1], [0.5, 0.5], [1, 0]]
    assert 0.99 * (preferences * returns)[:3].sum(1).mean() == pytest.approx(scores["mean_utility"])
    assert (preferences[3:].tolist(), returns[3:].tolist()) == ([[0.5, 0.5]] * 2, scores["returns"])

    assert main([*words, str(one), "--preference", "3,1"]) == 0
    assert [row["preference"] for row in read(one)] == [[0.75, 0.25]] * 4


@pytest.mark.slow
def test_ols_plays_each_round_under_that_rounds_weight(tmp_path):
    class Watch(Callback):
        def on_step(self, trainer, step):
            played.append(step.preference.tolist())

    played = []
    fork_run(tmp_path, {"algo.round_steps": 16}, algo="ols", callbacks=[Watch()])
    assert played == [[[1, 0]] * 4] * 4 + [[[0, 1]] * 4] * 4


@pytest.mark.slow
def test_a_resumed_run_drops_what_followed_its_checkpoint_and_goes_on(tmp_path):
    whole, parts = tmp_path / "whole.jsonl", tmp_path / "parts.jsonl"
    fixed = {"algo.homotopy_steps": 48, "update.every": 4}
    fork_run(tmp_path / "whole", fixed, steps=48, callbacks=[StepLog(whole)])
    run = fork_run(tmp_path / "parts", fixed, steps=20, callbacks=[StepLog(parts)])  # In mid-episode.
    for leftover, steps in ((whole.read_text()[:-30], 28), (None, 48)):
        parts.write_text(leftover or parts.read_text() + '{"st')
        assert main(["resume", str(run.folder), "--steps", str(steps), "--record", str(parts)]) == 0
    assert parts.read_text() == whole.read_text()


@pytest.mark.slow
def test_a_scalar_policy_has_no_preference_to_record(tmp_path):
    words = [
        "train",
        "--algo",
        "vdn",
        "--env",
        f"{HERE}:Relay",
        "--steps",
        "32",
        "--out",
        str(tmp_path / "r"),
    ]
    assert main([*words, "--set", "collect.envs=4", "--record", str(path := tmp_path / "steps.jsonl")]) == 0
    assert [list(row) for row in read(path)] == [
        ["step", "copy", "episode", "action", "reward", "terminated", "truncated"]
    ] * 32


@pytest.mark.parametrize("text", ["my notes\n", "no line break", '{"step": 99, "eval/return_mean": 1}\n'])
def test_another_file_is_never_overwritten(recorded, tmp_path, text):
    (path := tmp_path / "notes.txt").write_text(text)
    with pytest.raises(UsageError, match="never overwritten"):
        evaluate(recorded[0], episodes=1, on_step=StepLog(path).write)
    with pytest.raises(UsageError, match="not the record of a run"):
        resume(recorded[0], callbacks=[StepLog(path)], progress=False)
    assert path.read_text() == text


def test_a_path_that_cannot_be_written_is_named(recorded, tmp_path):
    for path, message in ((tmp_path, "not a plain file"), (recorded[1] / "inside", "Cannot record in")):
        with pytest.raises(UsageError, match=message):
            evaluate(recorded[0], episodes=1, on_step=StepLog(path).write)
