"""Sends a GET and a POST over HTTP/3, and prints the status and the size of each response.

usage: aioquic_client.py HOST PORT CA_FILE
"""

import asyncio
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration


class Client(QuicConnectionProtocol):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.http = H3Connection(self._quic)
        self.events = asyncio.Queue()

    def quic_event_received(self, event):
        for each in self.http.handle_event(event):
            self.events.put_nowait(each)

    async def ask(self, method, path, body):
        stream = self._quic.get_next_available_stream_id()
        head = {":method": method, ":scheme": "https", ":authority": "example.com", ":path": path}
        self.http.send_headers(stream, [(name.encode(), value.encode()) for name, value in head.items()])
        # A GET ends with an empty DATA frame.
        self.http.send_data(stream, body, end_stream=True)
        self.transmit()
        status, size = None, 0
        while True:
            event = await asyncio.wait_for(self.events.get(), 45)
            if isinstance(event, HeadersReceived):
                status = dict(event.headers)[b":status"].decode()
            elif isinstance(event, DataReceived):
                size += len(event.data)
            if event.stream_ended:
                print(method, status, size)
                return


async def main(host, port, authority):
    configuration = QuicConfiguration(alpn_protocols=H3_ALPN, server_name="example.com", cafile=authority)
    async with connect(host, int(port), configuration=configuration, create_protocol=Client) as client:
        await client.ask("GET", "/", b"")
        await client.ask("POST", "/echo", b"x" * 300_000)


asyncio.run(main(*sys.argv[1:]))
