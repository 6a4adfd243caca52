"""A loopback proxy that counts what a carrier would bill: every TCP segment, with its headers. Linux only."""

import contextlib
import select
import socket
import struct
import threading
import time

HEADER_BYTES = 52  # IPv4, and TCP with timestamps
CLOSING_SEGMENTS = 3
QUIET_S = 1.6  # ends a burst. The coordinator holds an acknowledgement back for a little over a second
_COUNTERS = struct.Struct("=120xQQII")  # of tcp_info: bytes acknowledged and received, segments out and in


class WireMeter:
    def __init__(self, target_port: int) -> None:
        self.bursts: list[tuple[float, int]] = []  # when each ended, and its bytes both ways
        self._target = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, device: socket.socket) -> None:
        billed = 0
        with (
            device,
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self._target)) as host,
        ):
            for end in (device, host):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                ready = select.select([device, host], [], [], QUIET_S)[0]
                if not ready and (total := _billed(device)) > billed:
                    self.bursts.append((time.monotonic(), total - billed))
                    billed = total
                for end in ready:
                    if not (data := end.recv(1 << 16)):
                        rest = _billed(device) - billed + CLOSING_SEGMENTS * HEADER_BYTES
                        self.bursts.append((time.monotonic(), rest))
                        return
                    (host if end is device else device).sendall(data)


def _billed(link: socket.socket) -> int:
    sent, received, *segments = _COUNTERS.unpack(
        link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTERS.size)
    )
    return int(sent + received + HEADER_BYTES * sum(segments))
