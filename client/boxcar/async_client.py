"""The client for asyncio."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from boxcar.client import DEFAULT_URL, Client
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.sources.stream import Sources, Stream
from boxcar.transport.calls import Call
from boxcar.transport.frames import FrameLike
from boxcar.transport.options import Options, settled

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient:
    """A `Client`, with the same arguments, whose calls are awaited.

    Reading files, resizing and waiting all happen on that client's threads, never on the event loop.
    """

    def __init__(self, url: str | Iterable[str] = DEFAULT_URL, **settings: Any) -> None:
        self._client = Client(url, **settings)
        self._rooms: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}

    async def info(self) -> ModelInfo:
        """As `Client.info`."""
        return await asyncio.to_thread(lambda: self._client.info)

    async def detect(self, frame: FrameLike, **options: "Unpack[Options]") -> Detections:
        """As `Client.detect`."""
        return (await self.detect_batch([frame], **options))[0]

    async def detect_batch(
        self, frames: Iterable[FrameLike], **options: "Unpack[Options]"
    ) -> list[Detections]:
        """As `Client.detect_batch`. Leave the frames unchanged until it returns.

        It waits while `max_in_flight` calls are unfinished.
        """
        call, room = Call(settled(options)), self._room()
        await room.acquire()
        try:
            answer = asyncio.wrap_future(self._client._submit(frames, call, copy=False))
        except BaseException:
            room.release()
            raise
        # A cancelled call keeps its place until the client has let go of its frames.
        answer.add_done_callback(lambda _: room.release())
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            call.abandon()
            answer.add_done_callback(asyncio.Future.exception)  # or asyncio would log it as unseen
            raise

    def stream(self, sources: Sources, **options: Any) -> Stream:
        """As `Client.stream`, for `async for`. Call it once connected, or it blocks while it connects."""
        return self._client.stream(sources, **options)

    async def close(self) -> None:
        """As `Client.close`."""
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> "AsyncClient":
        await self.info()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await asyncio.to_thread(self._client.__exit__, kind, error, trace)

    def _room(self) -> asyncio.Semaphore:
        """A semaphore belongs to one event loop, and a client may outlive several."""
        loop = asyncio.get_running_loop()
        if (room := self._rooms.get(loop)) is None:
            room = asyncio.Semaphore(self._client._max_in_flight)
            running = {other: its for other, its in self._rooms.items() if not other.is_closed()}
            self._rooms = {**running, loop: room}
        return room
