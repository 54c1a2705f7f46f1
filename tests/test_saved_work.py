"""Damage is noticed, edits are recorded, and nothing later is lost."""

import json
import shutil
from pathlib import Path

import pytest

import marl_runner
from marl_runner import UsageError, evaluate, resume
from marl_runner.reporting import writing
from marl_runner.storage.checkpoints import list_checkpoints
from paying import FILE, TINY
from toys import At, logged

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A finished run, with checkpoints at steps 0 and 16."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(FILE, "game.py")
    settings = TINY | {"eval.every": 4, "env.args.pay": 3}
    return marl_runner.train(
        algo="vdn", env="game.py:Paying", settings=settings, out="runs/a", progress=False
    ).folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def crash(trainer):
    raise SystemError("the power went")


@pytest.mark.parametrize("part", ["weights", "settings", "task"])
def test_a_damaged_policy_is_refused_and_resuming_writes_it_again(part, run):
    whole = (path := run / "policy.safetensors").read_bytes()
    damaged = {
        "weights": whole[:-64] + bytes(64),
        "settings": whole.replace(b'gamma\\": 0.99', b'gamma\\": 0.19'),
        "task": whole.replace(b'pay\\": 3', b'pay\\": 7'),
    }
    path.write_bytes(damaged[part])
    with pytest.raises(UsageError, match=r"policy.safetensors is damaged.*checksum"):
        evaluate(run)
    resume(run, progress=False)
    assert path.read_bytes() == whole


def test_a_damaged_best_policy_is_named_and_not_written_over(run, caplog):
    (best := run / "best.safetensors").write_bytes(damaged := best.read_bytes()[:-64] + bytes(64))
    resume(run, steps=20, progress=False)
    assert [path.read_bytes() for path in run.glob("superseded/*/*")] == [damaged]
    assert f"{best} is damaged" in caplog.text


def test_going_back_behind_a_removed_checkpoint_must_be_asked_for(run):
    list_checkpoints(run / "checkpoint")[0].unlink()
    later = {name: (run / name).read_bytes() for name in ("policy.safetensors", "metrics.jsonl")}
    with pytest.raises(UsageError, match=r"reached step 16, but its last checkpoint is of step 0.*--rewind"):
        resume(run)
    assert later == {name: (run / name).read_bytes() for name in later}
    with pytest.raises(SystemError):
        resume(run, rewind=True, callbacks=[At(4, crash)], progress=False)
    (kept,) = (run / "superseded").iterdir()
    assert later == {name: (kept / name).read_bytes() for name in later}
    assert not (run / "summary.json").exists()  # A sweep would take the run for finished.
    assert evaluate(kept / "policy.safetensors", episodes=1)["return_mean"] == 15


def test_what_a_crash_undid_is_kept_and_is_no_run_of_its_own(run, caplog, monkeypatch):
    with pytest.raises(SystemError):
        resume(run, steps=32, callbacks=[At(26, crash)], progress=False)
    later = logged(run)
    assert "edits" not in resume(run, progress=False).summary
    assert logged(run / "superseded" / "000000000024") == later
    monkeypatch.setattr(writing, "draw_figures", lambda *_: {})
    marl_runner.report("runs")
    assert "Skipped" not in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "changes", "shown"),
    [
        ('name = "vdn"', 'name = "iql"', {"algo.name": ["vdn", "iql"]}, '"iql (was name=vdn)"'),
        ("pay = 3", "pay = 1", {"env.args.pay": [3, 1]}, '"game.py:Paying (was pay=3)"'),
        ("gamma = 0.99", "gamma = 0.5", {"algo.gamma": [0.99, 0.5]}, '"vdn (was gamma=0.99)"'),
        ("seconds = 60.0", "seconds = 9.0", {"checkpoint.seconds": [60, 9]}, '"game.py:Paying","vdn"'),
    ],
)
def test_an_edit_is_named_recorded_and_reported(old, new, changes, shown, run, caplog, monkeypatch):
    edit(run / "config.toml", old, new)
    resume(run, steps=20, progress=False)
    assert f"edited at step 16: {next(iter(changes))} from" in caplog.text
    assert resume(run, steps=24, progress=False).summary["edits"] == [{"step": 16, "changes": changes}]
    monkeypatch.setattr(writing, "draw_figures", lambda *_: {})
    assert shown in (marl_runner.report("runs").parent / "scores.csv").read_text()


