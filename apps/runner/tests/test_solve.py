"""`marl solve`."""

import json
import subprocess
import sys

import pytest

from marl_runner.cli import main

UNDISCOUNTED = (
    "discount: 1 states: 1 actions: 1 observations: 1 T: * identity O: * uniform R: * : * : * : * 3"
)


@pytest.fixture
def undiscounted(tmp_path):
    (tmp_path / "one.pomdp").write_text(UNDISCOUNTED)
    return f"pomdp:{tmp_path}/one.pomdp"


def test_json_is_one_object_and_needs_no_torch():
    code = "import sys; from marl_runner.cli import main; main(); sys.exit('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "solve", "tiger", "--json"], capture_output=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["lower_bound"], result["upper_bound"]) == pytest.approx((19.3714, 189), abs=1e-3)


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("tiger --env-arg mode=episodic", "Lower bound  3.770"),
        ("heaven-hell --env-arg n=2 --discount 0.9", f"Lower bound  {0.9**10:.6f}"),
        ("rock-sample --max-points 16 --seed 3", "at 16 beliefs"),
    ],
)
def test_the_flags_reach_the_solver(words, line, capsys):
    assert main(["solve", *words.split()]) == 0
    assert line in capsys.readouterr().out


def test_an_undiscounted_file_needs_a_discount(undiscounted, capsys):
    assert main(["solve", undiscounted]) == 2
    assert "--discount 0.95" in capsys.readouterr().err
    assert main(["solve", undiscounted, "--discount", "0.5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lower_bound"] == pytest.approx(3 / (1 - 0.5))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tigre", "Did you mean 'tiger'"),
        ("ghost", "not a tabular POMDP"),
        ("pomdp:absent.pomdp", "Check the path"),
        ("tiger --discount 1", "discount in [0, 1)"),
        ("tiger --max-points 0", "max_points=0"),
        ("tiger --seed -1", "seed=-1"),
        ("tiger --env-arg mode=endless", "mode='endless'"),
        ("tiger --env-arg size=4", "no argument 'size'"),
    ],
)
def test_a_mistake_exits_with_status_2(words, message, capsys):
    assert main(["solve", *words.split(), "--json"]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
