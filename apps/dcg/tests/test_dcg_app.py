from typing import get_args

import pytest
from matplotlib.image import imread

from marl_dcg import cli
from marl_dcg.figures import FIGURES
from marl_runner import load_config, train
from marl_runner.experiments import Case, SweepFlags


@pytest.mark.parametrize("task", ["predator-prey", "ghost"])
def test_the_paper_presets_follow_the_paper_and_train(task, tmp_path):
    config = load_config(f"{task}-paper")
    algo, replay = config.algo, config.replay
    assert (algo.encoder, algo.optimiser, algo.lr, algo.rounds) == ("gru", "rmsprop", 5e-4, 8)
    assert config.steps == {"predator-prey": 1_000_000, "ghost": 3_000_000}[task]
    assert (config.collect.envs, replay.episodes, replay.batch_episodes) == (1, 500, 32)
    assert replay.capacity >= replay.episodes * (config.env.args["max_steps"] + 1)
    run = train(config, steps=4 * 34, settings={"env.args.max_steps": 4}, out=tmp_path, progress=False)
    assert run.summary["updates"] == run.rows[-1]["episodes"] - 31 >= 3


@pytest.mark.slow
def test_at_the_papers_cadence_dcg_hunts_and_vdn_gives_up(tmp_path):
    def returns(algo):
        run = train("predator-prey-cadence", algo=algo, steps=300_000, out=tmp_path / algo, progress=False)
        return [row["eval/return_mean"] for row in run.rows]

    dcg, vdn = returns("dcg"), returns("vdn")
    assert dcg[0] < 1 and max(dcg) > 25
    assert max(vdn) < 5


@pytest.mark.slow
def test_a_case_starts_from_the_preset_that_it_names(tmp_path):
    cases = [Case("predator-prey", "vdn", preset=preset) for preset in ("predator-prey-cadence", None)]
    runs = SweepFlags(tmp_path, jobs=1, quick=True).sweep(cases, {"steps": 200, "env.args.max_steps": 2})
    assert [runs[case][0].summary["settings"]["update.every"] for case in cases] == [200, 32]


def test_every_curve_has_valid_settings_and_a_folder_of_its_own():
    cases = {case for figure in FIGURES.values() for case in figure.cases}
    assert (
        len({repr(load_config(c.preset, c.settings)) for c in cases})
        == len({c.name for c in cases})
        == len(cases)
    )
    assert get_args(cli.Name) == tuple(FIGURES)


@pytest.mark.slow
def test_the_quick_form_draws_a_figure_and_trains_nothing_twice(tmp_path, capsys):
    arguments = ["ghost", "--quick", "--out", str(tmp_path)]
    assert cli.main(arguments) == 0
    assert "| Ghost task | VDN | 4,000 |" in capsys.readouterr().out
    assert imread(tmp_path / "quick" / "ghost.png").std() > 0
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("policy.safetensors")}
    assert cli.main(arguments) == 0
    assert len(times) == 2
    assert times == {path: path.stat().st_mtime_ns for path in times}
