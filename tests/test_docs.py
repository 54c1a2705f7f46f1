"""The manual agrees with the code."""

import re
from pathlib import Path

import numpy as np
import pytest

import marl_runner
from marl_algos.parts import PolicyGradientSettings
from marl_envs import make_env
from marl_morl import RoundLearner
from marl_runner.registry import ALGORITHMS, find_algorithm
from marl_runner.settings.layers import flatten
from marl_runner.sweeps.plan import make_plan
from test_every_algorithm import Everything, encoders_of, takes_team, usual_task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[ap]*/*/README.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [
        "docs/python.md",
        "docs/games.md",
        "docs/multi-objective.md",
        "docs/simulators.md",
        "docs/utilities.md",
        "apps/runner/README.md",
    ],
)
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


@pytest.mark.slow
def test_the_example_search_runs(tmp_path):
    (tmp_path / "my.toml").write_text(blocks("docs/tuning.md", "toml")[0])
    found = marl_runner.tune(tmp_path / "my.toml", trials=2, confirm=1, out=tmp_path / "found")
    assert found["untuned"][0] > 0 and "Seconds to a score of 8" in found["summary"]


def test_the_reference_lists_every_setting_with_its_default():
    page = (ROOT / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `([a-z_.]+)` \| `(.*?)` \|", page, re.M))
    exceptions = re.findall(r"^\| ([a-z0-9, -]+) \| `([a-z_.]+)` \| `(.*?)` \|", page, re.M)
    keys = {"env.args"}
    for algo in ALGORITHMS:
        chosen = {"algo.name": algo, "env.name": "gym:Untuned-v0"}
        config = marl_runner.load_config(chosen)
        named = {algo, "all actor-critics"} if isinstance(config.algo, PolicyGradientSettings) else {algo}
        defaults = listed | {key: value for names, key, value in exceptions if named & set(names.split(", "))}
        own = flatten(config.to_dict().items()).keys() - {"format"}
        assert marl_runner.load_config({key: defaults[key] for key in own} | chosen) == config
        keys |= own
    assert listed.keys() == keys


def in_words(fields, needs):
    state = "true state" if needs.true_state else "state"
    words = {"common": "common knowledge", "entity": "entities", "state": state, "team": "reward"}
    return ", ".join(dict.fromkeys(words.get(kind, kind) for kind in (name.split(".")[0] for name in fields)))


def is_decentralised(policy, frame):
    """Say whether the first agent's actions stay the same when all that only the others see changes."""
    rng, changed = np.random.default_rng(0), {name: values.copy() for name, values in frame.items()}
    changed["obs"][:, 1:] = rng.normal(0, 9, changed["obs"][:, 1:].shape)
    if "entity.features" in frame:
        hidden = ~frame["entity.visible"][:, 0]
        changed["entity.features"][hidden] = rng.normal(0, 9, changed["entity.features"][hidden].shape)
    return policy.act(frame).actions[:, 0].equal(policy.act(changed).actions[:, 0])


def trains_in_several_processes(learner):
    try:
        learner.share_gradients(lambda gradients: None)
    except NotImplementedError:
        return False
    return not isinstance(learner, RoundLearner)


def supported_by(name):
    algorithm, encoders, word = find_algorithm(name)(), encoders_of(name), {True: "yes", False: "no"}
    needs, alone, team = algorithm.needs, takes_team(name, 1), takes_team(name, 3)
    args = {"agents": 3 if team else 1, "legal": 4} | usual_task(name)
    with make_env(Everything, 32, args=args, extras=needs.fields) as env:
        policy, frame = algorithm.make_policy(env.spec, seed=0), env.reset(range(32))
    assert encoders[0] == algorithm.encoder
    transfers = "graph" in encoders and type(algorithm)(encoder="graph").needs.any_team
    return [
        ("1" if alone else "2") + " or more" * team,
        "any" if len(algorithm.action_kinds) > 2 else ", ".join(algorithm.action_kinds),
        ", ".join(encoders),
        in_words(needs.fields, needs),
        in_words(needs.to_act, needs),
        word[is_decentralised(policy, frame)],
        "yes" if needs.any_team else "with graph" if transfers else "no",
        "several" if algorithm.multi_objective else "one",
        "on-policy" if needs.is_on_policy else "replay",
        word[trains_in_several_processes(algorithm.make_learner(policy))],
    ]


def test_the_table_of_algorithms_says_what_each_supports():
    table = (ROOT / "docs/choosing.md").read_text().split("| Algorithms |")[1].split("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    listed = [(name, cells) for names, *cells in rows for name in re.findall("`(.*?)`", names)]
    assert sorted(name for name, _ in listed) == sorted(ALGORITHMS)
    assert dict(listed) == {name: supported_by(name) for name in ALGORITHMS}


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