def test_the_best_policy_of_an_edited_task_is_one_that_played_it(run):
    edit(run / "config.toml", "pay = 3", "pay = 1")
    assert "random" not in resume(run, steps=20, progress=False).summary
    (kept,) = run.glob("superseded/*/best.safetensors")
    scores = [
        marl_runner.load_policy(path).policy.notes["score"] for path in (kept, run / "best.safetensors")
    ]
    assert scores == [15, 5]


def test_an_edit_to_a_finished_run_relabels_no_policy_and_can_be_undone(run):
    before = {path: path.read_bytes() for path in (*run.glob("*.safetensors"), *run.glob("checkpoint/*"))}
    edit(run / "config.toml", "pay = 3", "pay = 1")
    assert resume(run, progress=False).summary["edits"] == [{"step": 16, "changes": {"env.args.pay": [3, 1]}}]
    assert before == {path: path.read_bytes() for path in before}
    edit(run / "config.toml", "pay = 1", "pay = 3")
    assert "edits" not in resume(run, progress=False).summary


def test_a_report_names_settings_and_logs_that_are_not_as_the_run_left_them(run, caplog, monkeypatch):
    monkeypatch.setattr(writing, "draw_figures", lambda *_: {})
    marl_runner.report("runs")
    assert "edited" not in caplog.text and "changed" not in caplog.text
    edit(run / "config.toml", "gamma = 0.99", "gamma = 0.5")
    edit(run / "config.toml", "seed = 0", "seed = 7")
    edit(run / "metrics.jsonl", '"eval/return_mean": 15.0', '"eval/return_mean": 99.0')
    marl_runner.report("runs")
    assert "seed from 0 to 7; algo.gamma from 0.99 to 0.5" in caplog.text
    assert "metrics.jsonl has lost or changed the evaluation" in caplog.text


def test_an_edit_to_the_code_is_named_but_a_move_is_none(run, caplog):
    Path("game.py").rename("moved.py")
    assert "edits" not in resume(run, steps=20, env="moved.py:Paying", progress=False).summary
    edit(Path("moved.py"), "(self.pay,", "(2 * self.pay,")
    assert list(resume(run, steps=24, progress=False).summary["edits"][0]["changes"]) == ["env.identity"]
    assert "the code of moved.py:Paying" in caplog.text


def test_an_edit_to_a_released_run_is_named_too(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "saved" / "format-1", tmp_path / "run")
    edit(folder / "config.toml", "double_q = true", "double_q = false")
    (recorded,) = resume(folder, steps=3208, progress=False).summary["edits"]
    assert recorded == {"step": 3200, "changes": {"algo.double_q": [True, False]}}


def test_a_sweep_goes_on_past_a_cut_log_and_names_it(run, caplog):
    folder = run.rename("runs/game.py-Paying-vdn-seed0")
    whole = (log := folder / "metrics.jsonl").read_bytes()
    log.write_bytes(whole[:-30])
    settings = TINY | {"eval.every": 4, "env.args.pay": 3}
    options = {"algos": ["vdn"], "envs": ["game.py:Paying"], "seeds": [0], "settings": settings}
    ((again,),) = marl_runner.sweep(**options, out="runs", progress=False).values()
    assert again.rows == list(map(json.loads, whole.splitlines()))[:-1]
    assert f"{log} has lost rows" in caplog.text
    resume(folder, progress=False)
    assert log.read_bytes() == whole


def test_a_run_with_large_arguments_can_be_read_again(run):
    settings = TINY | {"env.args.table": [[[[[[[[[[1] * 25_000]]]]]]]]]}
    large = marl_runner.train(algo="vdn", env="game.py:Paying", settings=settings, out="b", progress=False)
    assert (large.folder / "config.toml").stat().st_size > 1_000_000
    assert evaluate(large, episodes=1)["return_mean"] == 5
