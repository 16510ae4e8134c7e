"""A real Ray cluster on loopback. Run as a program, it is the cluster, until its input ends."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from unittest import mock

import pytest

ON_LOOPBACK = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def need_ray():
    if not importlib.util.find_spec("ray"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the tests of --ray need its extra: make test EXTRAS=ray")


@contextmanager
def running_cluster(home):
    """Gives its address. Its workers have that home."""
    how = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Its sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder:
        how["env"] = {**os.environ, **ON_LOOPBACK, "REFOLD_HOME": str(home), "RAY_TMPDIR": folder}
        with subprocess.Popen([sys.executable, "-P", __file__], **how) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


def _serve():
    from ray.cluster_utils import Cluster

    # That server asks the clouds' metadata addresses where it is, even with usage reporting off.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster()
        cluster.add_node(
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            no_monitor=True,
            include_log_monitor=False,
            node_ip_address="127.0.0.1",
            object_store_memory=80_000_000,
        )
    try:
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve()
