"""What an idle connection holds, and what routes cost at the start."""

import resource
import socket
import ssl
import time
from contextlib import ExitStack
from http.client import HTTPResponse

import manifests
from report import mebibytes, table
from rig import HOST, SMALL_BODY, Rig

CONNECTIONS = 10_000
# The allocator gives freed pages back after a delay.
SETTLE = 3


def ask(connection: socket.socket) -> None:
    connection.sendall(f"GET /shop/cart HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
    with HTTPResponse(connection) as response:
        response.begin()
        if (response.status, response.read().decode()) != (200, SMALL_BODY):
            raise SystemExit(f"an idle connection got a wrong response: {response.status}")


def idle_size(rig: Rig, port: str, count: int) -> float:
    tls = ssl.create_default_context(cafile=rig.work / "tls.crt")
    with rig.propylon(manifests.PATIENT) as server, ExitStack() as stack:

        def connect() -> socket.socket:
            connection = socket.create_connection(("127.0.0.1", server.ports[port]), timeout=30)
            if port == "tls":
                connection = tls.wrap_socket(connection, server_hostname=HOST)
            ask(stack.enter_context(connection))
            return connection

        connect()
        before = server.memory()
        connections = [connect() for _ in range(count)]
        time.sleep(SETTLE)
        size = (server.memory() - before) / count
        # None was closed to save memory.
        for connection in connections:
            ask(connection)
        return size


def idle(rig: Rig) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The proxy keeps half of its descriptors for backends.
    count = min(CONNECTIONS, most // 2 - 100)
    sizes = {"HTTP/1.1": idle_size(rig, "plain", count), "HTTPS": idle_size(rig, "tls", count)}
    rows = [[name, f"{size / 1024:.1f} KiB", "16 KiB" + ("" if size <= 16384 else ", missed")] for name, size in sizes.items()]
    table(f"Resident memory for each of {count:,} idle connections", ["Protocol", "Memory", "Target"], rows)


def start_up(rig: Rig) -> None:
    rows = []
    for count in [500, 5000, 20_000, 50_000]:
        apps = manifests.apps(count)
        began = time.monotonic()
        with rig.propylon(apps, core=None) as server:
            seconds = time.monotonic() - began
            time.sleep(SETTLE)
            rows.append([f"{count:,}", f"{seconds:.2f} s", mebibytes(server.memory()), mebibytes(server.memory("VmHWM"))])
    table("`propylon run -f`, controller and proxy together", ["Apps", "Until it serves", "Memory", "At its peak"], rows)
