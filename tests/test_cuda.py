"""Every algorithm on a real GPU. Without one these tests are skipped, and test_devices.py stands in."""

import numpy as np
import pytest
import torch

import marl_runner
from marl_runner.registry import ALGORITHMS
from test_devices import VARIANTS, config_of
from test_every_algorithm import STEPS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU.")]


class Updates(marl_runner.Callback):
    def __init__(self):
        self.metrics, self.devices = [], set()

    def on_update_end(self, trainer, batch, update):
        self.metrics.append(update.metrics)
        self.devices.add(trainer.policy.device.type)


def train_half(case, device, folder):
    config, updates = config_of(case).changed({"device": device, "steps": STEPS // 2}), Updates()
    marl_runner.train(config.to_dict(), out=folder, callbacks=[updates], progress=False)
    return updates


@pytest.mark.parametrize("case", [*ALGORITHMS, *VARIANTS])
def test_it_updates_as_the_cpu_does_and_resumes_and_plays_on_either(case, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # Convolutions would keep three digits.
    here, there = (train_half(case, device, tmp_path / device) for device in ("cpu", "cuda"))
    assert there.devices == {"cuda"}
    assert there.metrics[0] == pytest.approx(here.metrics[0], rel=1e-3, abs=1e-4)
    for trained, device in [("cuda", "cpu"), ("cpu", "cuda")]:
        folder, later = tmp_path / trained, Updates()
        marl_runner.resume(folder, steps=STEPS, device=device, callbacks=[later], progress=False)
        assert later.devices == {device}
        assert np.isfinite(marl_runner.evaluate(folder, episodes=2, device=trained)["return_mean"]).all()


@pytest.mark.parametrize(("algo", "steps"), [("dcg", None), ("mat", 20_000)])
def test_it_learns(algo, steps, tmp_path):
    settings = {"device": "cuda"}
    run = marl_runner.train(algo=algo, env="penalty", steps=steps, seed=1, settings=settings, out=tmp_path)
    assert run.rows[0]["eval/return_mean"] < run.rows[-1]["eval/return_mean"] == 8
