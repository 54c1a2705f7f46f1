import json

import numpy as np
import pytest
from matplotlib.image import imread

from marl_envs import make_env
from marl_graph_combat import cli
from marl_graph_combat.comparisons import COMPARISONS
from marl_graph_combat.figures import transfer_grid
from marl_graph_combat.groups import TYPE_FEATURES, UNIT_TYPES, summarise
from marl_graph_combat.scores import SCRIPT
from marl_runner import load_config, train
from marl_runner.experiments import scripted_win_rate


@pytest.mark.parametrize(
    ("preset", "algo"),
    [("qmix", "hqmix"), ("qmix", "qmix"), ("ac", "ac"), ("ac", "shared-ac"), ("pg", "pg")],
)
def test_the_paper_presets_have_the_originals_sizes_and_train(preset, algo, tmp_path):
    short = {"env.args.max_steps": 4, "eval.episodes": 2, "replay.batch_size": 8, "steps": 32}
    config = load_config(f"graph-{preset}-paper", {"algo": f"graph-{algo}", **short})
    assert (config.algo.history, config.algo.execution, config.algo.graph_hidden) == (2, "central", (64, 64))
    summary = train(config, out=tmp_path, progress=False).summary
    assert summary["updates"] > 0
    assert summary["eval"]["execution"] == "central"


def test_each_variant_lacks_one_part_of_the_whole_design():
    parts = {
        "history": 2,
        "graph_layer": "attention",
        "noisy": True,
        "q_target": "clipped",
        "name": "graph-hqmix",
    }
    algos = [load_config(case.preset, case.settings).algo for case in COMPARISONS["parts"].rows.values()]
    lacking = [[key for key, value in parts.items() if getattr(algo, key) != value] for algo in algos]
    assert lacking == [[], *([key] for key in parts)]


def test_who_is_grouped_with_whom_by_hand():
    # Two marines, a stalker and a dead unit, in two groups.
    types = np.zeros((1, 4, 6))
    types[0, [0, 1, 2], [0, 0, 2]] = 1
    grouping = summarise(np.array([[[1, 0], [0.5, 0.5], [0, 1], [0, 0]]]), types)
    assert grouping.by_type[[0, 2]].tolist() == [[0.75, 0.25], [0, 1]]
    assert np.isnan(grouping.by_type[1]).all()
    assert grouping[1:] == (0.5, 0.25, 0.5)


def test_the_types_are_read_from_the_right_features():
    features = make_env("combat:2s3z", args={"entities": True}).reset([0])["entity.features"]
    names = [UNIT_TYPES[kind] for kind in features[0, :5, TYPE_FEATURES].argmax(-1)]
    assert names == ["stalker"] * 2 + ["zealot"] * 3


def test_the_grid_has_each_median_and_frames_the_maps_trained_on():
    rates = {"Mine": {"8m": [0.1, 0.9, 0.2]}, SCRIPT: {"3m": [0.5], "8m": [0.4]}}
    axes = transfer_grid(rates, {"Mine": ["8m"]}, "seeds 1 to 3").axes[0]
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(1, 0): "0.20", (0, 1): "0.50", (1, 1): "0.40"}
    assert [tuple(frame.get_center().round()) for frame in axes.patches] == [(1, 0)]


@pytest.mark.slow
def test_the_quick_form_makes_every_table_and_tests_only_graph_policies_on_other_maps(tmp_path):
    assert cli.main(["--quick", "--seeds", "4-6", "--out", str(tmp_path)]) == 0
    summaries = [json.loads(file.read_text()) for file in tmp_path.glob("quick/*-seed4/summary.json")]
    assert [summary["updates"] > 0 for summary in summaries] == [True] * 22
    rows = (tmp_path / "quick" / "transfer.md").read_text().splitlines()[2:]
    assert [row.count(".") for row in rows] == [6, 6, 1, 6]
    for name in (*COMPARISONS, "members"):
        assert imread(tmp_path / "quick" / f"{name}.png").std() > 0


def test_the_script_wins_half_of_a_mirrored_battle():
    assert scripted_win_rate("combat:3m", 400) == pytest.approx(0.5, abs=0.07)
