import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from marl_algos import DCG, DCGS, VDN, load_policy, save_policy

ACT_ON_A_SAVED_FRAME = """
import sys, safetensors.torch, marl_algos
policy = marl_algos.load_policy(sys.argv[1])
print(policy.act(safetensors.torch.load_file(sys.argv[2])).actions.tolist())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.safetensors"


@pytest.fixture
def save_trained(path, make_batch):
    def save(algorithm, task):
        policy = algorithm.make_policy(task, seed=5)
        algorithm.make_learner(policy).update(make_batch(task, [3, 2]))
        save_policy(policy, path)
        return policy

    return save


@pytest.fixture
def check_round_trip(path, save_trained, make_frame):
    def check(algorithm, task):
        policy = save_trained(algorithm, task)
        loaded, frame = load_policy(path), make_frame(task, 50)
        assert loaded.algorithm == algorithm
        assert loaded.task == policy.task
        assert_close(loaded.state_dict(), policy.state_dict(), rtol=0, atol=0)
        assert_close(loaded.act(frame), policy.act(frame), rtol=0, atol=0)

    return check


@pytest.mark.parametrize("sharing", ["all", "heads", "none"])
@pytest.mark.parametrize("encoder", ["mlp", "gru", "lstm"])
def test_every_method_loads_as_it_was_saved(method, encoder, sharing, task, check_round_trip):
    check_round_trip(
        method(encoder=encoder, sharing=sharing, normalise_obs=True, normalise_reward=True), task
    )


@pytest.mark.parametrize("sharing", ["all", "none"])
@pytest.mark.parametrize(
    "settings",
    [{"graph": 4}, {"graph": ((2, 0),)}, {"graph": "empty"}, {"rank": 2}, {"head_hidden": (6,)}],
    ids=str,
)
def test_every_graph_and_payoff_head_loads_as_it_was_saved(settings, sharing, make_task, check_round_trip):
    check_round_trip(DCGS(hidden=(8,), sharing=sharing, **settings), make_task(5))


def test_images_objective_weights_and_numpy_sizes_survive(make_task, check_round_trip):
    task = make_task(np.int64(2), np.int64(3), n_objectives=2, image=(3, 7, 7))
    check_round_trip(VDN(weights=(0.25, 1.0)), task)


def test_a_moved_file_gives_the_same_actions_in_a_fresh_process(path, task, save_trained, make_frame):
    policy, frame = save_trained(DCG(graph=2, normalise_obs=True), task), make_frame(task, 50)
    moved, frame_path = path.rename(path.with_name("moved")), path.with_name("frame")
    safetensors.torch.save_file(frame, frame_path)
    printed = subprocess.check_output([sys.executable, "-c", ACT_ON_A_SAVED_FRAME, moved, frame_path])
    assert json.loads(printed) == policy.act(frame).actions.tolist()


def test_notes_come_back_and_survive_a_second_save(path, task):
    save_policy(VDN().make_policy(task), path, notes={"steps": 7})
    save_policy(load_policy(path), path)
    assert load_policy(path).notes == {"steps": 7}


def test_a_failed_save_leaves_the_previous_file_and_nothing_else(path, task, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    save_policy(VDN().make_policy(task), path)
    previous = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save_policy(DCG().make_policy(task), path)
    assert path.read_bytes() == previous
    assert list(path.parent.iterdir()) == [path]


def test_missing_cut_and_foreign_files_are_named(path, task):
    with pytest.raises(FileNotFoundError, match=path.name):
        load_policy(path)
    with pytest.raises(IsADirectoryError, match="is a folder"):
        load_policy(path.parent)
    save_policy(VDN().make_policy(task), path)
    for content in (path.read_bytes()[:-10], b"", safetensors.torch.save({"weight": torch.zeros(1)})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            load_policy(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade marl-algos"),
        ({"algorithm": "plug-in"}, "Import the package that defines it"),
        ({"settings": {"new_setting": 1}}, "newer release.*new_setting"),
        ({"settings": {"hidden": [3]}}, "is damaged"),
        ({"settings": {"hidden": [8192] * 9}}, "is damaged.*the file holds only"),
        ({"notes": {"score": 9}}, "do not match its checksum"),
    ],
)
def test_a_header_that_this_release_cannot_follow_is_explained(change, message, path, task):
    policy = VDN().make_policy(task)
    save_policy(policy, path)
    with safetensors.safe_open(path, framework="pt") as file:
        header = json.loads(file.metadata()["marl"])
    safetensors.torch.save_file(policy.state_dict(), path, {"marl": json.dumps(header | change)})
    with pytest.raises(ValueError, match=message):
        load_policy(path)


def test_settings_given_as_lists_inside_a_tuple_equal_those_that_are_loaded(task, path):
    algorithm = DCG(graph=([0, 1], [1, 2]), hidden=(8,))
    save_policy(algorithm.make_policy(task), path)
    assert load_policy(path).algorithm == algorithm


def test_a_policy_knows_where_it_was_loaded_to(task, path):
    save_policy(VDN(hidden=(8,)).make_policy(task), path)
    assert load_policy(path, device="meta").device == torch.device("meta")
