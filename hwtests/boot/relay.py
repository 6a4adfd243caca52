"""Joins its standard input and output to a port on loopback. qemu starts it for each connection of the guest's."""

import contextlib
import os
import select
import socket
import sys


def relay(port: int) -> None:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as link:
        while True:
            source = select.select([0, link.fileno()], [], [])[0][0]
            if not (data := os.read(source, 1 << 16)):
                return
            while data:
                data = data[os.write(1 if source else link.fileno(), data) :]


if __name__ == "__main__":
    relay(int(sys.argv[1]))
