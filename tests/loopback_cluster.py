"""A real Ray cluster of two nodes that talks to nothing but this machine's loopback."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray from using another interface.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
}
# A head from `ray start` would report that usage reporting is off. One from ray.init() sends nothing.
HEAD = """
import sys, ray
context = ray.init(
    "local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80e6, _temp_dir=sys.argv[1],
    _system_config={"health_check_period_ms": 1000},
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
# `ray start` adds a node only if it may listen on every interface.
SECOND = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
sizes = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80_000_000}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", **sizes), head=False)
print("ready", flush=True)
sys.stdin.read()
"""
# The server behind ray://. The proxy that `ray start` puts before it tries ports on every interface.
DOOR = """
import socket, sys
from ray.util.client.server.server import create_ray_handler, serve
with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
server = serve("127.0.0.1", port, create_ray_handler(sys.argv[1], None))
print(f"ray://127.0.0.1:{port}", flush=True)
sys.stdin.read()
"""


class Cluster:
    """Each node has one core. Their processes have ON_A_NODE set.

    `address` is for a program on a node, and `client_address` for one outside.
    """

    def __enter__(self):
        self._nodes, self._home = [], tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        home = self._home.name
        # Without this file, Ray asks cloud metadata services where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        self._variables = os.environ | LOOPBACK | {"HOME": home, "TMPDIR": home, "ON_A_NODE": "1"}
        self._variables["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # The tests may themselves be under `uv run`.
        if cache := os.environ.get("MPLCONFIGDIR", Path("~/.cache/matplotlib").expanduser()):
            self._variables["MPLCONFIGDIR"] = str(cache)  # Listing the fonts again would take seconds.
        try:
            self.address = self._start("-c", HEAD, home).stdout.readline().strip()
            assert self.address.startswith("127.0.0.1:")
            self.client_address = self._start("-c", DOOR, self.address).stdout.readline().strip()
            assert self.client_address.startswith("ray://127.0.0.1:")
            self.add_node()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        while self._nodes:
            self.kill_node()
        self._home.cleanup()

    def add_node(self):
        assert self._start("-c", SECOND, self.address).stdout.readline() == "ready\n"

    def _processes(self):
        starters = [psutil.Process(node.pid) for node in self._nodes]
        return [process for starter in starters for process in (starter, *starter.children(recursive=True))]

    def listening_hosts(self):
        hosts = set()
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                hosts |= {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
        return {host.removeprefix("::ffff:") for host in hosts}

    def titles(self):
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                yield " ".join(process.cmdline())

    def scratch_folders(self):
        return set(Path(self._home.name).glob("marl-*"))

    def kill_node(self):
        """End the newest node and all its workers at once, as a power cut would."""
        node = self._nodes.pop()
        for process in psutil.Process(node.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        node.kill()
        node.wait()
        node.stdin.close()
        node.stdout.close()

    def _start(self, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._nodes.append(
            subprocess.Popen([sys.executable, *arguments], env=self._variables, text=True, **pipes)
        )
        return self._nodes[-1]
