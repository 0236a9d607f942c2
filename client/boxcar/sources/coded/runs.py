"""The packets that go to one of the server's decoders, from when they are read until they are answered."""

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from boxcar.contract.packets import Packet
from boxcar.results.detections import Detections
from boxcar.sources.coded.pictures import CodedFrame
from boxcar.sources.feeds import Frame
from boxcar.transport.decoders import RemoteDecoder

FILE_PACKETS, LIVE_PACKETS, MOST_BYTES = 32, 64, 24 << 20
"""In one parcel."""
MOST_UNWANTED = 16
"""So many packets are sent even if none of their frames is wanted."""
MOST_BEHIND = 30
"""A camera with more packets than this unsent goes on from its next keyframe."""


@dataclass(eq=False, slots=True)
class Coded:
    """One packet, and the state of its frame."""

    data: bytes
    picture: CodedFrame
    tick: int | None = None
    is_key: bool = False
    is_idr: bool = False
    is_leading: bool = False
    is_history: bool = False
    """It only brings a new decoder to where the lost one was."""
    position: int = -1
    """In the order in which frames are shown."""
    decided: bool = False
    """Whether it is known yet if the frame is wanted."""
    frame: Frame | None = None
    awaited: bool = False
    """The frame is wanted, and has been neither answered nor given up."""
    detections: Detections | None = None


@dataclass(slots=True)
class Tally:
    """The unsent packets of all a source's runs."""

    packets: int = 0
    nbytes: int = 0

    def add(self, packets: Iterable[Coded], sign: int = 1) -> None:
        for coded in packets:
            self.packets += sign
            self.nbytes += sign * len(coded.data)


class Run:
    """A camera's connection is one run. A file is cut into many, at IDR frames, and they go side by side."""

    def __init__(self, tally: Tally, *, live: bool) -> None:
        self._tally, self.live = tally, live
        self.unsent: deque[Coded] = deque()
        self.ended = self.flushed = False
        self.decoder: RemoteDecoder | None = None
        self.admitted = self.queued = self.stale = False
        """It may have a decoder; it waits for a sender or is with one; its decoder must not go on."""
        self.length = self.losses = 0
        self._sent: deque[Coded] = deque()
        """From the oldest whose frame is awaited."""
        self._awaited: dict[int, Coded] = {}
        self._needs_history = self._seeks_keyframe = self._drops_leading = False

    def add(self, coded: Coded) -> None:
        if self.live and coded.is_key and len(self.unsent) > MOST_BEHIND:
            while self.unsent:
                self._pop().awaited = False
            self.stale |= not coded.is_idr
        self.unsent.append(coded)
        self._tally.add([coded])
        self.length += 1

    def is_ready(self) -> bool:
        """Packets that nobody waits for go with the next that is wanted, or when there are many."""
        if self.ended:
            return not self.flushed
        for count, coded in enumerate(self.unsent, 1):
            if not coded.decided:
                break
            if coded.awaited or count == MOST_UNWANTED:
                return True
        return False

    def take(self, room: int) -> list[Packet]:
        """Return the next parcel's packets, which ask for at most `room` frames.

        A camera gives up its older frames. A file keeps its later ones for the next parcel.
        """
        if self._needs_history and self.unsent:
            first, self._needs_history = self.unsent[0].picture, False
            self._put_back([Coded(data, first, decided=True, is_history=True) for data in first.history()])
        taken: list[Coded] = []
        nbytes, most = 0, LIVE_PACKETS if self.live else FILE_PACKETS
        while self.unsent and self.unsent[0].decided and len(taken) < most and nbytes < MOST_BYTES:
            if self._can_decode(coded := self._pop()):
                taken.append(coded)
                nbytes += len(coded.data)
                if not self.live and (room := room - coded.awaited) <= 0:
                    break
            else:
                coded.awaited = False
        if self.live:
            wanted = sorted((each for each in taken if each.awaited), key=lambda each: -each.position)
            for coded in itertools.islice(wanted, max(room, 0), None):
                coded.awaited = False
        self._sent.extend(taken)
        self._awaited.update((coded.position, coded) for coded in taken if coded.awaited)
        self.flushed = self.ended and not self.unsent
        return [Packet(coded.data, coded.position, coded.awaited) for coded in taken]

    def answer(self, position: int, detections: Detections | None) -> None:
        if coded := self._awaited.pop(position, None):
            coded.awaited, coded.detections = False, detections

    def forget_answered(self) -> None:
        """Call this when a parcel has been answered. After the last, no frame can come any more."""
        for position in list(self._awaited) if self.flushed else ():
            self.answer(position, None)
        while self._sent and not self._sent[0].awaited:
            self._sent.popleft()

    def restart(self) -> None:
        """Prepare for a new decoder: a file goes back to its last keyframe, and a camera on to its next."""
        self._put_back(list(self._sent))
        while self.unsent and self.unsent[0].is_history:  # It will be sent again from its start.
            self._pop()
        self._sent.clear()
        self._awaited.clear()
        self._needs_history, self._seeks_keyframe = not self.live, self.live
        self.decoder, self.flushed, self.stale = None, False, False

    def _pop(self) -> Coded:
        self._tally.add([coded := self.unsent.popleft()], -1)
        return coded

    def _put_back(self, packets: list[Coded]) -> None:
        self.unsent.extendleft(reversed(packets))
        self._tally.add(packets)

    def _can_decode(self, coded: Coded) -> bool:
        if coded.is_key:
            self._seeks_keyframe, self._drops_leading = False, self._seeks_keyframe
        return not (self._seeks_keyframe or (self._drops_leading and coded.is_leading))
