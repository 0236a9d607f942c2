"""A stream that the GPU has no room for is decoded on the CPU, and moves over once there is room."""

from types import SimpleNamespace

import pytest

from boxcar import InvalidInputError
from boxcar.contract.packets import Coding, Packet, Parcel
from boxcar_server.spec import Spec
from boxcar_server.steps.cameras import decoders
from boxcar_server.steps.cameras.codecs import Software
from support.coded import live_packets


@pytest.mark.parametrize(("retry_s", "on_cpu"), [(-1, 20), (3600, 40)])
def test_no_frame_is_lost_and_one_warning_is_given(monkeypatch, caplog, retry_s, on_cpu):
    refusals = iter([True, True, False])

    def gpu_decoder(coding, first):
        if next(refusals):
            raise InvalidInputError("the GPU cannot decode it: out of memory")
        inner = Software(coding, first)
        return SimpleNamespace(decode=inner.decode, flush=inner.flush, wait=inner.wait)

    monkeypatch.setattr(decoders, "Hardware", gpu_decoder)
    monkeypatch.setattr(decoders, "RETRY_HARDWARE_S", retry_s)
    held = decoders.Decoders(Spec(device="cpu"))
    held.has_hardware = True
    decoder, seen = decoders.Decoder(held, b"token"), []
    for position, data in enumerate(live_packets(40, keyint=10)):
        parcel = Parcel(b"token", position, Coding(False, 2, 0), [Packet(data, position, True)])
        seen += [(frame.position, decoder.is_on_cpu) for frame in decoder.decode(parcel) if frame.place]
    assert seen == [(position, position < on_cpu) for position in range(40)]
    assert caplog.text.count("decoded on the CPU") == 1
