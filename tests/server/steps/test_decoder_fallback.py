"""A stream that the GPU has no room for is decoded on the CPU, and moves over once there is room."""

import re
from types import SimpleNamespace

import pytest

from boxcar import InvalidInputError
from boxcar.contract.packets import Coding, Packet, Parcel
from boxcar_server.spec import Spec
from boxcar_server.steps.cameras import decoders
from boxcar_server.steps.cameras.codecs import Software
from support.coded import live_packets


@pytest.fixture
def decoder(monkeypatch):
    """Its GPU refuses twice, and is asked again at every IDR frame."""
    refusals = iter([True, True, False])

    def gpu_decoder(coding, first):
        if next(refusals):
            raise InvalidInputError("the GPU cannot decode it: out of memory")
        inner = Software(coding, first)
        return SimpleNamespace(decode=inner.decode, flush=inner.flush, wait=inner.wait, damaged=False)

    monkeypatch.setattr(decoders, "Hardware", gpu_decoder)
    monkeypatch.setattr(decoders, "RETRY_HARDWARE_S", -1)
    held = decoders.Decoders(Spec(device="cpu"))
    held.has_hardware = True
    return decoders.Decoder(held, b"token")


def decode(decoder, stream):
    """Return each frame's position, and whether the CPU decoded it."""
    packets = [Packet(data, position, True) for position, data in enumerate(stream)]
    frames = decoder.decode(Parcel(b"token", 0, Coding(False, 2, 0), packets))
    return [(frame.position, decoder.is_on_cpu) for frame in frames if frame.place]


@pytest.mark.parametrize(("retry_s", "on_cpu"), [(-1, 20), (3600, 40)])
def test_no_frame_is_lost_and_one_warning_is_given(decoder, monkeypatch, caplog, retry_s, on_cpu):
    monkeypatch.setattr(decoders, "RETRY_HARDWARE_S", retry_s)
    assert decode(decoder, live_packets(40)) == [(position, position < on_cpu) for position in range(40)]
    assert caplog.text.count("decoded on the CPU") == 1 and not decoder.met_damage()


@pytest.mark.parametrize("spoiled", [5, 10], ids=["before a retry", "at a retry"])
def test_damage_is_reported_and_the_stream_goes_on(decoder, spoiled):
    stream = live_packets(40)
    slice_at = re.search(b"\0\0\1[\x41\x65]", stream[spoiled]).end()
    stream[spoiled] = stream[spoiled][:slice_at] + b"\x80\x01" + b"\x01" * 8
    assert decode(decoder, stream)[-10:] == [(position, False) for position in range(30, 40)]
    assert decoder.met_damage() and not decoder.met_damage()
