"""The regions of Triton's own shared memory that are registered with one server."""

import contextlib
import logging
import time
from collections.abc import Iterable

from boxcar.contract.errors import BoxcarError, DeadlineExceededError, OverloadedError, UnavailableError
from boxcar.transport.failures import RegionInUseError, UnknownRegionError
from boxcar.transport.link import Link
from boxcar.transport.pool import Pool
from boxcar.transport.regions import CudaRegion, Region, SystemRegion, is_orphan

ASK_AGAIN_S = 60.0
RELEASE_TIMEOUT_S = 2.0

log = logging.getLogger("boxcar")


class RegionPool:
    """Regions of system memory, or of one GPU's. One that is taken goes to `put_back` or `forget`."""

    def __init__(self, link: Link, device_id: int | None = None) -> None:
        self._link = link
        self._device_id = device_id
        self._on_gpu = device_id is not None
        self._pool = Pool[Region](
            size_of=lambda region: region.nbytes,
            release=lambda regions: self._unregister(region.name for region in regions),
        )
        self._refused_until = 0.0
        self.refusal = ""
        """Why the last region could not be shared."""

    def take(self, nbytes: int, deadline: float) -> Region | None:
        """None if memory cannot be shared with this server. While the budget is spent, this waits."""
        if time.monotonic() < self._refused_until:
            return self._pool.take(nbytes, None, deadline)
        try:
            region = self._pool.take(nbytes, lambda size: self._create(size, deadline), deadline)
        except (UnavailableError, DeadlineExceededError):
            raise
        except (BoxcarError, OSError) as error:
            self._refuse(error)
            return None
        if region is None:
            raise OverloadedError("earlier requests still hold all of this client's shared memory")
        return region

    def put_back(self, region: Region) -> None:
        region.is_new = False
        self._pool.put_back(region)

    def forget(self, region: Region, error: UnknownRegionError) -> None:
        """An old region is lost by a restart. A new one is lost by a proxy that sends each call elsewhere."""
        if region.is_new:
            self._refuse(error)
        self._pool.drop(region)

    def works(self, deadline: float) -> bool:
        if region := self.take(1, deadline):
            self.put_back(region)
        return region is not None

    def close(self) -> None:
        self._pool.close()

    def _refuse(self, reason: BaseException) -> None:
        """Create no region for a while."""
        log.debug("shared memory is not available: %s", reason)
        self.refusal = str(reason)
        self._refused_until = time.monotonic() + ASK_AGAIN_S

    def _create(self, nbytes: int, deadline: float) -> Region:
        region: Region
        if self._device_id is None:
            region = SystemRegion(self._link, nbytes, deadline)
        else:
            region = CudaRegion(self._link, nbytes, self._device_id, deadline)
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
            return isinstance(error, RegionInUseError)
        return False
