import json
import subprocess
import sys

import pytest

from marl_runner import load_config
from marl_runner.registry import ALGORITHMS
from marl_runner.settings.presets import list_presets
from toys import HERE, short_run


def test_flags_reach_the_saved_config_and_the_run_can_be_scored_and_extended(marl, tmp_path):
    status, out, err = marl(
        "train --algo vdn --env cue --env-arg delay=2 --env-arg cues=3 --set algo.gamma=0.5 "
        "--set algo.hidden=[8] --set eval.every=1e2 --steps 2e2 --stop-at 1.5 --seed 7 --device cpu"
    )
    folder = tmp_path / "runs" / "vdn-cue-seed7"
    config = load_config(folder / "config.toml")
    assert (status, config.algo.name, config.algo.gamma, config.algo.hidden) == (0, "vdn", 0.5, (8,))
    assert (config.env.args["delay"], config.env.args["cues"]) == (2, 3)
    assert (config.steps, config.stop_at, config.seed) == (200, 1.5, 7)
    assert "curve.png" in out
    assert "return 0." in err

    scores = json.loads(marl("eval runs/vdn-cue-seed7 --episodes 9 --env-arg delay=5 --json")[1])
    assert (scores["episodes"], scores["length_mean"]) == (9, 6)
    assert scores["discounted_return_mean"] == pytest.approx(scores["return_mean"] * 0.5**5)
    assert "Trained for 320 steps" in marl("resume runs/vdn-cue-seed7 --steps 3.2e2")[1]


def test_json_is_alone_on_standard_output_however_noisy_the_environment(marl, tmp_path):
    short_run(tmp_path / "run", {"env.args.fault": "chatter"}, env=f"{HERE}:Faulty", steps=8)
    marl("list")  # Discard the run's noise.
    for line in (["eval run"], ["check-env --env-arg fault=chatter", f"{HERE}:Faulty"]):
        status, out, err = marl(*line, "--json", "--episodes", 2)
        assert (status, json.loads(out)["episodes"]) == (0, 2)
        assert "compiled noise" in err


def test_several_objectives_are_scored_as_lists(marl):
    marl("train --env mo:deep-sea-treasure-v0 --set algo.weights=[0.9,0.1] --steps 8 --out run")
    scores = json.loads(marl("eval run --episodes 2 --json")[1])
    assert len(scores["return_mean"]) == len(scores["return_se"]) == 2
    assert scores["return_mean"][1] == -scores["length_mean"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --algo qmx", "Did you mean 'qmix'"),
        ("train --env predator-pray", "Did you mean 'predator-prey'"),
        ("train --env-arg punishmnet=0", "Did you mean 'punishment'"),
        ("train --set algo.gama=0.9", "Did you mean 'algo.gamma'"),
        ("train --set algo.gamma", "KEY=VALUE"),
        ("train --set algo.gamma=0.9 --set algo.gamma=0.8", "algo.gamma is set twice"),
        ("train --steps 5 --set steps=6", "steps is set twice"),
        ("train --steps many", "must be a whole number"),
        ("train --step 5", "Did you mean --steps?"),
        ("train --lr 0.1", "--set algo.lr"),
        ("train --set seed=1 algo.lr=0.1", "as in --set algo.lr=0.1"),
        ("train qmix", "Use --algo qmix"),
        ("train --env CartPole-v1", "Did you mean gym:CartPole-v1?"),
        ("resume absent --set algo.lr=1", "edit the run's config.toml"),
        ("train ghots", "Did you mean 'ghost'"),
        ("train --env pettingzoo:no_such_family.task", "not installed"),
        ("train --algo vdn --env mo:deep-sea-treasure-v0", "weights"),
        ("train --init-from absent", "no policy at"),
        ("eval absent", "no policy at absent"),
        ("eval absent --set algo.lr=1", "no effect on this command"),
        ("resume absent", "no folder absent"),
        ("train --algo vdn --env gym:Pendulum-v1", "env.bins"),
        ("check-env cue --episodes 0", "at least 1"),
    ],
)
def test_a_mistake_has_status_2_with_a_fix_and_leaves_nothing(line, message, marl, tmp_path):
    status, out, err = marl(line)
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err
    assert not list(tmp_path.iterdir())


def test_a_crash_in_the_environment_has_status_1_with_its_own_traceback(marl):
    status, _, err = marl("train --env-arg fault=raise --env", f"{HERE}:Faulty")
    assert status == 1
    assert "toys.py" in err
    assert "the reactor melted" in err


def test_check_env_reports_in_words(marl):
    status, out, _ = marl("check-env --env-arg fault=unseeded", f"{HERE}:Faulty")
    assert status == 0
    for words in ("obs [1] per agent", "the joined observations", "NOT determined", "Warning: The same seed"):
        assert words in out


def test_help_waits_for_no_library_that_only_commands_need():
    script = """
import atexit, sys
from marl_runner.cli import main
atexit.register(lambda: print({"numpy", "rich", "filelock"} & set(sys.modules) or "none", file=sys.stderr))
main(["--help"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stderr.strip() == "none"


def test_help_and_list_name_everything_without_importing_torch():
    script = """
import contextlib, sys
from marl_runner.cli import main
for line in (["--help"], ["train", "--help"], ["list"]):
    with contextlib.suppress(SystemExit):
        main(line)
sys.exit("torch" in sys.modules or "tianshou" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    for name in (*ALGORITHMS, *list_presets(), "check-env", "--init-from"):
        assert name in result.stdout


def test_a_moved_environment_file_and_a_lone_policy_file_can_be_used(marl, tmp_path):
    (tmp_path / "old.py").write_bytes(HERE.read_bytes())
    run = short_run(tmp_path / "my run", {"env.args.extra": 1}, env="old.py:Relay", steps=8)
    assert "`marl resume 'my run'`" in marl("train --out", "my run")[2]
    (tmp_path / "old.py").rename("new.py")
    assert "Give its new place with --env" in marl("resume --steps 16", "my run")[2]
    assert marl("resume --steps 16 --env new.py:Relay", "my run")[0] == 0

    (run.folder / "policy.safetensors").rename("alone.safetensors")
    assert "Give it with --env" in marl("eval alone.safetensors")[2]
    task = "--env new.py:Relay --env-arg extra=1"
    assert marl(f"eval alone.safetensors --episodes 2 {task}")[0] == 0
    assert marl(f"train --init-from alone.safetensors --steps 8 {task}")[0] == 0


def test_a_battle_reports_its_win_rate(marl):
    assert marl("train --algo vdn --env combat:3m --steps 16 --set eval.episodes=2 --out run")[0] == 0
    assert json.loads(marl("eval run --episodes 4 --json")[1])["win_rate"] == 0
    assert marl("list")[1].count("combat:") == 2  # One row for all the maps, and one for the mix.
