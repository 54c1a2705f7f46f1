"""What the first release did, it still does: its runs act and learn alike, and its names all work.

tests/pinning.py recorded the expected values with that release installed.
"""

import copy
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from torch.testing import assert_close

import marl_runner
import pinning

PINNED = Path(__file__).parent / "saved" / "format-1-pinned"
ROWS = [json.loads(line) for line in (PINNED / "interface.jsonl").read_text().splitlines()]

pytestmark = pytest.mark.usefixtures("no_figures")


def released(section):
    return {name: entry for kind, name, entry in ROWS if kind == section}


def part(tensors, prefix):
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}


def test_every_released_algorithm_has_a_run():
    assert len(released("settings")) == 33
    assert all((PINNED / name / "policy.safetensors").is_file() for name in released("settings"))


@pytest.mark.parametrize("case", pinning.CASES)
def test_a_released_run_acts_alike_and_resumes_with_the_same_update(case, tmp_path, caplog):
    pinned = safetensors.torch.load_file(PINNED / f"{case}.safetensors")
    folder = shutil.copytree(PINNED / case, tmp_path / "run")
    policy = marl_runner.load_policy(folder).policy
    played = pinning.decisions(policy, part(pinned, "frames/"))
    for mode in ("greedy/", "exploring/"):
        assert_close(part(played, mode), part(pinned, mode), rtol=1e-4, atol=1e-5)

    update = pinning.next_update(folder)
    assert "inexactly" not in caplog.text
    for prefix in ("metrics/", "details/"):
        expected = part(pinned, prefix)
        assert_close({name: update[prefix + name] for name in expected}, expected, rtol=1e-3, atol=1e-4)
    # The weights go through a policy, which knows the names that they were released under.
    expected = copy.deepcopy(policy)
    expected.load_state_dict(part(pinned, "weights/"))
    assert_close(part(update, "weights/"), dict(expected.state_dict()), rtol=1e-3, atol=5e-4)
    moves = [
        (new - old).abs().max()
        for new, old in zip(expected.parameters(), policy.parameters(), strict=True)
        if new.numel()
    ]
    assert max(moves) > 1e-3, "The update is too small to tell from rounding."


def breaks(old, new):
    """List the calls that a function with the parameters `old` took, and one with `new` would not."""
    positional = [parameter for parameter in old if parameter.startswith("positional")]
    lost = [parameter for parameter in old if parameter not in new]
    moved = [] if new[: len(positional)] == positional else positional
    required = [p for p in new if p not in old and "=" not in p and not p.startswith("var")]
    return lost + moved + required


def test_a_changed_signature_is_noticed():
    first, second = "positional_or_keyword a", "positional_or_keyword b=1"
    assert not breaks([first], [first, second])
    assert breaks([first, second], [second, first])
    assert breaks([first], [first, "keyword_only c"])
    assert breaks([first, second], [first, "positional_or_keyword b=2"])


def test_every_released_name_takes_the_calls_that_it_took():
    things = pinning.public_things()
    classes = [thing for thing in things.values() if isinstance(thing, type)]
    broken = {}
    for name, members in released("names").items():
        now = pinning.interface(things[name], classes)
        for member, parameters in members.items():
            if faults := breaks(parameters, now[member]) if member in now else ["it is gone"]:
                broken[f"{name} {member}"] = faults
    assert broken == {}


@pytest.mark.parametrize("command", pinning.COMMANDS)
def test_every_released_flag_is_offered(command):
    assert released("flags")[command]
    assert set(released("flags")[command]) <= set(pinning.flags(command))


def test_every_released_key_is_taken_with_its_released_value():
    for algo, settings in released("settings").items():
        config = marl_runner.load_config(settings).to_dict()
        assert config["algo"]["name"] == algo
        for key, value in settings.items():
            table, _, name = key.rpartition(".")
            assert json.loads(json.dumps(config.get(table, config)[name])) == value, (algo, key)
