"""Whatever an environment does or a user types, the status and the message are true."""

import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import marl_runner
from marl_runner.reporting import figures
from paying import FILE, TINY
from toys import logged

SMALL = " ".join(f"--set {key}={value}" for key, value in TINY.items())
LATIN = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("out", ["--out runs/a", ""])
def test_a_run_finds_its_folder_when_the_environment_moves(out, marl, tmp_path, monkeypatch, no_figures):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("ELSEWHERE", str(elsewhere))
    status, printed, _ = marl(f"train --algo vdn --env {FILE}:Paying --env-arg habit=wander {SMALL} {out}")
    (folder,) = (tmp_path / "runs").iterdir()
    assert (status, logged(folder)[-1]["step"], list(elsewhere.iterdir())) == (0, 16, [])
    assert str(folder / "curve.png") in printed


def test_names_stay_text_and_whole_in_figures(marl, monkeypatch):
    name = "cost$_$_of_a_task_with_a_name_that_is_longer_than_any_line.py:Paying"
    shutil.copy(FILE, name.partition(":")[0])
    assert marl(f"train --algo vdn --env {name} {SMALL} --out a")[0] == 0
    drawn = []
    monkeypatch.setattr(
        figures, "render", lambda figure: drawn.append(figure) or figures.Picture(b"", b"", 1)
    )
    assert marl("report a --label vdn=Ours")[0] == 0
    curves: Figure = drawn[0]
    curves.draw_without_rendering()
    title = curves.axes[0].title
    assert title.get_text().replace("\\", "") == name
    assert 0 <= title.get_window_extent().x0 < title.get_window_extent().x1 <= curves.bbox.x1
    assert [text.get_text() for text in curves.legends[0].get_texts()] == ["Ours"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_folder_whose_name_is_not_utf_8_holds_a_run_but_no_environment(marl, no_figures, monkeypatch):
    # pytest-xdist crashes on a captured log that holds such a name.
    monkeypatch.setattr(logging.getLogger("marl"), "propagate", False)
    assert marl(f"train --algo vdn --env penalty {SMALL} --out {LATIN}")[0] == 0
    assert marl(f"eval {LATIN} --episodes 1")[0] == 0
    shutil.copy(FILE, LATIN)
    status, _, err = marl(f"train --algo vdn --env {LATIN}/{FILE.name}:Paying {SMALL} --out b")
    assert status == 2 and "not UTF-8 text" in err and not Path("b").exists()


def test_a_runs_config_may_name_its_environment_as_any_file_does(marl, no_figures):
    config = (
        marl_runner.train(algo="vdn", env="penalty", settings=TINY, progress=False).folder / "config.toml"
    )
    head, _, rest = config.read_text().partition("[env]")
    tail = rest[rest.index("[collect]") :]
    for value, expected in (('"penalty"', 0), ("3", 2)):
        config.write_text(f"env = {value}\n{head}{tail}")
        assert [marl(command, config.parent)[0] for command in ("eval", "resume")] == [expected] * 2


@pytest.mark.parametrize("depth", [101, 300])
def test_deep_nesting_is_refused_by_name(depth, marl):
    nested = "[" * depth + "1" + "]" * depth
    Path("deep.toml").write_text(f"env.args.table = {nested}")
    for line in ("train deep.toml", f"train --env-arg table={nested}"):
        status, _, err = marl(f"{line} --env {FILE}:Paying")
        assert status == 2 and "nested more than 100 deep" in err


def test_endless_counts_are_refused(marl, no_figures):
    front = "--set front.preferences=2 --set front.episodes=1"
    assert marl(f"train --algo mo-vdn --env mo-penalty {SMALL} {front} --out a")[0] == 0
    for line in ("infer a --hidden 1,0", "eval a", "check-env penalty"):
        status, _, err = marl(f"{line} --episodes 3e9")
        assert status == 2 and "episodes" in err
    status, _, err = marl("train --algo vdn --env spread --env-arg max_steps=1e9")
    assert status == 2 and "Lower max_steps" in err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("habit", ["hang", "ignore_signals"])
def test_sigterm_ends_a_run_whose_environment_hangs(habit, tmp_path):
    flags = f"--algo vdn --env {FILE}:Paying --env-arg habit={habit} --env-arg after=400 {SMALL}"
    command = [sys.executable, "-m", "marl_runner", "train", *flags.replace("steps=16", "steps=2000").split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "hanging\n"
            process.send_signal(signal.SIGTERM)
            _, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 143
    assert "the last checkpoint stands. Continue with `marl resume" in err and "Traceback" not in err
