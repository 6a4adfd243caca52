"""Joins a running Ray cluster, and hosts simulated devices on it. Wayside never starts one."""

import contextlib
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from fleet_core.errors import InputError
from wayside.simulation.crew import ONE_THREAD, Crew, FarLine

CONNECT_S = 5.0
START_S = 300.0


@contextlib.contextmanager
def joined(address: str) -> Iterator[list[int]]:
    """Gives the CPUs of each node that has any."""
    _check_reachable(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError("ray is missing. Install the ray extra: pip install '.[ray]'") from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        raise InputError(f"--ray {address}: {error}. Run this on a node of that cluster") from None
    try:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        cores = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
        if not any(cores):
            raise InputError(f"--ray {address}: no node of the cluster offers a CPU. Start one that does")
        yield list(filter(None, cores))
    finally:
        ray.shutdown()


@contextlib.contextmanager
def ray_crew(address: str) -> Iterator[Crew]:
    """A process for each CPU that is free now."""
    with joined(address):
        import ray

        free = int(ray.available_resources().get("CPU", 0))
        if not free:
            raise InputError(f"--ray {address}: every CPU of the cluster is taken. Check `ray status`")
        yield Crew(free, partial(_hire, address))


class _Host:
    """An actor. Frames go straight to it: a call through Ray for each would cost more than its signature."""

    def listen(self, key: bytes) -> Any:
        from ray.util import get_node_ip_address

        address = get_node_ip_address()  # type: ignore[no-untyped-call]
        self._listener = Listener((address, 0), authkey=key)
        return self._listener.address

    def serve(self) -> None:
        with self._listener as listener:
            line = _far_line(listener.accept(), listener.accept())
        from wayside.simulation.worker import serve

        serve(line)


@contextlib.contextmanager
def _hire(address: str, count: int) -> Iterator[list[Connection]]:
    import ray
    from ray.exceptions import GetTimeoutError, RayError

    kind: Any = ray.remote(num_cpus=1, runtime_env={"env_vars": ONE_THREAD})(_Host)
    hosts, key = [kind.remote() for _ in range(count)], secrets.token_bytes(32)
    with contextlib.ExitStack() as stack:
        for host in hosts:
            stack.callback(ray.kill, host)
        try:
            places = ray.get([host.listen.remote(key) for host in hosts], timeout=START_S)
            for host in hosts:
                host.serve.remote()
            lines = [_far_line(Client(place, authkey=key), Client(place, authkey=key)) for place in places]
        except GetTimeoutError:
            raise InputError(f"--ray {address}: no CPU came free in time. Check `ray status`") from None
        except (RayError, OSError) as error:
            raise InputError(
                f"--ray {address}: a node cannot host devices ({str(error).strip().splitlines()[-1]}). "
                "Install this version of Wayside on every node, and let the nodes reach one another"
            ) from None
        yield [stack.enter_context(line) for line in lines]


def _far_line(line: Connection, pipe: Connection) -> FarLine:
    with socket.socket(fileno=os.dup(pipe.fileno())) as own:
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with line:
        far = FarLine(os.dup(line.fileno()))
    far.pipe = pipe
    return far


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes, and would start a cluster if the address were `local`."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 65_536):
        raise InputError(f"--ray {address}: give the head node as HOST:PORT, as in 10.0.0.5:6379")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--ray {address}: cannot connect ({error}). Check `ray status`") from None
