"""Making a new generation ready for the cameras that the live one has."""

import contextlib
import os
import time
from collections.abc import Sequence

from boxcar import BoxcarError
from boxcar.contract.packets import TOKEN_BYTES, Coding, Ending, Parcel, Report, Shipment
from boxcar.transport.address import Access, parse_urls
from boxcar.transport.by_reference import Segments
from boxcar.transport.options import Question
from boxcar.transport.replica import Replica
from boxcar_build.serving.watch.trial import TIMEOUT_S

_LIVE_TIMEOUT_S = 5


def warm_decoding(process: int, *, url: str, live: str, new: str, key: str) -> None:
    """A decoding process loads its engine for its first camera, which would meanwhile get no results."""

    def ask(name: str, parcels: Sequence[Parcel], timeout_s: float) -> Report:
        (address,), access = parse_urls(url), Access(key, {}, None)
        replica = Replica(
            address, address.host, name=name, access=access, transport="raw", segments=Segments()
        )
        shipment = Shipment(os.urandom(TOKEN_BYTES), parcels, warm_up=bool(parcels))
        with contextlib.closing(replica):
            return replica.ship(process, shipment, Question((), ()), time.monotonic() + timeout_s)[0]

    has_cameras = False
    with contextlib.suppress(BoxcarError):  # A fault of the live build must not keep the new one out.
        has_cameras = ask(live, (), _LIVE_TIMEOUT_S).decoders > 0
    if has_cameras:
        # An empty parcel is answered when the engine has loaded.
        empty = Parcel(os.urandom(TOKEN_BYTES), 0, Coding(False, 0, 0), ending=Ending.CLOSE)
        (outcome,) = ask(new, [empty], TIMEOUT_S).outcomes
        if outcome.problem:
            raise BoxcarError(outcome.message)
