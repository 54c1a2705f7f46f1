from typing import get_args

import pytest

from marl_envelope import cli
from marl_envelope.table import COLUMNS, METHODS, TASKS, format_table
from marl_runner import load_config, train


@pytest.mark.parametrize(("task", "inputs"), [("deep-sea-treasure", 4), ("fruit-tree", 8), ("dialogue", 15)])
def test_the_paper_presets_follow_the_paper_and_train(task, inputs, tmp_path):
    config = load_config(f"{task}-paper")
    widths = (16, 32, 32) if task == "dialogue" else (16, 32, 64, 32)
    assert (config.algo.hidden, config.algo.head_hidden) == ((), tuple(inputs * width for width in widths))
    assert (config.algo.preferences, config.replay.priority, config.collect.envs) == (32, "insertion", 1)
    small = {"replay.batch_size": 4, "replay.warmup": 8, "front.preferences": 2, "eval.every": 16}
    run = train(config, steps=16, settings={**small, "eval.episodes": 1}, out=tmp_path, progress=False)
    assert run.summary["updates"] == 9 // config.update.every


def test_every_row_has_valid_settings_of_its_own():
    configs = {repr(load_config(task | method)) for task in TASKS.values() for method in METHODS.values()}
    assert len(configs) == len(TASKS) * len(METHODS)
    assert (get_args(cli.Task), get_args(cli.Method)) == (tuple(TASKS), tuple(METHODS))


def test_a_row_holds_medians_and_each_seeds_coverage():
    runs = [dict.fromkeys(COLUMNS, value) for value in (1, 0.25, 0.75)]
    row = format_table({("tree", "ols"): runs}).splitlines()[2]
    assert row == "| tree | ols | 0.750 | 0.7500 | 0.750 | 0.8 | 1 | 1.000, 0.250, 0.750 |"


@pytest.mark.slow
def test_the_quick_form_writes_the_table_and_trains_nothing_twice(tmp_path, capsys):
    arguments = ["fruit-tree-5", "--methods", "envelope", "ols", "--quick", "--out", str(tmp_path)]
    assert cli.main(arguments) == 0
    table = (tmp_path / "quick" / "table.md").read_text()
    assert table in capsys.readouterr().out
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("policy.safetensors")}
    assert cli.main([*arguments, "--sampled"]) == 0
    assert (tmp_path / "quick" / "table.md").read_text() != table
    assert len(times) == 2
    assert times == {path: path.stat().st_mtime_ns for path in times}
