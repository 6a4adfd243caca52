import contextlib
import math
import random
import socket
import threading
import time

import pytest

from hwtests.network.conditions import (
    CELLULAR,
    HEADER_BYTES,
    PAPER_WORST,
    SEGMENT_BYTES,
    Conditions,
    Flow,
    paper_network,
)
from hwtests.network.proxy import Proxy


def throughput(conditions, segments=100_000):
    """Bytes a second, of one long transfer."""
    flow = Flow(random.Random(0))
    ends = [flow.arrival(SEGMENT_BYTES, segments - n, 0.0, conditions) for n in range(1, segments + 1)]
    assert ends == sorted(ends)
    return segments * SEGMENT_BYTES / ends[-1]


@pytest.mark.parametrize("conditions", [PAPER_WORST, Conditions(18, 256, 0.011), Conditions(50, 256, 0.001)])
def test_loss_bounds_throughput_as_mathis_and_others_predict(conditions):
    predicted = SEGMENT_BYTES / (conditions.round_trip_ms / 1000) * math.sqrt(1.5 / conditions.loss)
    assert throughput(conditions) == pytest.approx(predicted, rel=0.25)


@pytest.mark.parametrize("conditions", [Conditions(195, 14), CELLULAR])
def test_otherwise_the_bandwidth_bounds_it(conditions):
    payload = conditions.mbit_s * 1e6 / 8 * SEGMENT_BYTES / (SEGMENT_BYTES + HEADER_BYTES)
    assert 0.9 * payload < throughput(conditions) <= payload


def test_a_lone_segment_that_is_lost_waits_for_a_timeout():
    flow, conditions = Flow(random.Random(0)), Conditions(100, loss=0.011)
    delays = [round(flow.arrival(100, 0, 10.0 * n, conditions) - 10.0 * n, 3) for n in range(20_000)]
    assert delays.count(0.05) / len(delays) == pytest.approx(0.989, abs=0.003)
    assert min(set(delays) - {0.05}) == 0.35


def test_the_papers_network_spans_its_figures():
    first, *_, last = paper_network(30)
    assert (first, last) == (Conditions(18, 256, 0.011), Conditions(195, 14, 0.011))


@pytest.fixture
def line():
    """To a server that echoes."""

    def echo(connection):
        with connection, contextlib.suppress(OSError):
            while data := connection.recv(1 << 16):
                connection.sendall(data)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=echo, args=server.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server, Proxy() as proxy:
        threading.Thread(target=serve, daemon=True).start()
        yield proxy.line(server.getsockname())
        server.shutdown(socket.SHUT_RDWR)


def dial(line):
    return socket.create_connection(("127.0.0.1", line.port), timeout=60)


def test_bytes_arrive_whole_and_no_sooner_than_the_line_allows(line):
    line.conditions, sent, began = (
        Conditions(20, 2, 0.05),
        random.Random(1).randbytes(50_000),
        time.monotonic(),
    )
    with dial(line) as link, link.makefile("rb") as answer:
        link.sendall(sent)
        link.shutdown(socket.SHUT_WR)
        assert answer.read() == sent
    assert time.monotonic() - began > 0.02 + 8 * len(sent) / 2e6
    assert line.bytes_up == line.bytes_down == len(sent)


def test_a_cut_line_is_silent_and_goes_on_once_mended(line):
    with dial(line) as link:
        line.cut()
        link.sendall(b"x")
        link.settimeout(0.2)
        with pytest.raises(TimeoutError):
            link.recv(1)
        line.mend()
        link.settimeout(60)
        assert link.recv(1) == b"x"


def test_a_reset_breaks_connections_and_refuses_new_ones(line):
    def echoed(link):
        with contextlib.suppress(ConnectionError):
            link.sendall(b"x")
            return link.recv(1) == b"x"
        return False

    with dial(line) as old:
        assert echoed(old)
        line.cut(reset=True)
        with dial(line) as new:
            assert not echoed(old)
            assert not echoed(new)
    line.mend()
    with dial(line) as link:
        assert echoed(link)
