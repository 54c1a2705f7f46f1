import json
import sys

import pytest

from marl_runner import UsageError, WandbLogger, resume
from toys import short_run


def test_an_offline_run_gets_the_settings_and_the_whole_log_even_when_resumed(tmp_path, monkeypatch):
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb = pytest.importorskip("wandb")
    short_run(tmp_path / "run", {"algo.lr": 0.0123}, steps=100)
    assert not (tmp_path / "wandb").exists()

    quiet = wandb.Settings(
        x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, silent=True
    )
    try:
        run = resume(
            tmp_path / "run", steps=200, callbacks=[WandbLogger("teams", settings=quiet)], progress=False
        )
    finally:
        wandb.teardown()
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = file.read_bytes()
    assert all(text in records for text in (b"teams", b"vdn-toys.py:Relay-seed0", b"0.0123"))
    assert len(run.rows) == 5
    for row in run.rows[1:]:
        assert json.dumps(row["train/loss"]).encode() in records


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UsageError, match="`wandb` extra"):
        WandbLogger("teams")
