"""What TensorBoard shows of a run, by its reader in Python and by its default, the compiled data server."""

import json
import shutil
import subprocess
import time

import grpc
import pytest
import tensorboard_data_server
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.context import RequestContext
from tensorboard.data.grpc_provider import GrpcDataProvider, make_stub
from tensorboard.util.tensor_util import make_ndarray

from marl_runner.storage.folder import RunFolder
from marl_runner.storage.logs import append_row, rewrite_logs


class PythonReader:
    def __init__(self, path):
        self._events = EventAccumulator(str(path))

    def assert_shows(self, expected):
        events = self._events.Reload()
        series = {tag: events.Tensors(tag) for tag in events.Tags()["tensors"]}
        shown = {t: [(p.step, make_ndarray(p.tensor_proto).item()) for p in ps] for t, ps in series.items()}
        assert {tag: points for tag, points in shown.items() if points} == expected

    def close(self):
        pass


class DataServer:
    def __init__(self, path):
        port_file = path.parent / f"port-{id(self)}"
        flags = ["--host=127.0.0.1", "--port=0", f"--port-file={port_file}", "--reload=1"]
        command = [tensorboard_data_server.server_binary(), f"--logdir={path}", "--die-after-stdin", *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE)
        while not (port_file.exists() and port_file.read_text().endswith("\n")):
            assert self._process.poll() is None
            time.sleep(0.05)
        address = f"127.0.0.1:{int(port_file.read_text())}"
        self._channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._provider = GrpcDataProvider(address, make_stub(self._channel))

    def assert_shows(self, expected):
        for _ in range(200):  # It reloads by itself.
            query = {"experiment_id": "", "plugin_name": "scalars", "downsample": 1000}
            series = self._provider.read_scalars(RequestContext(), **query).get(".", {})
            shown = {tag: [(p.step, p.value) for p in points] for tag, points in series.items()}
            if shown == expected:
                break
            time.sleep(0.1)
        assert shown == expected

    def close(self):
        self._channel.close()
        self._process.communicate()


@pytest.fixture(params=[PythonReader, pytest.param(DataServer, marks=pytest.mark.slow)])
def start_tensorboard(request, folder):
    if request.param is DataServer and tensorboard_data_server.server_binary() is None:
        pytest.skip("TensorBoard has no data server for this system")
    started = []
    yield lambda: started.append(request.param(folder.path)) or started[-1]
    for reader in started:
        reader.close()


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.path.mkdir()
    rewrite_logs(folder, [])
    for row in rows(0, 10, 20, 30):
        append_row(folder, row)
    return folder


def rows(*steps, score=1.0):
    return [{"step": step, "score": score + step} | ({"loss": score} if step else {}) for step in steps]


def in_metrics(folder):
    series = {}
    for row in map(json.loads, folder.metrics.read_text().splitlines()):
        for tag in row.keys() - {"step"}:
            series.setdefault(tag, []).append((row["step"], row[tag]))
    return series


def test_an_open_and_a_new_tensorboard_follow_every_resume(folder, start_tensorboard):
    watching = start_tensorboard()
    watching.assert_shows(in_metrics(folder))
    for kept, added in (
        (rows(0, 10, 20, 30), rows(40)),
        (rows(0, 10, 20), []),
        (rows(0, 10), rows(15, 25, 35, 45, 55, score=2.0)),
        (rows(0), rows(10, score=3.0)),
    ):
        rewrite_logs(folder, kept)
        for row in added:
            append_row(folder, row)
        assert list(map(json.loads, folder.metrics.read_text().splitlines())) == kept + added
        watching.assert_shows(in_metrics(folder))
        start_tensorboard().assert_shows(in_metrics(folder))


def test_a_new_tensorboard_lacks_a_column_that_only_undone_rows_had(folder, start_tensorboard):
    rewrite_logs(folder, rows(0))
    start_tensorboard().assert_shows({"score": [(0, 1.0)]})


@pytest.mark.parametrize("ending", [b"", bytes(9)], ids=["cut", "zeroed"])
def test_a_damaged_events_file_is_made_good(folder, start_tensorboard, ending):
    folder.events.write_bytes(folder.events.read_bytes()[:-9] + ending)
    watching = start_tensorboard()
    watching.assert_shows({tag: points[:-1] for tag, points in in_metrics(folder).items()})
    rewrite_logs(folder, rows(0, 10, 20, 30))
    append_row(folder, *rows(40))
    watching.assert_shows(in_metrics(folder))
    start_tensorboard().assert_shows(in_metrics(folder))


def test_a_resume_that_undoes_nothing_leaves_the_logs_as_they_are(folder):
    def files():
        return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.path.iterdir()}

    before = files()
    rewrite_logs(folder, rows(0, 10, 20, 30))
    assert files() == before
    assert before.keys() == {"metrics.jsonl", "events.out.tfevents.marl"}


def test_an_open_tensorboard_follows_a_run_on_a_cluster(folder, start_tensorboard, tmp_path):
    pytest.importorskip("ray")
    from marl_runner.sweeps.on_ray import unpack
    from marl_runner.sweeps.ray_node import Parcel, run_files

    watching = start_tensorboard()
    watching.assert_shows(in_metrics(folder))
    node = RunFolder(shutil.copytree(folder.path, tmp_path / "node"))
    for change in (
        lambda: append_row(node, *rows(40)),
        lambda: rewrite_logs(node, rows(0, 10)),
        lambda: append_row(node, *rows(20, score=2.0)),
    ):
        change()
        unpack(Parcel({path.name: path.read_bytes() for path in run_files(node)}, []), folder)
        watching.assert_shows(in_metrics(node))
    start_tensorboard().assert_shows(in_metrics(node))
