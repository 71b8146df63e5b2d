"""Endpoints that take a set time over each request, count it, and report their load."""

import asyncio
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rig import SMALL_BODY

# An endpoint works on this many requests at once, and the rest wait.
WORKERS = 8
# What a report covers, in seconds.
WINDOW = 0.5


class Endpoint:
    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.served = 0
        self.workers = asyncio.Semaphore(WORKERS)
        self.recent: deque[float] = deque()
        # It answers at every loopback address, and at no other.
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        self.socket.bind(("", 0))
        self.socket.listen(4096)
        self.port: int = self.socket.getsockname()[1]

    def report(self) -> str:
        self.recent.append(time.monotonic())
        while self.recent[0] < self.recent[-1] - WINDOW:
            self.recent.popleft()
        rate = len(self.recent) / WINDOW
        return f"TEXT application_utilization={rate * self.delay / WORKERS:.4f},rps_fractional={rate}"

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                async with self.workers:
                    await asyncio.sleep(self.delay)
                self.served += 1
                head = f"HTTP/1.1 200 OK\r\ncontent-length: {len(SMALL_BODY)}\r\nendpoint-load-metrics: {self.report()}"
                writer.write(f"{head}\r\n\r\n{SMALL_BODY}".encode())
        writer.close()


@contextmanager
def running(delays: Sequence[float]) -> Iterator[list[Endpoint]]:
    endpoints, stop = [Endpoint(delay) for delay in delays], threading.Event()

    async def serve() -> None:
        servers = [await asyncio.start_server(each.serve, sock=each.socket, backlog=4096) for each in endpoints]
        await asyncio.to_thread(stop.wait)
        for server in servers:
            server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    try:
        yield endpoints
    finally:
        stop.set()
        thread.join()
