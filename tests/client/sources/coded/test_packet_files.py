"""Files that travel as packets give what they give as pixels."""

import random
import threading
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from boxcar import Client, InvalidInputError
from boxcar.sources.coded import ordering
from support.coded import calling, encode, moving_patch, patch_seen, patches, remux
from support.operating import counted, wait_until

FRAMES = 45
OPEN_GOP = "keyint=12:min-keyint=12:open-gop=1:bframes=4"


@pytest.fixture(scope="module")
def clients(toy_server):
    with (
        Client(toy_server.grpc_url, transport="packets") as ours,
        Client(toy_server.grpc_url, transport="raw") as raw,
    ):
        yield ours, raw


def compare(clients, path, *, as_packets=True, slack=0.03, **options):
    """Return the results, which are those of the pixel route."""
    ours, theirs = (list(client.stream(path, **options)) for client in clients)
    assert (
        [(each.frame, each.time_s) for each in ours] == [(each.frame, each.time_s) for each in theirs] != []
    )
    for own, other in zip(ours, theirs, strict=True):
        found, expected = own.detections, other.detections
        assert (found.size_hw, found.labels.tolist()) == (expected.size_hw, expected.labels.tolist())
        assert found.boxes_xyxy == pytest.approx(expected.boxes_xyxy, abs=0.01)
        assert found.scores == pytest.approx(expected.scores, abs=slack)
        assert np.array_equal(own.image, other.image)
    assert is_coded(ours[-1]) == as_packets
    return ours


