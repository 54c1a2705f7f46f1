"""The rows of a run's log, as JSON lines and as TensorBoard events."""

import io
import json
import os
import time
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_runner.storage.atomic import replacing
from marl_runner.storage.folder import RunFolder

Row = Mapping[str, Any]


def rewrite_logs(folder: RunFolder, rows: list[dict[str, Any]]) -> None:
    """Make the logs hold just `rows`. A killed run may have logged past its checkpoint."""
    with replacing(folder.metrics) as file:
        file.writelines(map(_line, rows))
    with replacing(folder.events) as file:
        file.write(_records([Event(wall_time=time.time(), file_version="brain.Event:2"), *map(_event, rows)]))


def append_row(folder: RunFolder, row: Row) -> None:
    for path, data in ((folder.metrics, _line(row)), (folder.events, _records([_event(row)]))):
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
