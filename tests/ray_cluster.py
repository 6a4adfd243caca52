"""Two Ray nodes in a network namespace that has loopback and nothing else."""

import contextlib
import subprocess
import sys
import tempfile

import pytest

SEALED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

# It prints the address. When its input closes it prints the node of every actor there has been, and stops.
CLUSTER = """
import sys, ray
from ray.cluster_utils import Cluster
cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=80 << 20, include_dashboard=False)
    print(cluster.address, flush=True)
    sys.stdin.read()
    ray.init(address=cluster.address)
    print(*(actor["Address"]["NodeID"] for actor in ray._private.state.actors().values()), flush=True)
    ray.shutdown()
finally:
    cluster.shutdown()
"""


class RayCluster:
    def __init__(self, process, environment):
        self._process = process
        self.address = process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")
        # Put before a command, it runs that beside the cluster.
        self.enter = ["nsenter", "-t", str(process.pid), "-U", "-n", "--preserve-credentials", *environment]

    def stop(self):
        """The node on which each actor ran."""
        return self._process.communicate()[0].split()


@contextlib.contextmanager
def ray_cluster(home):
    pytest.importorskip("ray")
    if subprocess.run(["env", *SEALED, "true"], capture_output=True).returncode:
        pytest.skip("needs `ip` and a network namespace, so that Ray can reach nothing")
    # Without this file in its home, Ray's head asks for cloud metadata even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with tempfile.TemporaryDirectory() as short:  # for Ray's sockets, whose paths hold about 100 bytes
        environment = [
            "env",
            f"HOME={home}",
            f"RAY_TMPDIR={short}",
            "RAY_USAGE_STATS_ENABLED=0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",  # on any system, this keeps it to loopback
        ]
        start = [*SEALED, *environment, sys.executable, "-c", CLUSTER]
        with subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield RayCluster(process, environment)
