"""Train, resume and play on the pretend device, for test_devices.py, which reads the results.

python guest_runs.py FOLDER RULES CASE...
"""

import json
import logging
import sys
import traceback
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import marl_runner
from marl_nets import RunningNorm
from marl_ops import masked_argmax
from marl_runner.devices import resolve_device
from pretend_gpu import DEVICE, GUEST, pretend_gpu
from test_devices import config_of
from test_every_algorithm import STEPS, env_for, train_in_memory


class Watch(marl_runner.Callback):
    """Counts the gradient steps, and the waits that fall within updates."""

    def __init__(self):
        self.steps, self.waits, self.metrics, self.batch = 0, Counter(), [], None

    def on_update_start(self, trainer, batch):
        self.batch, self.earlier_waits = batch, DEVICE.waits.copy()
        self.hook = register_optimizer_step_post_hook(self.count_step)

    def count_step(self, *arguments):
        self.steps += 1

    def on_update_end(self, trainer, batch, update):
        self.hook.remove()
        self.waits += DEVICE.waits - self.earlier_waits
        self.learner, self.policy = trainer.learner, trainer.policy
        assert {type(number) for number in update.metrics.values()} == {float}
        self.metrics.append(update.metrics)


class StopAfterOneUpdate(Watch):
    def on_update_end(self, trainer, batch, update):
        super().on_update_end(trainer, batch, update)
        trainer.stop()


def run(case, folder):
    config = config_of(case)
    first_half, watch = config.changed({"device": "guest", "steps": STEPS // 2}), Watch()
    marl_runner.train(first_half.to_dict(), out=folder, callbacks=[watch], progress=False)
    updates_before = len(watch.metrics)
    with mock.patch.object(logging.getLogger("marl"), "info") as info:
        marl_runner.resume(folder, steps=STEPS, callbacks=[watch], progress=False)
    assert 0 < updates_before < len(watch.metrics)
    assert watch.policy.device == GUEST
    assert "do not repeat bit for bit" in str(info.call_args_list)
    check_loading(config, folder)
    check_guard(watch)
    return {
        "updates": len(watch.metrics),
        "gradient_steps": watch.steps,
        "waits": watch.waits,
        "first_metrics": watch.metrics[0],
    }


def check_loading(config, folder):
    """The saved policy is scored on the device, and there takes a frame of float64 as the CPU does."""
    assert np.isfinite(marl_runner.evaluate(folder, episodes=2, device="guest")["return_mean"]).all()
    with env_for(config, 2) as env:
        frame = {name: np.float64(x) if x.dtype.kind == "f" else x for name, x in env.reset([0, 1]).items()}
    there = marl_runner.load_policy(folder, device="guest").policy.act(frame).actions
    assert there.device == GUEST
    actions = there.cpu().numpy()
    if env.spec.action_kind == "continuous":
        assert (np.abs(actions) <= 1).all()
    else:
        assert env.layout.joint.allows(frame["action_mask"], actions)[frame["alive"]].all()


def check_guard(watch):
    """A loss that overflows on finite data must raise, and leave the weights as they were."""
    weights = list(watch.policy.parameters())
    with torch.no_grad():
        for weight in weights:
            weight.fill_(3e38)
    try:
        watch.learner.update(watch.batch)
    except FloatingPointError:
        assert all((weight == 3e38).all() for weight in weights)
    else:
        raise AssertionError("An update with a loss that is not finite went through.")


def first_metrics_on_cpu(case):
    train_in_memory(config_of(case).changed({"steps": STEPS // 2}), watch := StopAfterOneUpdate())
    return watch.metrics[0]


def refuses(action):
    try:
        action()
    except (RuntimeError, TypeError, ValueError):
        return True
    return False


def waits_of(action):
    before = DEVICE.waits.total()
    action()
    return DEVICE.waits.total() - before


def statistics_of(flags):
    norm = RunningNorm(1).to(GUEST)
    norm.update(torch.tensor([[1], [torch.nan], [5]], device=GUEST), torch.tensor(flags, device=GUEST))
    return [values.item() for values in norm.buffers()]


def probe():
    """Try the device's own rules, without which the runs would show nothing, and some lone functions."""
    values, mask = torch.tensor([2**40, 2**40 + 1, 2**41], device=GUEST), torch.arange(3, device=GUEST) < 2
    reads = [values[0].item, values.tolist, values.nonzero, lambda: values[mask], lambda: bool(mask.any())]
    return {
        "refuses_mixed_devices": refuses(lambda: values + torch.ones(3)),
        "refuses_float64": refuses(values.double),
        "waits": list(map(waits_of, reads)),
        "auto": resolve_device("auto"),
        "best_integer": masked_argmax(values, mask).item(),
        "refuses_empty_mask": refuses(lambda: masked_argmax(values, mask & False)),
        "statistics": [statistics_of([False] * 3), statistics_of([True, False, True])],
    }


def main(folder, rules, *cases):
    with pretend_gpu(float64=rules == "cuda"):
        results = {"probe": probe()}
    for number, case in enumerate(cases):
        try:
            with pretend_gpu(float64=rules == "cuda"):
                results[case] = run(case, Path(folder, str(number)))
            results[case]["first_metrics_on_cpu"] = first_metrics_on_cpu(case)
        except Exception:
            results[case] = {"error": traceback.format_exc()}
    Path(folder, "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    with mock.patch("marl_runner.training.recorder._save_figure"):
        main(*sys.argv[1:])
