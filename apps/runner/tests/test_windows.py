"""Windows' rules for open files and for quotes, kept here by stand-ins."""

import errno
import os
import shlex
import time
from pathlib import Path

import pytest

from marl_runner.shell import quoted
from marl_runner.storage.atomic import discard, replace_text
from marl_runner.storage.folder import RunFolder
from marl_runner.storage.logs import append_row, event_files, rewrite_logs


@pytest.fixture
def held(monkeypatch):
    """Map the paths that another program has open to the number of pauses for which it keeps them."""
    pauses = {}

    def refusing(call):
        def refuse_or_call(*paths, **options):
            if any(pauses.get(Path(path), 0) > 0 for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied", os.fspath(paths[0]))
            return call(*paths, **options)

        return refuse_or_call

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    monkeypatch.setattr(time, "sleep", lambda _: pauses.update({path: n - 1 for path, n in pauses.items()}))
    return pauses


@pytest.mark.parametrize("name", ["summary.json", "summary.json.partial"])
def test_a_file_is_replaced_once_its_reader_has_finished(name, held, tmp_path):
    (path := tmp_path / "summary.json").write_text("old")
    held[tmp_path / name] = 5
    replace_text(path, "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"summary.json": "new"}


def test_a_file_that_stays_open_is_named_and_kept(held, tmp_path):
    (path := tmp_path / "summary.json").write_text("old")
    held[path] = 1000
    with pytest.raises(PermissionError, match=r"another program has this file open.*summary\.json'"):
        replace_text(path, "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"summary.json": "old"}


def test_an_open_file_is_discarded_at_a_later_try(held, tmp_path):
    (path := tmp_path / "old.zip").touch()
    held[path] = 1
    discard(path)
    assert path.exists()
    held.clear()
    discard(path)
    assert not path.exists()


def test_rows_are_taken_back_while_tensorboard_has_the_events_open(held, tmp_path):
    folder, rows = RunFolder(tmp_path), [{"step": step, "score": 1.0} for step in range(3)]
    rewrite_logs(folder, rows)
    for kept in (2, 1):
        held.update(dict.fromkeys(event_files(folder), 1000))
        rewrite_logs(folder, rows[:kept])
    append_row(folder, rows[1])
    assert len(folder.metrics.read_text().splitlines()) == 2
    assert [path.read_bytes().count(b"score") for path in event_files(folder)] == [0, 0, 2]


@pytest.mark.parametrize(
    ("path", "typed"),
    [
        (r"C:\runs\vdn-seed1", r"C:\runs\vdn-seed1"),
        (r"C:\My runs\a", r'"C:\My runs\a"'),
        (r"runs\R&D", r'"runs\R&D"'),
        (r"runs\lr=0.1,clip=2", r'"runs\lr=0.1,clip=2"'),
        (r"runs\Ada's", '"runs\\Ada\'s"'),
        ("My runs\\", '"My runs\\\\"'),
    ],
)
def test_a_path_is_quoted_for_the_shell_of_the_system(path, typed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        assert quoted(path) == typed
        patch.setattr("sys.platform", "linux")
        assert shlex.split(quoted(path)) == [path]
