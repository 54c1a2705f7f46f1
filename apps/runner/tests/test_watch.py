"""`marl watch`: the file holds the episodes that evaluation plays."""

import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

from marl_envs import EnvCrash, make_env
from marl_runner import UsageError, evaluate, watch
from marl_runner.cli import main
from marl_runner.evaluation.playing import AFTER_TRAINING, evaluation_seeds, play
from marl_runner.storage.policy_files import read_policy
from marl_runner.watching.videos import Gif
from toys import Fork, short_run

SAVED = Path(__file__).parents[3] / "tests" / "saved"
HUNT = {"predators": 3, "prey": 3, "size": 4, "max_steps": 4}
LEAF_SHADES = np.array([[100, 130], [160, 190]], np.uint8)


class DrawnFork(Fork):
    """Black at first, dark after one choice, and then the leaf's own shade. Its sides are odd."""

    def __init__(self, fault=""):
        self.fault = fault

    def reset(self, seed=None, options=None):
        self.shade = 0
        return super().reset()

    def step(self, action):
        self.shade = 50 if self.branch is None else LEAF_SHADES[self.branch, action]
        return super().step(action)

    def render(self):
        fault = self.fault if self.shade > 50 else ""
        if fault == "raise":
            raise RuntimeError("out of ink")
        return np.full((3, {"grow": 322, "huge": 4097}.get(fault, 321), 3), self.shade, np.uint8)


@pytest.fixture(scope="module")
def hunt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hunt")
    return short_run(folder, {"env.args": HUNT}, env="predator-prey", steps=16).folder


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fork")
    return short_run(folder, algo="envelope", env=f"{__file__}:DrawnFork", steps=16).folder


def read_gif(file):
    """Return the frames [H, W, 3], and how many milliseconds each is shown."""
    with Image.open(file) as gif:
        assert gif.info["loop"] == 0
        frames = [(np.asarray(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
    return zip(*frames, strict=True)


def test_the_gif_shows_every_state_of_the_episodes_that_evaluation_plays(hunt):
    video = watch(hunt, episodes=2, seed=3, fps=10)
    frames, durations = read_gif(hunt / "watch.gif")

    env, expected, pauses = make_env("predator-prey", args=HUNT), [], []
    for seed in evaluation_seeds(3, AFTER_TRAINING, 2):
        env.reset([seed])
        expected.append(env.render())
        (episode,) = play(read_policy(hunt), env, [seed], lambda _: expected.append(env.render()))
        pauses += [100] * episode.length + [1000]
    assert (list(durations), video["frames"]) == (pauses, len(expected))
    for frame, picture in zip(frames, expected, strict=True):
        assert np.abs(frame[: len(picture)].astype(int) - picture).max() <= 8  # A palette has 255 colours.


def test_the_command_prints_the_returns_of_evaluation_and_the_path(tmp_path, capfd):
    run, out = SAVED / "format-1-graph-ac", tmp_path / "new" / "battle.gif"
    flags = ["--seed", "2", "--best", "--env", "combat:2s3z", "--env-arg", "max_steps=6", "--out", str(out)]
    assert main(["watch", str(run), *flags]) == 0
    scores = evaluate(
        run, episodes=1, seed=2, best=True, env="combat:2s3z", settings={"env.args.max_steps": 6}
    )
    assert capfd.readouterr().out.splitlines() == [
        f"Episode 1: return {scores['return_mean']:.2f} in 6 steps, not won",
        f"Video of 7 frames at 8 a second: {out}",
    ]
    assert list(out.parent.iterdir()) == [out]


def test_the_preference_reaches_the_policy_and_the_last_frame_is_the_leaf_that_paid(fork, monkeypatch):
    kind, given = type(read_policy(fork)), []
    act = kind.act
    monkeypatch.setattr(kind, "act", lambda s, f, *rest: given.append(f["preference"]) or act(s, f, *rest))
    video = watch(fork, preference=[0.25, 0.75])
    assert_array_equal(given, [[[0.25, 0.75]]] * 2)
    leaf = LEAF_SHADES[(Fork.leaves == video["returns"][0]).all(-1)].item()
    frames, _ = read_gif(video["path"])
    assert [frame[1, 9, 0] for frame in frames] == [0, 50, leaf]


def test_a_gif_keeps_a_rate_that_is_no_whole_delay_and_frames_that_repeat():
    colours = np.random.default_rng(0).integers(0, 256, (200, 3), np.uint8)
    first, other = colours[np.random.default_rng(1).integers(200, size=(2, 20, 30))]
    second = first.copy()
    second[3:9:2, 5:20] = other[3:9:2, 5:20]
    with Gif(file := io.BytesIO(), fps=3) as gif:
        for frame in (first, second, second):
            gif.add(frame)
    frames, durations = read_gif(file)
    assert_array_equal(frames, [first, second, second])
    assert durations == (330, 340, 330)


@pytest.mark.skipif(shutil.which("ffmpeg") is None, reason="ffmpeg is not installed")
def test_an_mp4_has_each_frame_and_holds_the_last_for_a_second(fork, tmp_path):
    video = watch(fork, out=tmp_path / "a film.mp4", fps=3)
    one_pixel = ["-vf", "format=gray,crop=1:1:9:1", "-f", "rawvideo", "-"]
    shades = subprocess.check_output(["ffmpeg", "-v", "error", "-i", video["path"], *one_pixel])
    leaf = LEAF_SHADES[(Fork.leaves == video["returns"][0]).all(-1)].item()
    assert list(shades) == pytest.approx([0, 50, leaf, leaf, leaf], abs=10)


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [(None, UsageError, "needs ffmpeg"), ("echo no encoder >&2; exit 3", OSError, "status 3: no encoder")],
)
def test_a_missing_or_failing_ffmpeg_is_reported(fork, tmp_path, monkeypatch, script, error, message):
    if script:
        (tmp_path / "ffmpeg").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "ffmpeg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(error, match=message):
        watch(fork, out=tmp_path / "film.mp4")
    assert not list(tmp_path.glob("film*"))


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", EnvCrash, "out of ink"),
        ("grow", UsageError, "from 321x3 to 322x3 pixels at step 2"),
        ("huge", UsageError, "limit is 4,096"),
    ],
)
def test_a_failure_on_the_way_leaves_the_old_file(fork, tmp_path, fault, error, message):
    (out := tmp_path / "film.gif").write_text("old")
    with pytest.raises(error, match=message):
        watch(fork, out=out, settings={"env.args.fault": fault})
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folder": SAVED / "format-1"}, "Cannot watch cue. The task has no picture"),
        ({"out": "new/film.avi"}, "must name a .gif or .mp4 file"),
        ({"out": f"{__file__}/film.gif"}, "is a file"),
        ({"fps": 0}, "from 0.1 to 50"),
        ({"fps": 60}, "from 0.1 to 50"),
        ({"episodes": 0}, "at least 1"),
        ({"episodes": 10**12}, "limit is 50,000. Use --episodes 10000 or fewer"),  # Five frames each.
        ({"settings": {"env.max_steps": 50_000}}, "50,001 frames"),
        ({"preference": [0.5, 0.5]}, "takes no preference"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(hunt, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        watch(**{"folder": hunt, "out": "new/film.gif", **arguments})
    assert not list(tmp_path.iterdir())
