"""Each package works alone in a clean environment, installed from wheels and from a git URL.

The runner also joins an environment that has older libraries, and leaves them as they are.
These test the last commit, not the working tree. Run them with `pytest -m slow`.
"""

import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import plugin_page

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
UV = [found] if (found := shutil.which("uv")) else [sys.executable, "-m", "uv"]
SIBLINGS = {
    "marl-ops": set(),
    "marl-nets": {"marl-ops"},
    "marl-algos": {"marl-ops", "marl-nets"},
    "marl-morl": {"marl-ops", "marl-nets", "marl-algos"},
    "marl-buffers": set(),
    "marl-envs": set(),
}
PACKAGES = list(SIBLINGS)
SIBLINGS["marl-runner"] = set(PACKAGES)
NOT_INHERITED = ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE")
OUTSIDE = {key: value for key, value in os.environ.items() if key not in NOT_INHERITED}
OLDER_STACK = ("torch==2.13.0", "numpy==2.2.6", "numba==0.61.2", "gymnasium==1.1.1", "pettingzoo==1.25.0")
LIST_ORIGINS = """
import json
from importlib import metadata
print(json.dumps({found.name: found.read_text("direct_url.json") for found in metadata.distributions()}))
"""
DRAW_WITH_MOMALAND = """
import marl_envs, pygame
from momaland.envs.item_gathering import moitem_gathering_v0
marl_envs.make_env("item-gathering").reset([0])
game = moitem_gathering_v0.parallel_env(render_mode="rgb_array")
game.reset(seed=0)
assert pygame.IS_CE and game.render().std() > 0
"""


