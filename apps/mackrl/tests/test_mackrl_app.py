import numpy as np
import pytest
from matplotlib.image import imread

from marl_mackrl import cli, matrix
from marl_runner import load_config, train


@pytest.mark.parametrize(
    ("preset", "algo"),
    [("mackrl", "mackrl"), ("mackrl", "central-v"), ("coma", "coma"), ("mappo", "mappo"), ("mappo", "ippo")],
)
def test_the_paper_presets_follow_the_papers_and_train(preset, algo, tmp_path):
    config = load_config(f"{preset}-paper", {"algo": algo, "env.args.max_steps": 5, "eval.episodes": 2})
    assert (config.algo.encoder, config.algo.lr, config.collect.envs) == ("gru", 5e-4, 8)
    assert (config.algo.update, config.algo.lam) == (("ppo", 0.95) if preset == "mappo" else ("td", 0.8))
    shorter = {"rollout.length": 5} if preset == "mappo" else {}
    run = train(config, steps=80, settings=shorter, out=tmp_path, progress=False)
    assert (run.summary["updates"], run.rows[-1]["episodes"]) == (2, 16)


@pytest.mark.slow
def test_the_quick_form_draws_every_figure(tmp_path, capsys):
    assert cli.main(["--quick", "--out", str(tmp_path)]) == 0
    assert "| `3m` | COMA |" in capsys.readouterr().out
    for name in ("knowledge", "noise", "combat", "delegation"):
        assert imread(tmp_path / "quick" / f"{name}.png").std() > 0


@pytest.mark.parametrize(
    ("method", "x", "optimum"), [("ck-jal", 0.4, 0.65), ("jal", 0.4, 0.955357), ("mackrl", 1.0, 0.875)]
)
def test_exact_training_reaches_the_known_optimum(method, x, optimum):
    assert matrix._returns(method, 5, 0, x=x).mean() < 0.45
    np.testing.assert_allclose(matrix._returns(method, 5, 200, x=x), optimum, atol=1e-4)
