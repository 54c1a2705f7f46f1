import json

import pytest
from matplotlib.image import imread

from marl_graph_combat import cli
from marl_graph_combat.tables import scripted_win_rate
from marl_runner import load_config, train


@pytest.mark.parametrize(
    ("preset", "algo"),
    [("qmix", "hqmix"), ("qmix", "qmix"), ("ac", "ac"), ("ac", "shared-ac"), ("pg", "pg")],
)
def test_the_paper_presets_follow_the_original_and_train(preset, algo, tmp_path):
    short = {"env.args.max_steps": 4, "eval.episodes": 2, "replay.batch_size": 8, "steps": 32}
    config = load_config(f"graph-{preset}-paper", {"algo": f"graph-{algo}", **short})
    assert (config.algo.history, config.algo.execution, config.algo.graph_hidden) == (2, "central", (64, 64))
    summary = train(config, out=tmp_path, progress=False).summary
    assert summary["updates"] > 0
    assert summary["eval"]["execution"] == "central"


@pytest.mark.slow
def test_the_quick_form_tests_only_graph_policies_on_other_maps(tmp_path):
    assert cli.main(["transfer", "mixing", "--quick", "--seeds", "4-6", "--out", str(tmp_path)]) == 0
    summaries = [json.loads(file.read_text()) for file in tmp_path.glob("quick/*-seed4/summary.json")]
    assert [summary["updates"] > 0 for summary in summaries] == [True] * 7
    rows = (tmp_path / "quick" / "transfer.md").read_text().splitlines()[2:]
    assert [row.count("(") for row in rows] == [6, 6, 1, 0]
    assert imread(tmp_path / "quick" / "mixing.png").std() > 0


def test_the_script_wins_half_of_a_mirrored_battle():
    assert scripted_win_rate("3m", 400) == pytest.approx(0.5, abs=0.07)
