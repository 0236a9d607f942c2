"""The regions that are registered with one server, kept for reuse."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterable

from boxcar.contract.errors import BoxcarError, DeadlineExceededError, UnavailableError
from boxcar.transport.link import Link
from boxcar.transport.regions import CudaRegion, Region, SystemRegion, is_orphan

SMALLEST_REGION = 1 << 20
ASK_AGAIN_S = 60.0
RELEASE_TIMEOUT_S = 2.0

_UNKNOWN_REGION = "Unable to find shared memory region"

log = logging.getLogger("boxcar")


class RegionPool:
    """Regions of system memory, or of one GPU's.

    There are never more than there have been requests in flight at once, since one that is too
    small is replaced. A region that is taken goes to `put_back` or to `was_forgotten`.
    """

    def __init__(self, link: Link, device_id: int | None = None) -> None:
        self._link = link
        self._device_id = device_id
        self._on_gpu = device_id is not None
        self._idle: deque[Region] = deque()
        self._refused_until = 0.0
        self.refusal = ""
        """Why the last region could not be shared."""

    def take(self, nbytes: int, deadline: float) -> Region | None:
        """None if memory cannot be shared with this server."""
        try:
            region = self._idle.pop()  # the last one used is still in the CPU's cache
        except IndexError:
            region = None
        if region and region.nbytes >= nbytes:
            return region
        if time.monotonic() < self._refused_until:
            self._idle.extend([region] if region else [])
            return None
        self._unregister([region.name] if region else [])
        return self._create(nbytes, deadline)

    def put_back(self, region: Region) -> None:
        region.is_new = False
        self._idle.append(region)

    def was_forgotten(self, region: Region, error: BaseException) -> bool:
        """After a failed request: drop the region if the server no longer knows it, else put it back."""
        if _UNKNOWN_REGION not in str(error):
            self.put_back(region)
            return False
        # An old region is lost by a restart. A new one, by a proxy that sends each call elsewhere.
        if region.is_new:
            self._refuse(error)
        self._unregister([region.name])
        return True

    def works(self, deadline: float) -> bool:
        if region := self.take(1, deadline):
            self.put_back(region)
        return region is not None

    def clear(self) -> None:
        regions = []
        with contextlib.suppress(IndexError):
            while True:
                regions.append(self._idle.pop())
        self._unregister(region.name for region in regions)

    def _refuse(self, reason: BaseException) -> None:
        """Create no region for a while."""
        log.debug("shared memory is not available: %s", reason)
        self.refusal = str(reason)
        self._refused_until = time.monotonic() + ASK_AGAIN_S

    def _create(self, nbytes: int, deadline: float) -> Region | None:
        nbytes = max(SMALLEST_REGION, 1 << (nbytes - 1).bit_length())
        region: Region
        try:
            if self._device_id is None:
                region = SystemRegion(self._link, nbytes, deadline)
            else:
                region = CudaRegion(self._link, nbytes, self._device_id, deadline)
        except (UnavailableError, DeadlineExceededError):
            raise
        except (BoxcarError, OSError) as error:
            self._refuse(error)
            return None
        with contextlib.suppress(BoxcarError):  # the server would hold a killed client's memory for ever
            self._unregister(filter(is_orphan, self._link.region_names(deadline, on_gpu=self._on_gpu)))
        return region

    def _unregister(self, names: Iterable[str]) -> None:
        """Triton refuses while it still works on a request that we gave up on, so allow it a moment."""
        deadline = time.monotonic() + RELEASE_TIMEOUT_S
        for name in names:
            while time.monotonic() < deadline and self._is_kept(name, deadline):
                time.sleep(0.02)

    def _is_kept(self, name: str, deadline: float) -> bool:
        """Ask the server to let go of a region. One that cannot be reached is taken to have done so."""
        try:
            self._link.unregister(name, deadline, on_gpu=self._on_gpu)
        except BoxcarError as error:
            return "in use" in str(error)
        return False
