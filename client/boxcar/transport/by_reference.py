"""The route on which a server on this machine uploads frames straight from the client's memory."""

import logging
import math
import os
import sys
import time
from typing import TYPE_CHECKING

from boxcar.contract import errors
from boxcar.transport.failures import ModelReplacedError
from boxcar.transport.link import Link, Outputs, Request
from boxcar.transport.options import Question
from boxcar.transport.payloads import PixelPayload
from boxcar.transport.pool import Pool

AVAILABLE = sys.platform == "linux" and hasattr(os, "memfd_create")
if AVAILABLE or TYPE_CHECKING:
    from boxcar.contract.references import INPUT, MODEL_SUFFIX, Segment

ASK_AGAIN_S = 60.0
WAIT_S = 1.0
"""How long a request waits for the budget before its frames go another way."""

# After these the server has finished with the segment. After any other error it may still be reading.
_ANSWERED = (errors.OverloadedError, ModelReplacedError, errors.InvalidInputError)

log = logging.getLogger("boxcar")


class Segments(Pool["Segment"]):
    """One client's segments, for all its servers. A server pins each once, so they are few and live long."""

    def __init__(self) -> None:
        # A segment needs no release: it goes away with the last reference to it.
        super().__init__(size_of=lambda segment: segment.memory.nbytes, release=lambda _segments: None)

    def borrow(self, nbytes: int, *, wait_s: float) -> "Segment | None":
        try:
            return self.take(nbytes, Segment, time.monotonic() + wait_s)
        except OSError as error:
            log.debug("frames cannot go by reference: %s", error)
            return None


class ReferenceRoute:
    def __init__(self, link: Link, name: str, segments: Segments) -> None:
        self._link = link
        self._name = name
        self._segments = segments
        self._closed_until = math.inf

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._closed_until

    def discover(self, deadline: float) -> None:
        """Ask whether the server has the route. The first request then shows whether it can reach us."""
        if not AVAILABLE:
            return
        try:
            self._link.config_parameters(self._name + MODEL_SUFFIX, deadline)
            self._closed_until = 0.0
        except errors.BoxcarError as error:
            self.close_for_a_while(error)
            if isinstance(error, errors.ModelNotFoundError):
                self._closed_until = math.inf

    def close_for_a_while(self, reason: errors.BoxcarError) -> None:
        log.debug("frames cannot go by reference: %s", reason)
        self._closed_until = time.monotonic() + ASK_AGAIN_S
        self._segments.clear()

    def infer(self, payload: PixelPayload, question: Question, deadline: float) -> Outputs | None:
        """None if there is no segment to be had."""
        if payload.segment:
            return self._ask(payload.segment, payload, question, deadline)
        wait_s = min(WAIT_S, (deadline - time.monotonic()) / 2)
        if (segment := self._segments.borrow(payload.nbytes, wait_s=wait_s)) is None:
            return None
        try:
            payload.write_to(segment.memory)
            outputs = self._ask(segment, payload, question, deadline)
        except BaseException as error:
            (self._segments.put_back if isinstance(error, _ANSWERED) else self._segments.drop)(segment)
            raise
        self._segments.put_back(segment)
        return outputs

    def _ask(self, segment: "Segment", payload: PixelPayload, question: Question, deadline: float) -> Outputs:
        words = segment.references(payload.layout)
        request = Request(
            self._name + MODEL_SUFFIX, INPUT, "INT64", words.shape, words.nbytes, *question, None
        )
        return self._link.infer(request, [words.tobytes()], deadline)
