"""The command, with a fake uv that installs a fake peer."""

import json
import os
import shutil
import sys

import pytest

from marl_bench import bench, cli
from marl_bench.part import Part
from marl_bench.parts import PARTS
from marl_bench.peers import PEERS, Peer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Pinning needs Linux.")

# With -S, the peer's Python sees no installed package.
UV = f"""#!/bin/sh
echo "$@" >> "$0.calls"
case "$*" in
  venv*) for folder; do :; done; mkdir -p "$folder/bin"
         printf '#!/bin/sh\\nexec {sys.executable} -S "$@"' > "$folder/bin/python"
         chmod +x "$folder/bin/python";;
  *unbuildable*) exit 1;;
esac
"""
SIDE = """
import os
from .protocol import serve

def measure(job):
    if job["seed"] == int(os.environ.get("BAD_SEED", -1)):
        raise ValueError("the peer broke")
    return {"pid": os.getpid(), "wandb": os.environ["WANDB_MODE"], "threads": os.environ["OMP_NUM_THREADS"]}

serve(measure)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    (tmp_path / "uv").write_text(UV)
    (tmp_path / "uv").chmod(0o755)
    (shutil.copytree(bench.SIDES, tmp_path / "sides") / "fake.py").write_text(SIDE)
    job = {"side": "fake", "peer": "fake"}
    part = Part(
        title="Fake",
        cases=lambda quick: {"one": job | {"size": os.environ.get("SIZE")}, "two": job},
        measure=lambda bench, plan, seed: {"run": bench.run(plan | {"seed": seed})},
        report=lambda records: str({case: len(seeds) for case, seeds in records.items()}),
    )
    monkeypatch.setenv("UV", str(tmp_path / "uv"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr(bench, "SIDES", tmp_path / "sides")
    monkeypatch.setitem(PEERS, "fake", Peer(("fake==1",), ("json",), if_it_builds=("unbuildable",)))
    monkeypatch.setitem(PARTS, "fake", part)
    return lambda words: cli.main([*words.split(), "--out", str(tmp_path / "out")])


def saved(tmp_path):
    return {file.stem: json.loads(file.read_text()) for file in tmp_path.glob("out/fake/*.json")}


def test_a_peer_is_installed_once_and_runs_pinned_and_offline(command, tmp_path, capsys):
    core = min(os.sched_getaffinity(0))
    assert command(f"fake --seeds 4-5 4 --only t* --core {core}") == 0
    records, output = saved(tmp_path), capsys.readouterr()
    assert records.keys() == {"two-seed4", "two-seed5"}
    run = records["two-seed5"]["run"]
    assert (run["cores"], run["wandb"], run["threads"]) == ([core], "disabled", "1")
    assert (tmp_path / "uv.calls").read_text().count("fake==1") == 1
    assert "unbuildable did not build" in output.err
    assert "{'two': 2}" in output.out
    assert (tmp_path / "out/fake.md").read_text().strip() == output.out.strip()


def test_only_what_is_missing_or_has_changed_is_measured(command, tmp_path, monkeypatch, capsys):
    def measured_by(words):
        before = saved(tmp_path)
        assert command(words) == 0
        return {name for name, record in saved(tmp_path).items() if record != before.get(name)}

    monkeypatch.setenv("BAD_SEED", "1")
    assert command("fake --seeds 1 2 --only one") == 1
    assert "the peer broke" in capsys.readouterr().err
    monkeypatch.delenv("BAD_SEED")
    assert measured_by("fake --seeds 1 2 --only one") == {"one-seed1"}
    assert measured_by("fake --seeds 1") == {"two-seed1"}
    monkeypatch.setenv("SIZE", "2")
    assert measured_by("fake --seeds 1") == {"one-seed1"}
    assert measured_by("fake --seeds 1 --only two --again") == {"two-seed1"}
    assert measured_by("fake --seeds 3 --only two --quick") == set()


def test_a_failed_install_names_its_log_and_is_tried_again(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "fake", Peer(("unbuildable",), ("json",)))
    assert [command("fake --seeds 1 --only one") for _ in range(2)] == [1, 1]
    assert "fake.log" in capsys.readouterr().err
    assert (tmp_path / "uv.calls").read_text().count("unbuildable") == 2


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("limit", "limits"),
        ("fake --only three", "Choose from one, two"),
        ("fake --seeds", "seeds"),
        ("fake --seeds -1", "no seed or range"),
        ("fake --seeds 1 10000", "from 0 to"),
        ("fake --run somewhere", "name combat-transfer"),
        ("combat-transfer", "with --run DIR"),
        ("combat-transfer --run nowhere", "holds no policy"),
        ("combat-transfer --run a/run b/run", "each name once"),
        ("fake --core 99999", "Choose from ["),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(command, tmp_path, capsys, words, advice):
    assert command(words) == 2
    assert advice in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_files_of_pomdp_reading_are_written_read_and_reported(tmp_path, capsys):
    assert cli.main(["pomdp-reading", "--quick", "--out", str(tmp_path)]) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| File"))
    assert 8 < float(row.split("|")[-2]) < 10  # Ten times the states, with the same few lines of preamble.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "row"),
    [
        ("scores", "| penalty-dcg | return |"),
        ("objectives", "| mo-penalty-mo-dcg | points |"),
        ("baselines", "| lottery-ippo | utility |"),
        ("speed", "| Training 8 agents against 80 |"),
        ("games", "| biased-rps | exploitability |"),
        ("control", "| targets-masac |"),
        ("memory", "| 416 |"),
    ],
)
def test_a_part_that_needs_no_peer_runs_quickly(tmp_path, capsys, part, row):
    assert cli.main([part, "--quick", "--out", str(tmp_path)]) == 0
    assert row in capsys.readouterr().out


def test_a_folder_inside_a_file_is_a_mistake(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["startup", "--out", str(tmp_path / "file" / "inside")]) == 2
    assert "Check the path" in capsys.readouterr().err
