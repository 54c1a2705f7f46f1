from typing import get_args

import numpy as np
import pytest

from marl_envelope import cli, paint_shop, preferences
from marl_envelope.fronts import missed_points
from marl_envelope.table import METHODS, SAMPLED, TASKS, case_of, format_table
from marl_envs import KnownFront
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
    cases = [*(case_of(task, method) for task in TASKS for method in METHODS), *preferences.CASES.values()]
    assert (
        len({repr(load_config(case.settings)) for case in cases})
        == len({c.name for c in cases})
        == len(cases)
    )
    assert (get_args(cli.Task), get_args(cli.Method)) == ((*TASKS, "preferences", "crp"), tuple(METHODS))


def test_the_pairs_get_their_presets():
    tree = load_config(case_of("fruit-tree-7", "envelope").settings)
    assert {key: tree.get(key) for key in SAMPLED} == SAMPLED
    assert load_config(paint_shop.CASE.settings) == load_config("crp-envelope")
    assert load_config({"env": "crp"}).algo.name == "ols"


def test_a_row_holds_medians_and_each_seeds_coverage_and_error():
    keys = ("coverage", "adaptation_error", "mean_regret", "hypervolume")
    runs = [dict.fromkeys(keys, value) for value in (1, 0.25, 0.75)]
    assert format_table(("Task", "Method"), {("tree", "ols"): runs}).splitlines()[2] == (
        "| tree | ols | 0.750 (1.000, 0.250, 0.750) | 0.7500 (1.0000, 0.2500, 0.7500) | 0.750 | 0.8 |"
    )


def test_a_point_is_missed_unless_one_within_the_tolerance_was_found():
    known = KnownFront(np.array([[4.0, 0], [3, 3], [0, 4]]), np.zeros(2), 0.5)
    assert missed_points(np.array([[3.8, 0.2], [2.7, 2.7]]), known).tolist() == [[3, 3], [0, 4]]


def test_the_paint_shops_row_has_both_ends_and_the_saving():
    front = np.array([[-30, -25], [-45, 0], [-40, -20]])  # The last lies in a dent.
    row = paint_shop.format_fronts({7: front}, 50).splitlines()[2]
    assert row == "| 7 | 3 | 2 | (45.0, 0) | (30.0, 100) | -40% |"
    assert paint_shop.changes_in_arrival_order() == pytest.approx(46.4, abs=0.05)


@pytest.mark.slow
def test_the_quick_form_writes_the_table_and_trains_nothing_twice(tmp_path, capsys):
    arguments = ["fruit-tree-5", "--methods", "energy", "ols", "--quick", "--out", str(tmp_path)]
    assert cli.main(arguments) == 0
    path = tmp_path / "quick" / "table.md"
    assert (table := path.read_text()) in capsys.readouterr().out
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("policy.safetensors")}
    assert cli.main([*arguments, "--sampled", "--grid"]) == 0
    sampled, grid = path.read_text().split("\nScored on an even grid")
    assert sampled == table
    assert grid.splitlines()[-2] != table.splitlines()[-2]
    assert {png.name for png in path.parent.glob("*.png")} == {"fruit-tree-5.png", "fruit-tree-5-grid.png"}
    assert len(times) == 2
    assert times == {path: path.stat().st_mtime_ns for path in times}


@pytest.mark.slow
@pytest.mark.parametrize(("part", "rows"), [("preferences", 2 * len(preferences.COUNTS)), ("crp", 1)])
def test_the_quick_form_of_each_other_part_leaves_a_table_and_a_figure(part, rows, tmp_path):
    assert cli.main([part, "--quick", "--out", str(tmp_path)]) == 0
    assert len((tmp_path / "quick" / f"{part}.md").read_text().splitlines()) == 2 + rows
    assert (tmp_path / "quick" / f"{part}.png").stat().st_size
