"""What a stream's relay process runs. See `sources/relay`."""

import contextlib
import logging
import socket
import sys

from boxcar.client import Client
from boxcar.sources.relay.channel import Channel, RelaySettings
from boxcar.sources.relaying import Relay
from boxcar.sources.workers import Workers


def main() -> None:
    channel = Channel(socket.socket(fileno=int(sys.argv[-1])))
    with contextlib.suppress(EOFError, ConnectionError):  # The stream has ended.
        try:
            _serve(channel, channel.receive())
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            channel.send(error)


def _serve(channel: Channel, settings: RelaySettings) -> None:
    client, call = Client(**settings.client), settings.call
    route = client._route(call)
    assert route is not None, "only a stream that sends packets has relays"
    workers = Workers(
        client._send_for(call),
        batch_size=settings.batch_size,
        max_in_flight=None,
        fps=settings.fps,
        on_stop=call.abandon,
        route=route,
        is_relay=True,
    )
    relay, log = Relay(channel, workers, route, rles=settings.rles), logging.getLogger("boxcar")
    log.addHandler(relay)
    log.setLevel(logging.INFO)
    try:
        relay.run()
    finally:
        workers.stop()
        client.close()