def run(*words, cwd, env=OUTSIDE):
    result = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def folder_of(package):
    return "apps/runner" if package == "marl-runner" else f"packages/{package}"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone, so that a file which was never committed is missed here as it would be by a user."""
    folder = tmp_path_factory.mktemp("source")
    run("git", "clone", ROOT, "clone", cwd=folder)
    yield folder / "clone"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def wheels(clone):
    folder = clone.parent / "wheels"
    for package in SIBLINGS:  # Each wheel is built from its sdist, which is thereby checked too.
        run(*UV, "build", "--package", package, "--python", sys.executable, "--out-dir", folder, cwd=clone)
    return {package: next(folder.glob(f"{package.replace('-', '_')}-*.whl")) for package in SIBLINGS}


class Environment:
    """A new virtual environment, and an empty folder to work in."""

    def __init__(self, folder, clone):
        self.bin, self.work, self.clone = clone.parent / "venv" / "bin", folder, clone
        # Each environment has the same path and bytecode cache, so torch's sources are compiled only once.
        self.variables = OUTSIDE | {
            "VIRTUAL_ENV": str(self.bin.parent),
            "PYTHONPYCACHEPREFIX": str(clone.parent / "bytecode"),
        }
        run(*UV, "venv", "--python", sys.executable, self.bin.parent, cwd=self.work)

    def run(self, program, *words):
        command = UV if program == "uv" else [self.bin / program]
        return run(*command, *words, cwd=self.work, env=self.variables)

    def versions(self):
        listed = json.loads(self.run("uv", "pip", "list", "--format", "json"))
        return {found["name"]: found["version"] for found in listed}

    def install(self, package, wheels=None, *, constrained=True):
        """Install from `wheels` or else from git, and return the names of all that is then there."""
        expected = {package, *SIBLINGS[package]}
        if wheels:
            # As constraints, the siblings' wheels are installed only if the package's metadata asks for them.
            pins = self.bin.parent / "siblings.txt"
            pins.write_text("".join(f"{name} @ {wheel.as_uri()}\n" for name, wheel in wheels.items()))
            source, origin = [wheels[package], "--constraints", pins], wheels[package].parent.as_uri()
        else:
            origin = self.clone.as_uri()
            source = [f"git+{origin}#subdirectory={folder_of(package)}"]
        constraints = ["--constraints", self.clone / "constraints.txt"] if constrained else []
        self.run("uv", "pip", "install", *source, *constraints)
        origins = json.loads(self.run("python", "-c", LIST_ORIGINS))
        assert {name for name in origins if name.startswith("marl-")} == expected
        for name in expected:  # What comes from an index has no such record.
            assert json.loads(origins[name] or "{}").get("url", "").startswith(origin), name
        return set(origins)

    def run_readme(self, package):
        readme = (self.clone / folder_of(package) / "README.md").read_text()
        examples = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
        assert examples
        for example in examples:
            printed = self.run("python", "-c", example).splitlines()
            assert set(re.findall(r"print\(.*\)  # (.*)", example)) <= set(printed)


@pytest.fixture
def clean(tmp_path, clone):
    environment = Environment(tmp_path, clone)
    yield environment
    shutil.rmtree(environment.bin.parent)


@pytest.fixture(params=["wheels", "git"])
def source(request):
    return request.getfixturevalue("wheels") if request.param == "wheels" else None


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_installs_alone_and_runs_its_readme(package, source, clean):
    installed = clean.install(package, source)
    assert ("torch" in installed) == (package not in ("marl-envs", "marl-buffers"))
    assert "tianshou" not in installed
    (folder,) = clean.bin.parent.glob(f"lib/*/site-packages/{package.replace('-', '_')}")
    assert (folder / "py.typed").is_file()
    clean.run_readme(package)
    if package == "marl-nets":
        clean.run("python", clean.clone / "docs/examples/bare_torch.py")
    if package == "marl-morl":  # Its entry points let marl-algos find its algorithms.
        policy = clean.clone / "tests/saved/format-1-mo-dcg/policy.safetensors"
        clean.run("python", "-c", f"import marl_algos; marl_algos.load_policy({str(policy)!r})")


def has_learned(folder):
    lines = (folder / "metrics.jsonl").read_text().split("\n")[:-1]  # The last may be half written.
    return any("train/loss" in json.loads(line) for line in lines)


def test_the_runner_trains_with_no_arguments(source, clean):
    clean.install("marl-runner", source)
    listed = {line.split()[0] for line in clean.run("marl", "list").splitlines() if line.strip()}
    presets = {file.stem for file in clean.clone.glob("apps/runner/src/marl_runner/presets/*.toml")}
    assert presets and presets <= listed and "Warning:" not in listed

    folder, log = clean.work / "runs" / "dcg-predator-prey-seed0", clean.work / "train.log"
    with log.open("w") as output:
        training = subprocess.Popen(
            [clean.bin / "marl", "train"], cwd=clean.work, env=clean.variables, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 600
        while not ((folder / "metrics.jsonl").exists() and has_learned(folder)):
            assert training.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        training.terminate()
        assert training.wait(timeout=120) == 128 + signal.SIGTERM, log.read_text()
    finally:
        training.kill()
        training.wait()

    assert "steps = 500000" in (folder / "config.toml").read_text()  # Only the preset says so.
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["updates"] > 0 and 0 < summary["steps"] < 500_000
    assert (folder / "curve.png").is_file() and any((folder / "checkpoint").iterdir())
    assert json.loads(clean.run("marl", "eval", folder, "--episodes", "2", "--json"))["episodes"] == 2
    clean.run_readme("marl-runner")
    clean.run("python", clean.clone / "docs/examples/tianshou_dqn.py")


def test_the_runner_joins_an_older_stack_and_trains_there(source, clean):
    clean.run("uv", "pip", "install", *OLDER_STACK)
    before = clean.versions()
    del before["filelock"]  # Tianshou needs a virtualenv that refuses filelock 4.
    clean.install("marl-runner", source, constrained=False)
    assert before.items() <= clean.versions().items()
    clean.run("uv", "pip", "check")

    clean.run_readme("marl-runner")  # It asserts that DCG finds the best return.
    clean.run(
        "marl", "train", "--algo", "ippo", "--env", "gym:CartPole-v1", "--steps", 20_000, "--out", "pole"
    )
    scores = json.loads(clean.run("marl", "eval", "pole", "--json"))
    assert scores["return_mean"] > 60  # Random play lasts about 22 steps.
    shutil.copy(clean.clone / "docs/examples/meeting.py", clean.work)  # This is a PettingZoo environment.
    clean.run(
        "marl", "train", "--algo", "vdn", "--env", "meeting.py:make_env", "--steps", 2000, "--out", "meet"
    )
    clean.run("marl", "resume", "meet", "--steps", 4000)
    summary = json.loads((clean.work / "meet" / "summary.json").read_text())
    assert summary["updates"] > 0 and summary["steps"] >= 4000


@pytest.mark.parametrize("place", ["workspace", "own project"])
def test_the_momaland_extra_can_be_had_without_pygame(place, clean):
    if place == "workspace":  # Its overrides apply to whatever is installed from within it.
        options = ["--directory", clean.clone, "./packages/marl-envs[momaland]"]
    else:  # This is what the manual advises.
        (clean.work / "excludes.txt").write_text("pygame\n")
        url = f"git+{clean.clone.as_uri()}#subdirectory=packages/marl-envs"
        options = ["--excludes", "excludes.txt", f"marl-envs[momaland] @ {url}"]
    clean.run("uv", "pip", "install", *options)
    assert clean.versions().keys() & {"pygame", "pygame-ce"} == {"pygame-ce"}
    clean.variables["SDL_VIDEODRIVER"] = clean.variables["SDL_AUDIODRIVER"] = "dummy"
    clean.run("python", "-c", DRAW_WITH_MOMALAND)


def test_the_plugin_page_works_after_a_real_install(wheels, clean):
    clean.install("marl-runner", wheels)
    plugin_page.write_files(clean.work)
    for words, printed in plugin_page.COMMANDS:
        assert printed in clean.run(*words)
    clean.run("python", "-c", plugin_page.EXAMPLE)
    clean.run("uv", "pip", "install", "--reinstall", ".")  # Its wheel must hold the presets too.
    assert clean.run("marl", "list").count("weakest-link)") == 4


@pytest.mark.parametrize("case", runpy.run_path(ROOT / ".ci/lowest.py")["CASES"])
def test_the_tests_pass_at_the_lowest_versions(case, clone):
    assert f"{case}: passed" in run(sys.executable, ".ci/lowest.py", case, "--quiet", cwd=clone)
