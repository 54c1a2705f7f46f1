"""Every algorithm on a pretend accelerator, under CUDA's rules and under MPS's, which also forbid float64."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import backend_registration

from marl_runner import UsageError
from marl_runner.devices import resolve_device
from marl_runner.registry import ALGORITHMS
from marl_runner.training.peers import Peers
from own_parts import Plain, Remembering, Whole
from test_every_algorithm import config_for

GRAPH = {"encoder": "graph", "graph_width": 4, "graph_hidden": [4]}
BY_ERROR = {"run": {"replay.priority": "error"}}
IMAGES = {"task": {"images": True}, "run": {"fit": False}}  # Fitted, so few colours would be read as codes.
VARIANTS = {
    "dcg, gru by error": {"encoder": "gru", **BY_ERROR},
    "dcg, noisy": {"noisy": True, "rank": 1, "tau": 0.1},
    "iql, lstm": {"encoder": "lstm", "optimiser": "rmsprop"},
    "vdn, twins": {"q_target": "clipped", "lam": 0.5, "optimiser": "radam", "max_grad_norm": 0.01},
    "vdn, by insertion": {"run": {"replay.priority": "insertion"}},
    "qmix, images": IMAGES,
    "qmix, graph": GRAPH,
    "qmix, own module": {"encoder": Plain},
    "qmix, own memory": {"encoder": Remembering},
    "mappo, own encoder": {"encoder": Whole},
    "mappo, gru": {"encoder": "gru", "value_clip": 0.2, "normalise_value": True},
    "mappo, images": IMAGES,
    "mappo, graph history": GRAPH | {"history": 1, "hierarchical_actor": True, "use_hold": False},
    "mappo, of the hard maps": GRAPH
    | {
        "graph_width": 16,
        "backend": "numba",
        "optimiser": "soap",
        "shared_critic": True,
        "graph_norm": "layer",
    },
    "coma, gru": {"encoder": "gru"},
    "coma, ppo": {"update": "ppo"},
    "mackrl, gru": {"encoder": "gru", "pair_encoder": "gru", "epsilon_start": 0.2},
    "graph-qmix, attention": GRAPH | {"graph_layer": "attention", "execution": "decentralised"},
    "graph-hqmix, relational": GRAPH | {"graph_layer": "relational", "history": 1},
    "graph-ac, by error": GRAPH | BY_ERROR,
    "bc, by error": BY_ERROR,
    "mo-dcg, gru": {"encoder": "gru"},
    "pqn, dcg": {"encoder": "gru", "team_value": "dcg", "messages": "mean"},
    "happo, mixed": {"encoder": "gru", "messages": "attention", "task": {"actions": "mixed"}},
    "mat, mixed": {"task": {"actions": "mixed"}},
    "pcn, gru": {"encoder": "gru"},
    "qmix, utility": {"utility": "min"},
    "mappo, utility": {"encoder": "gru", "utility": "product"},
}
"""By an algorithm's name and a label, the settings that reach parts which its defaults leave out."""

QUICK = ["dcg, gru by error", "mappo"]


def config_of(case):
    settings = dict(VARIANTS.get(case, {}))
    of_run, encoder, task = settings.pop("run", {}), settings.pop("encoder", None), settings.pop("task", None)
    config = config_for(case.partition(",")[0], encoder, task)
    # Unlike `config_for`, `changed` refuses a setting that the algorithm lacks.
    return config.changed({f"algo.{key}": value for key, value in settings.items()} | of_run)


def on_guest(folder, rules, cases):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("This torch is too old to take a device that is written in Python.")
    script = Path(__file__).with_name("guest_runs.py")
    subprocess.run([sys.executable, script, folder, rules, *cases], check=True)
    return json.loads((folder / "results.json").read_text())


def check_run(case, result):
    assert "error" not in result, f"{case}: {result['error']}"
    # An off-policy update is one step, even where it moves an actor, a critic and a temperature.
    steps = result["gradient_steps" if config_of(case).algo.needs.is_on_policy else "updates"]
    assert sum(result["waits"].values()) == steps, f"{case}: {result['waits']}"
    assert result["first_metrics"] == pytest.approx(result["first_metrics_on_cpu"], rel=1e-3, abs=1e-4), case


def check_probe(rules, probe):
    assert probe == {
        "refuses_mixed_devices": True,
        "refuses_float64": rules == "mps",
        "waits": [1] * 5,
        "auto": "guest",
        "best_integer": 1,
        "refuses_empty_mask": True,
        # Of the rows 1, NaN and 5, none is counted at first, and then the two numbers.
        "statistics": [[0, 0, 1], [2, 3, 4]],
    }


@pytest.mark.parametrize(
    ("rules", "cases"),
    [
        pytest.param("mps", QUICK, id="mps, a few"),
        pytest.param("mps", list(ALGORITHMS), id="mps, the registry", marks=pytest.mark.slow),
        pytest.param("mps", list(VARIANTS), id="mps, the variants", marks=pytest.mark.slow),
        pytest.param("cuda", list(ALGORITHMS), id="cuda, the registry", marks=pytest.mark.slow),
    ],
)
def test_it_trains_resumes_and_loads_with_one_wait_for_each_gradient_step(rules, cases, tmp_path):
    results = on_guest(tmp_path, rules, cases)
    check_probe(rules, results["probe"])
    for case in cases:
        check_run(case, results[case])


@pytest.fixture
def machine(monkeypatch):
    """Return a function that makes torch see `count` accelerators of a `kind`."""

    def equip(kind, count):
        found = torch.device(kind) if count else None
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: found)
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    return equip


@pytest.mark.parametrize(
    ("kind", "count", "chosen"), [("cuda", 2, "cuda"), ("mps", 1, "mps"), ("cuda", 0, "cpu")]
)
def test_auto_is_the_accelerator_or_else_the_cpu_and_is_said_once(kind, count, chosen, machine, caplog):
    machine(kind, count)
    with caplog.at_level(logging.INFO, "marl"):
        assert resolve_device(resolve_device("auto")) == chosen
    assert caplog.text.count(f"device=auto chose {chosen}") == 1


def test_a_named_device_must_be_there(machine):
    machine("cuda", 2)
    assert resolve_device("cuda:1") == "cuda:1"
    for name, cause in {"cuda:2": "sees 2", "mps": "sees 0", "gpu": "not a device"}.items():
        with pytest.raises(UsageError, match=cause):
            resolve_device(name)


@pytest.mark.parametrize("rank", range(3))
def test_each_of_more_processes_than_gpus_is_refused_before_they_meet(rank, machine, monkeypatch):
    machine("cuda", 2)
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(UsageError, match=r"3 processes .* NCCL .* --nproc-per-node 2"):
        Peers(3, "cuda")


def test_only_the_processes_of_one_machine_count_against_its_gpus(machine, monkeypatch):
    machine("cuda", 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", (taken := []).append)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 3)
    assert Peers(4, "cuda").rank == 3
    assert taken == [1]


def test_several_processes_are_refused_on_a_device_that_cannot_share_gradients():
    with pytest.raises(UsageError, match=r"mps.*--device cpu"):
        Peers(2, "mps")
