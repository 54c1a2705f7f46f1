"""The rows of a run's log, as JSON lines and as TensorBoard events.

An open TensorBoard reads on from where it stopped in each events file, and then moves to the next by name.
It misses a file that is replaced, and may stall on one that is deleted. So these files only ever grow or
are emptied, and rows are taken back by starting another.
"""

import io
import json
import os
import struct
import time
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_runner.storage.atomic import replacing
from marl_runner.storage.folder import RunFolder

Row = Mapping[str, Any]

# A record is 12 bytes, an event and 4 more. An event begins with one byte and its time.
FRAME_BYTES, TIME_OFFSET = 16, 13


def rewrite_logs(folder: RunFolder, rows: list[dict[str, Any]]) -> None:
    """Make the logs hold just `rows`. A killed run may have logged past its checkpoint."""
    lines = b"".join(map(_line, rows))
    if not (folder.metrics.is_file() and folder.metrics.read_bytes() == lines):
        with replacing(folder.metrics) as file:
            file.write(lines)
    *superseded, newest = event_files(folder)
    if not _holds(newest, _events(rows, is_restart=newest != folder.events)):
        if newest.exists():
            superseded, newest = [*superseded, newest], _following(folder, newest)
        # It is written in place, because TensorBoard would also open a partial file, for its name.
        newest.write_bytes(_records(_events(rows, is_restart=newest != folder.events)))
    for path in filter(Path.exists, superseded):
        os.truncate(path, 0)


def event_files(folder: RunFolder) -> list[Path]:
    """Return the paths of a run's events, oldest first. The last holds the rows; the first may be missing."""
    return [folder.events, *sorted(folder.path.glob(f"{folder.events.name}.resumed-{'[0-9]' * 6}"))]


def update_event_file(path: Path, data: bytes) -> None:
    """Bring a copy of an events file up to `data`, in a way that an open TensorBoard follows."""
    with path.open("a+b") as file:
        file.seek(0)
        kept = len(old) if data.startswith(old := file.read()) else 0
        file.truncate(kept)
        file.write(data[kept:])


def append_row(folder: RunFolder, row: Row) -> None:
    for path, data in ((folder.metrics, _line(row)), (event_files(folder)[-1], _records([_event(row)]))):
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(data)
        except OSError:
            os.truncate(path, size)  # A full disk must not leave half a row.
            raise


def scalars(row: Row) -> dict[str, float]:
    """Return a row's numbers, but for its step. A list gives NAME/0, NAME/1 and so on."""
    parts: dict[str, Any] = {}
    for name, value in row.items():
        is_list = isinstance(value, list)
        parts |= {f"{name}/{i}": item for i, item in enumerate(value)} if is_list else {name: value}
    return {tag: float(part) for tag, part in parts.items() if tag != "step" and isinstance(part, Real)}


def _line(row: Row) -> bytes:
    # A callback may have added numpy's or torch's numbers.
    return f"{json.dumps(row, default=lambda number: number.tolist())}\n".encode()


def _following(folder: RunFolder, path: Path) -> Path:
    number = 0 if path == folder.events else int(path.name.rpartition("-")[2])
    return path.with_name(f"{folder.events.name}.resumed-{number + 1:06}")


def _holds(path: Path, events: list[Event]) -> bool:
    """Say whether the file at `path` is just these events, but for the times at which they were written."""
    data = path.read_bytes() if path.exists() else b""
    if len(data) != sum(event.ByteSize() + FRAME_BYTES for event in events):
        return False
    start = 0
    for event in events:
        size = event.ByteSize()
        (event.wall_time,) = struct.unpack_from("<d", data, start + TIME_OFFSET)
        start += size + FRAME_BYTES
    return data == _records(events)


def _events(rows: Iterable[Row], *, is_restart: bool) -> list[Event]:
    """Return the events of a whole file."""
    # TensorBoard's data server forgets a curve's later points when a step comes again. Its reader in Python
    # forgets them at a start, unless that is the first that it sees.
    start = SessionLog(status=SessionLog.START)
    starts = [Event(wall_time=time.time(), step=0, session_log=start) for _ in range(2 * is_restart)]
    return [Event(wall_time=time.time(), file_version="brain.Event:2"), *starts, *map(_event, rows)]


def _event(row: Row) -> Event:
    event = Event(wall_time=time.time(), step=row["step"])
    for tag, number in scalars(row).items():
        event.summary.value.add(tag=tag, simple_value=number)
    return event


def _records(events: Iterable[Event]) -> bytes:
    """Frame events ourselves, since TensorBoard's writer hides a failed write in its own thread."""
    writer = RecordWriter(data := io.BytesIO())
    for event in events:
        writer.write(event.SerializeToString())
    return data.getvalue()
