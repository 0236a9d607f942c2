"""The client for asyncio."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from boxcar.client import DEFAULT_URL, Client
from boxcar.contract.wire import ModelInfo
from boxcar.results.detections import Detections
from boxcar.sources.stream import Sources, Stream
from boxcar.transport.frames import FrameLike, gather
from boxcar.transport.options import Options

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient:
    """A `Client`, with the same arguments, whose calls are awaited.

    Reading files, resizing and waiting all happen on that client's threads, never on the event loop.
    """

    def __init__(self, url: str | Iterable[str] = DEFAULT_URL, **settings: Any) -> None:
        self._client = Client(url, **settings)

    async def info(self) -> ModelInfo:
        return await asyncio.to_thread(lambda: self._client.info)

    async def detect(self, frame: FrameLike, **options: "Unpack[Options]") -> Detections:
        return (await self.detect_batch([frame], **options))[0]

    async def detect_batch(
        self, frames: Iterable[FrameLike], **options: "Unpack[Options]"
    ) -> list[Detections]:
        # Not `submit`, which would block the loop. A task that waits here adds nothing more to the queue.
        return await asyncio.wrap_future(self._client._enqueue(gather(frames), options))

    def stream(self, sources: Sources, **options: Any) -> Stream:
        """As `Client.stream`, for `async for`. Call it once connected, or it blocks while it connects."""
        return self._client.stream(sources, **options)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> "AsyncClient":
        await self.info()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await asyncio.to_thread(self._client.__exit__, kind, error, trace)
