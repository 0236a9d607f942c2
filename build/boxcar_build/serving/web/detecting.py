"""POST /detect: from an upload to its answer."""

import asyncio
import io
import json
import time
from collections.abc import Callable

import anyio
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from boxcar import AsyncClient, DeadlineExceededError, Detections, InvalidInputError
from boxcar.contract.images import open_image
from boxcar.contract.wire import DEFAULT_NAME
from boxcar.results.records import frame_record
from boxcar_build.serving.web.capacity import Capacity
from boxcar_build.serving.web.catalog import Catalog, Entry
from boxcar_build.serving.web.query import Query, read_query
from boxcar_build.serving.web.settings import Settings
from boxcar_build.serving.web.uploads import Upload, read_upload

TIMEOUT_S = 60
"""For a request that has arrived whole. It is long enough for Triton to be restarted meanwhile."""
JPEG_QUALITY = 90

_JPEG_LONGEST_SIDE = 65_500
_DECODED_BYTES_A_PIXEL = 10
"""The decoded picture, the copy that is drawn on, and the encoder's own."""


class Detecting:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings, self._catalog = settings, catalog
        self._capacity = Capacity()
        self._clients: dict[str, AsyncClient] = {}

    async def answer(self, request: Request, name: str | None) -> Response:
        """All that can be refused without the body is refused before any of it is read."""
        name, entry = self._choose(name)
        pairs = request.query_params.multi_items()
        query = read_query(pairs)
        self._capacity.check_place(name, entry.places)
        with self._capacity.memory() as claim:
            upload = await read_upload(request, entry.info.max_bytes, claim)
            if upload.fields:
                query = read_query(pairs + upload.fields)
            with self._capacity.place(name, entry.places):
                if query.format == "jpg" or query.tile:
                    await _claim_pixels(upload, query, entry, claim)
                started = time.perf_counter()
                found = await self._detect(name, upload, query, entry)
                headers = {"Server-Timing": f"detect;dur={(time.perf_counter() - started) * 1000:.1f}"}
                if query.format == "jpg":
                    return Response(
                        await asyncio.to_thread(_drawn, found, upload), 200, headers, "image/jpeg"
                    )
                is_quick = found.box_masks is None and len(found) <= 300
                text = _record(found, upload) if is_quick else await asyncio.to_thread(_record, found, upload)
                return Response(text, 200, headers, "application/json")

    def _choose(self, name: str | None) -> tuple[str, Entry]:
        """A lone detector need not be named."""
        entries = self._catalog.entries()
        chosen = name or (next(iter(entries)) if len(entries) == 1 else DEFAULT_NAME)
        if chosen not in entries:
            cure = "use " + " or ".join(f"/detect/{each}" for each in entries) if entries else "none is live"
            raise HTTPException(404, f"there is no detector named {chosen!r:.120}; {cure}")
        return chosen, entries[chosen]

    async def _detect(self, name: str, upload: Upload, query: Query, entry: Entry) -> Detections:
        if name not in self._clients:
            self._clients[name] = AsyncClient(
                self._settings.detect_url,
                name=name,
                transport="raw",
                api_key=self._settings.api_key or "",
                timeout_s=TIMEOUT_S / 2,
                connect_timeout_s=TIMEOUT_S / 2,
            )
        with anyio.move_on_after(TIMEOUT_S):
            return await self._clients[name].detect(upload.content, **query.options(entry.info.labels))
        raise DeadlineExceededError("the request waited too long")


async def _claim_pixels(upload: Upload, query: Query, entry: Entry, claim: Callable[[int], None]) -> None:
    """A small file may hold a huge picture, and for drawing or tiles it is decoded in this process."""
    header = await asyncio.to_thread(open_image, upload.content, max_pixels=entry.info.max_pixels)
    if query.format == "jpg" and max(header.size) > _JPEG_LONGEST_SIDE:
        raise InvalidInputError(f"a JPEG cannot be over {_JPEG_LONGEST_SIDE:,} pixels long; leave out format")
    claim(header.width * header.height * _DECODED_BYTES_A_PIXEL)


def _record(found: Detections, upload: Upload) -> str:
    return json.dumps(frame_record(found, source=upload.name), separators=(",", ":")) + "\n"


def _drawn(found: Detections, upload: Upload) -> bytes:
    file = io.BytesIO()
    Image.fromarray(found.draw(upload.content)).save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()
