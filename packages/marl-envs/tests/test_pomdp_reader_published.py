"""Published .pomdp files, which stay outside the repository, against checksums from another reader."""

import csv
from pathlib import Path

import numpy as np
import pytest

from marl_envs.pomdp.reader import PomdpFileError, read_pomdp

FOLDER = Path(__file__).resolve().parents[3].parent / "shared" / "pomdp"
if not (FOLDER / "EXPECTED.tsv").is_file():
    pytest.skip("The published .pomdp files are not beside the repository.", allow_module_level=True)
ROWS = list(csv.DictReader((FOLDER / "EXPECTED.tsv").read_text().splitlines(), delimiter="\t"))
REFUSALS = {
    "ejs2.POMDP": r"line 3, at 'rewards'",
    "floatreset.pomdp": r"line 41, at 'OO'",
    "paint.POMDP": r"O row of action 'paint' and state 'TERM' sums to 2 ",
}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["file"])
def test_a_published_file_gives_its_checksums_or_is_refused(row):
    if row["states"] == "refuse":
        with pytest.raises(PomdpFileError, match=REFUSALS[row["file"]]):
            read_pomdp(FOLDER / row["file"])
        return
    model = read_pomdp(FOLDER / row["file"])
    s, a, o = (np.arange(1, n + 1) for n in (*model.rewards.shape, model.observations[0].shape[1]))
    found = {
        "states": len(s),
        "actions": len(a),
        "observations": len(o),
        "discount": model.discount,
        "reward_sum": model.rewards.sum(),
        "reward_w": s @ model.rewards @ a,
        "trans_w": a @ [s @ (matrix @ s**2) for matrix in model.transitions],
        "obs_w": a @ [s @ (matrix @ o**2) for matrix in model.observations],
        "start_w": s @ model.start,
        "reset_pairs": model.ends.sum(),
    }
    assert found == pytest.approx({key: float(row[key]) for key in found}, rel=1e-6, abs=1e-6)
