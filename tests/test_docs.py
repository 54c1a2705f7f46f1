"""The manual agrees with the code."""

import re
from pathlib import Path

import pytest

import marl_runner
from marl_runner.registry import ALGORITHMS
from marl_runner.settings.layers import flatten
from marl_runner.sweeps.plan import make_plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[ap]*/*/README.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", ["docs/python.md", "docs/multi-objective.md", "apps/runner/README.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), names := {})
    assert names["run"].summary["updates"] > 0


@pytest.mark.parametrize("page", ["docs/actor-critics.md", "docs/pomdp-files.md"])
def test_the_examples_that_check_themselves_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    (example,) = blocks(page, "python")
    assert "assert" in example
    exec(example, {})


def test_the_example_settings_load(tmp_path):
    (tmp_path / "my.toml").write_text(blocks("docs/settings.md", "toml")[0])
    assert marl_runner.load_config(tmp_path / "my.toml").algo.epsilon_steps == 25_000


def test_the_example_sweep_loads(tmp_path):
    (tmp_path / "my.toml").write_text(blocks("docs/sweeps.md", "toml")[0])
    plan = make_plan(tmp_path / "my.toml", {}, {})
    assert (len(plan.cases), len(plan.seeds)) == (16, 5)
    assert plan.cases["two-step-vdn-small-lr=0.0003"].replay.batch_size == 32


def test_the_reference_lists_every_setting_with_its_default():
    page = (ROOT / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `([a-z_.]+)` \| `(.*?)` \|", page, re.M))
    exceptions = re.findall(r"^\| ([a-z, -]+) \| `([a-z_.]+)` \| `(.*?)` \|", page, re.M)
    keys = {"env.args"}
    for algo in ALGORITHMS:
        chosen = {"algo.name": algo, "env.name": "gym:Untuned-v0"}
        config = marl_runner.load_config(chosen)
        named = {algo, "all on-policy"} if config.algo.needs.is_on_policy else {algo}
        defaults = listed | {key: value for names, key, value in exceptions if named & set(names.split(", "))}
        own = flatten(config.to_dict().items()).keys() - {"format"}
        assert marl_runner.load_config({key: defaults[key] for key in own} | chosen) == config
        keys |= own
    assert listed.keys() == keys


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert page.read_text().startswith("# ")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_runners_public_names_are_documented():
    for name in marl_runner.__all__:
        assert not getattr(marl_runner, name).__doc__.startswith(f"{name}("), name
