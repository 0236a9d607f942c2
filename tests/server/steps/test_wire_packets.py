"""The packet route takes nothing on trust."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton

from boxcar import Client, InvalidInputError
from boxcar.contract import packets, wire
from boxcar.contract.packets import Ending
from support.coded import calling, live_packets, patches
from support.operating import counted, wait_until

LIMITS = {
    "serving": {"max_decoders": 3, "decoder_idle_s": 3, "decoding_processes": 1, "slots": 2},
    "limits": {"max_pixels": 100_000},
}


@pytest.fixture(scope="module")
def server(served, toy_model):
    return served(toy_model, **LIMITS)


@pytest.fixture
def caller(server):
    with calling(server) as caller:
        yield caller


@pytest.fixture(scope="module")
def red():
    return live_packets(12)


def whole(caller, data):
    return caller.parcel(data, ending=Ending.CLOSE)


def test_a_request_that_is_sent_again_is_not_decoded_again(server, caller, red):
    """It comes first because counters are published late, so another test's packets would be counted too."""
    parcel, token = caller.parcel(red[:5]), os.urandom(16)
    first, again = caller.send(parcel, token=token), caller.send(parcel, token=token)
    assert first[0].outcomes == again[0].outcomes
    assert np.array_equal(first[1][wire.BOXES], again[1][wire.BOXES])
    (rest,) = caller.send(caller.parcel(red[5:], parcel.token, 1, ending=Ending.CLOSE))[0].outcomes
    assert (len(rest.frames), rest.damaged) == (7, False)
    wait_until(lambda: counted(server, "boxcar_decoded_packets_total") >= 12, 10)
    assert counted(server, "boxcar_decoded_packets_total") == 12


def test_each_parcel_gets_its_own_rows_across_batches(caller, red):
    parcels = whole(caller, red), whole(caller, live_packets(7, class_id=2, scale=4))
    report, outputs = caller.send(*parcels)
    for parcel, outcome, size in zip(parcels, report.outcomes, ([192, 144], [256, 192]), strict=True):
        assert outcome.frames == [[packet.position, *size] for packet in parcel.packets]
    assert outputs[wire.CLASSES][:, 0].tolist() == [0] * 12 + [2] * 7
    assert outputs[wire.MASKS].shape[:2] == (19, 1)


def test_requests_that_share_batches_get_their_own_rows(caller):
    streams = [live_packets(count, class_id=class_id) for class_id, count in enumerate((9, 13, 3))]

    def classes(stream):
        return caller.send(whole(caller, stream))[1][wire.CLASSES][:, 0].tolist()

    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            assert list(pool.map(classes, streams)) == [[0] * 9, [1] * 13, [2] * 3]


def test_a_decoder_answers_only_to_its_token_and_in_turn(caller, red):
    caller.send(own := caller.parcel(red[:2]))
    strangers = caller.parcel(red[2:3], sequence=1), caller.parcel(red[2:3], own.token, 5)
    assert [outcome.problem for outcome in caller.send(*strangers)[0].outcomes] == ["gone", "gone"]
    (outcome,) = caller.send(caller.parcel(red[2:4], own.token, 1, ending=Ending.CLOSE))[0].outcomes
    assert len(outcome.frames) == 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda red: red[1:3], "begins with a keyframe"),
        (lambda red: [b""], "begins with a keyframe"),
        (lambda red: [red[0] + red[1]], "at most one picture"),
        (lambda red: [red[0], b"\0\0\1\6" * 5000], "at most 2048 units"),
        (lambda red: [red[0] + bytes(packets.MOST_PACKET_BYTES)], "at most 16,777,216 bytes"),
        (lambda red: live_packets(1, scale=8), "more than 100,000 pixels"),
        (lambda red: [*red[:2], *live_packets(1, scale=8)], "more than 100,000 pixels"),
    ],
)
def test_a_bad_stream_fails_alone(caller, red, make, cause):
    report, outputs = caller.send(caller.parcel(make(red)), whole(caller, red[:3]))
    bad, good = report.outcomes
    assert (bad.problem, bad.frames) == ("invalid", [])
    assert cause in bad.message
    assert (len(good.frames), outputs[wire.COUNT].ravel().tolist()) == (3, [1, 1, 1])
    assert report.decoders == 0


def test_scrambled_streams_harm_no_other(server, caller, red):
    rng, pid = random.Random(3), server.pid
    for _ in range(25):
        scrambled = [bytearray(data) for data in red[:6]]
        for data in rng.choices(scrambled, k=rng.randint(1, 12)):
            data[rng.randrange(min(len(data), 40))] = rng.randrange(256)
        report, outputs = caller.send(whole(caller, list(map(bytes, scrambled))), whole(caller, red[:2]))
        assert len(report.outcomes[1].frames) == 2
        assert outputs[wire.CLASSES][-2:, 0].tolist() == [0, 0]
    assert server.pid == pid


def test_decoders_are_limited_and_idle_ones_expire(server, caller, red, tmp_path):
    outcomes = caller.send(*(caller.parcel(red[:1]) for _ in range(4)))[0].outcomes
    assert [outcome.problem for outcome in outcomes] == [None, None, None, "full"]
    path = patches(tmp_path / "clip.mp4", 5)
    with Client(server.grpc_url, transport="packets") as client:
        with pytest.raises(InvalidInputError, match=r"holds 3 decoders already \(serving.max_decoders\)"):
            list(client.stream(path))
        wait_until(lambda: caller.decoders() == 0, 20)
        assert len(list(client.stream(path))) == 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-9], "ends before"),
        (lambda content: content[:7], "ends before"),
        (lambda content: b"\x09" + content[1:], "in form 9"),
    ],
)
def test_a_malformed_request_is_refused(server, caller, red, change, cause):
    content = change(packets.pack(packets.Shipment(bytes(16), [caller.parcel(red[:2])])))
    tensor = triton.InferInput(packets.INPUT, [len(content)], "UINT8")
    tensor.set_data_from_numpy(np.frombuffer(content, np.uint8))
    stock = triton.InferenceServerClient(server.grpc_url.removeprefix("grpc://"))
    with stock, pytest.raises(triton.InferenceServerException, match=cause):
        stock.infer(packets.model_name("detector", 0), [tensor])


def test_too_many_packets_are_refused_before_any_is_decoded(caller, red):
    with pytest.raises(InvalidInputError, match="at most 128 packets"):
        caller.send(caller.parcel(red * 11))
    assert caller.decoders() == 0