def is_coded(result):
    return not isinstance(result._picture, np.ndarray)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b-frames.mp4", {}),
        ("plain.mkv", {"settings": "keyint=12:bframes=0"}),
        ("one-keyframe.flv", {"settings": "keyint=250"}),
        ("open-gop.mp4", {"settings": OPEN_GOP}),
        ("b-frames.ts", {}),
        ("plain.avi", {"settings": "keyint=12:bframes=0"}),
        ("plain.h264", {"settings": "keyint=12:bframes=0"}),
        ("open-gop-hevc.mov", {"codec": "hevc", "settings": OPEN_GOP}),
        ("closed-gop-hevc.ts", {"codec": "hevc", "settings": "keyint=16:open-gop=0"}),
        ("ten-bits-hevc.mp4", {"codec": "hevc", "pix_fmt": "yuv420p10le"}),
        ("ten-bits.mp4", {"pix_fmt": "yuv420p10le"}),
        ("full-chroma.mp4", {"pix_fmt": "yuv444p"}),
        ("bt709.mp4", {"colorspace": 1}),
        ("bt2020.mkv", {"colorspace": 9, "codec": "hevc"}),
        ("full-range.mp4", {"pix_fmt": "yuvj420p"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_frame_comes_in_order_with_its_own_time_and_objects(clients, tmp_path, name, options):
    results = compare(clients, patches(tmp_path / name, FRAMES, 1, **options))
    assert [patch_seen(result.detections) for result in results] == [(number, 1) for number in range(FRAMES)]


@pytest.mark.parametrize("turn", [(90, False), (180, False), (270, True), (0, True)])
def test_turned_and_mirrored_video_with_wide_pixels_is_upright(clients, tmp_path, turn):
    path = patches(tmp_path / "phone.mp4", 8, turn=turn, sample_aspect_ratio=Fraction(8, 7))
    # FFmpeg moves colour by half a pixel as it stretches, which can be one of a cell's eight columns.
    assert all(len(result.detections) for result in compare(clients, path, slack=0.125))


def test_a_change_of_size_is_followed(clients, tmp_path):
    parts = [
        encode(tmp_path / f"{scale}.ts", (moving_patch(n, scale=scale) for n in range(14)), settings=settings)
        for scale, settings in ((3, "keyint=12:bframes=0"), (5, "keyint=12"), (4, "keyint=12"))
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    ours = []
    try:
        ours.extend(clients[0].stream(path))
    except InvalidInputError:  # FFmpeg may take the seams for damage, on either route.
        with pytest.raises(InvalidInputError):
            list(clients[1].stream(path))
    assert [each.detections.size_hw[0] for each in ours] == [192] * 14 + [320] * 14 + [256] * 14
    assert all(map(is_coded, ours))
    for number, result in enumerate(ours):
        expected = clients[1].detect(moving_patch(number % 14, scale=len(result.image) // 64))
        assert result.detections.boxes_xyxy == pytest.approx(expected.boxes_xyxy, abs=0.01)


@pytest.mark.parametrize(("codec", "settings"), [("h264", "keyint=12"), ("hevc", OPEN_GOP)])
def test_a_recording_that_begins_between_keyframes_begins_at_the_next(clients, tmp_path, codec, settings):
    whole = patches(tmp_path / "whole.ts", FRAMES, codec=codec, settings=settings)
    cut = remux(whole, tmp_path / "cut.ts", lambda number, packet: packet if number > 4 else None)
    assert patch_seen(compare(clients, cut)[0].detections) == (12, 0)


def test_frames_that_an_edit_list_hides_stay_hidden(clients, tmp_path):
    def earlier(_number, packet):
        packet.pts, packet.dts = (stamp - 5 * packet.duration for stamp in (packet.pts, packet.dts))
        return packet

    trimmed = remux(patches(tmp_path / "whole.mp4", 30), tmp_path / "trimmed.mp4", earlier)
    assert patch_seen(compare(clients, trimmed)[0].detections) == (5, 0)


@pytest.mark.parametrize("name", ["raw.h264", "stored-order.avi", "stamped-as-stored.mp4"])
def test_b_frames_with_no_usable_times_go_as_pixels(clients, tmp_path, name):
    def stamped_as_stored(_number, packet):
        packet.pts = packet.dts = packet.dts + 2 * packet.duration
        return packet

    path = patches(tmp_path / f"first-{name}", 30)
    path = remux(path, tmp_path / name, stamped_as_stored) if name.endswith("mp4") else path
    results = compare(clients, path, as_packets=False)
    assert [patch_seen(result.detections)[0] for result in results] == list(range(30))


def test_an_endless_group_goes_on_as_pixels_with_no_frame_lost_or_repeated(clients, tmp_path, monkeypatch):
    path = patches(tmp_path / "long.mp4", 600, settings="keyint=1000")
    monkeypatch.setattr(ordering, "MOST_GOP_BYTES", path.stat().st_size // 2)
    monkeypatch.setattr("boxcar.sources.coded.outlet.FRAMES_AHEAD", 1)
    with clients[0].stream(path) as stream:
        results = list(stream)
    assert [(each.frame, patch_seen(each.detections)[0]) for each in results] == [
        (n, n % 48) for n in range(600)
    ]
    assert is_coded(results[0])
    assert not is_coded(results[-1])
    assert [(stats.read, stats.frames, stats.finished) for stats in stream.stats.values()] == [
        (600, 600, True)
    ]


def test_fps_regions_and_tracks_apply(clients, tmp_path):
    path = patches(tmp_path / "clip.mp4", FRAMES)
    results = compare(clients, path, fps=5, roi=(25, 7, 161, 150), track=True)
    assert [result.frame for result in results] == list(range(0, FRAMES, 5))
    assert any(len(result.detections) for result in results)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_pictures_can_be_read_later_in_any_order(clients, tmp_path, codec):
    path = patches(tmp_path / "clip.mp4", FRAMES, codec=codec, settings=OPEN_GOP)
    ours, theirs = (list(client.stream(path)) for client in clients)
    path.unlink()
    for number in random.Random(0).sample(range(FRAMES), FRAMES):
        assert np.array_equal(ours[number].image, theirs[number].image)


def test_a_cut_file_gives_its_frames_and_then_the_cause(clients, tmp_path):
    whole = patches(tmp_path / "whole.mkv", 96).read_bytes()
    (path := tmp_path / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    seen = []
    with pytest.raises(InvalidInputError, match="truncated or damaged"):
        seen.extend(patch_seen(result.detections)[0] for result in clients[0].stream(path))
    assert 24 < len(seen) < 60
    assert seen[:24] == list(range(24))


def test_damage_inside_a_picture_fails_that_file_alone(clients, tmp_path):
    def spoil(number, packet):
        data = bytes(packet)
        third = len(data) // 3
        packet.update(
            data[:third] + random.Random(0).randbytes(third) + data[2 * third :] if number == 5 else data
        )
        return packet

    noise = np.random.default_rng(0).integers(256, size=(24, *moving_patch(0).shape), dtype=np.uint8)
    whole = encode(tmp_path / "whole.mp4", noise, settings="keyint=12:bframes=0")
    spoiled = remux(whole, tmp_path / "spoiled.mp4", spoil)
    for client in clients:
        seen = Counter()
        with pytest.raises(InvalidInputError, match="truncated or damaged") as failure:
            for result in client.stream({"whole": whole, "spoiled": spoiled}):
                seen[result.source] += 1
        assert "spoiled" in str(failure.value) and "whole" not in str(failure.value)
        assert seen["whole"] == 24 and seen["spoiled"] >= 23


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_many_files_keep_their_own_answers_and_leave_no_decoder(toy_server, tmp_path, protocol):
    sources = {f"{n}": patches(tmp_path / f"{n}.mp4", 20 + 3 * n, n % 3) for n in range(10)}
    with (
        calling(toy_server) as caller,
        Client(getattr(toy_server, f"{protocol}_url"), transport="packets") as client,
    ):
        held, decoded = caller.decoders(), counted(toy_server, "boxcar_decoded_packets_total")
        results = list(client.stream(sources))
        for n in range(10):
            seen = [patch_seen(result.detections) for result in results if result.source == f"{n}"]
            assert seen == [(number, n % 3) for number in range(20 + 3 * n)]
        wait_until(lambda: caller.decoders() <= held, 10)
    wait_until(lambda: counted(toy_server, "boxcar_decoded_packets_total") >= decoded + len(results), 10)


def test_a_server_without_the_route_gets_pixels_unless_packets_are_insisted_on(served, toy_model, tmp_path):
    server, path = served(toy_model, topology="ensemble"), patches(tmp_path / "clip.mp4", 5)
    with Client(server.grpc_url) as client:
        assert [is_coded(result) for result in client.stream(path)] == [False] * 5
    with Client(server.grpc_url, transport="packets") as client:
        assert len(client.detect(moving_patch(0))) == 1
        with pytest.raises(InvalidInputError, match="needs a fused detector"):
            client.stream(path)


def test_a_reader_that_is_stuck_in_its_turn_keeps_no_other_waiting(monkeypatch):
    monkeypatch.setattr(ordering, "LONGEST_TURN_S", 0.01)
    turn = threading.Lock()
    packets = ordering._in_turns(iter(range(100)), turn)
    assert next(packets) == 0
    with turn:
        assert list(packets) == list(range(1, 100))
