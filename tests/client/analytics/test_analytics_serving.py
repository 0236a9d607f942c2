"""Tiles, regions, tracks, lines and zones through real Triton."""

import asyncio

import numpy as np
import pytest
from PIL import Image

from boxcar import AsyncClient, Client, InvalidInputError, Line, Zone
from boxcar.contract import images
from support.mosaics import annotated, count_found, mosaic, one_by_one
from support.toy import toy_box, toy_frame
from support.video import write_video

GATE = Line("gate", (0, 32), (64, 32))
TILED = {"tile": 64, "overlap": 0.25}


@pytest.fixture(scope="module")
def client(toy_server):
    with Client(toy_server.grpc_url) as client:
        yield client


def large_picture():
    """Patches too small to be seen in the whole, in one, two or four tiles, and their boxes."""
    picture, corners = (
        np.zeros((304, 400, 3), np.uint8),
        [(8, 8), (56, 104), (96, 152), (200, 48), (384, 288)],
    )
    for x, y in corners:
        picture[y : y + 8, x : x + 8, 1] = 255
    return picture, [[x - 2, y - 2, x + 10, y + 10] for x, y in corners]


def boxes(found):
    return sorted(found.boxes_xyxy.tolist())


def test_tiles_find_small_objects_once_in_every_kind_of_call(client, toy_server, tmp_path):
    picture, expected = large_picture()
    Image.fromarray(picture).save(path := tmp_path / "large.png")

    async def awaited():
        async with AsyncClient(toy_server.grpc_url) as other:
            return await other.detect(path.read_bytes(), **TILED)

    assert len(client.detect(picture)) == 0
    results = [
        client.detect(picture, **TILED),
        *client.detect_batch([path, Image.open(path)], **TILED),
        *client.submit([picture, path], **TILED).result(),
        asyncio.run(awaited()),
        *(result.detections for result in client.stream([path, [picture]], **TILED)),
    ]
    assert [boxes(found) for found in results] == [expected] * 8
    assert results[0].full_masks().any(axis=0)[106:110, 58:62].all()
    assert boxes(client.detect(path, roi=(48, 96, 400, 304), **TILED)) == [*expected[1:3], expected[4]]
    assert len(client.detect(picture, max_detections=2, **TILED)) == 2


@pytest.mark.gpu
def test_a_frame_on_the_gpu_is_cut_there(client):
    import cupy

    picture, expected = large_picture()
    assert boxes(client.detect(cupy.asarray(picture), **TILED)) == expected
    assert boxes(client.detect(cupy.asarray(picture), roi=(0, 0, 64, 64))) == expected[:1]


def test_a_picture_that_fits_in_a_tile_gives_what_it_gives_without(client):
    frame = toy_frame((1, 1, 0, 0.9), (5, 5, 2, 0.5))
    assert boxes(client.detect(frame, tile=64)) == boxes(client.detect(frame))
    assert len(client.detect(toy_frame(scale=2), tile=64)) == 0


def test_a_tiled_file_is_decoded_once_and_a_bad_one_costs_only_itself(client, tmp_path, monkeypatch):
    Image.fromarray(large_picture()[0]).save(tmp_path / "b.png")
    (tmp_path / "a.png").write_bytes(b"no picture")
    decoded, decode = [], images.upright_rgb
    monkeypatch.setattr(images, "upright_rgb", lambda image: decoded.append(1) or decode(image))
    stream = client.stream(tmp_path, **TILED)
    result = next(stream)
    assert (len(result.detections), result.image.shape, decoded) == (5, (304, 400, 3), [1])
    with pytest.raises(InvalidInputError, match=r"a\.png: not a JPEG"):
        next(stream)
    with pytest.raises(InvalidInputError, match=r"a\.png: not a JPEG"):
        client.submit(sorted(tmp_path.iterdir()), **TILED).result()


@pytest.mark.parametrize(
    "options",
    [{"tile": 0}, {"tile": 64.5}, {"tile": True}, {"overlap": 1}, {"overlap": 128}, {"overlap": np.nan}],
)
def test_impossible_tiles_are_refused(client, options):
    with pytest.raises(InvalidInputError, match=f"{min(options)} must be"):
        client.detect(toy_frame(), **TILED | options)


def test_shrinking_more_than_fourfold_is_mentioned_once(toy_server, caplog):
    with Client(toy_server.grpc_url) as client:
        client.detect(toy_frame(scale=4))
        client.detect(toy_frame(scale=5), tile=200)
        client.detect(toy_frame(scale=5), roi=(0, 0, 200, 200))
        assert not caplog.messages
        client.detect_batch([toy_frame(scale=5)] * 20)
    (message,) = caplog.messages
    assert "320x320 pixels are shrunk 5.0 times" in message and "--tile 64" in message


def test_tiles_find_in_a_mosaic_what_its_photos_give_one_by_one(served, data):
    picture, photos, corners = mosaic(paths := sorted((data / "coco/images").iterdir())[:20])
    with Client(served(data / "models/yolov8n.onnx").grpc_url, timeout_s=600) as client:
        alone, found = one_by_one(client, photos, corners), client.detect(picture, tile=640)
    truth = annotated(data / "coco/instances.json", paths, corners)
    assert count_found(*truth, found.boxes_xyxy, found.class_ids) >= 0.9 * count_found(*truth, *alone) > 50
    assert len(found) <= 1.3 * len(alone[0])


def test_each_source_has_its_own_region(client, tmp_path):
    frame = np.hstack([toy_frame((2, 2, 0, 1)), toy_frame((4, 4, 1, 1))])
    for name in "ab":
        Image.fromarray(frame).save(tmp_path / f"{name}.png")
    left, right = (0, 0, 64, 64), (64, 0, 128, 64)
    sources = {"left": [frame], "right": [frame], "album": tmp_path, "file": tmp_path / "a.png"}
    stream = client.stream(sources, roi={"left": left, "album": left, "*": right})
    stream.add("added", [frame], roi=left)
    found = {result.source.split("/")[0]: boxes(result.detections) for result in stream}
    on_left, on_right = [toy_box(2, 2).tolist()], [(toy_box(4, 4) + np.array([64, 0, 64, 0])).tolist()]
    assert found == {"left": on_left, "album": on_left, "added": on_left, "right": on_right, "file": on_right}
    with pytest.raises(InvalidInputError, match="roi names 'lfet', which is none of the sources: left, "):
        client.stream(sources, roi={"lfet": left})


def descent(scores=(0.9,) * 8, class_id=0):
    return [toy_frame((row, 3, class_id, score)) for row, score in enumerate(scores) for _ in range(5)]


def test_weak_boxes_carry_a_track_and_are_not_shown(client):
    frames = descent((0.9, 0.9, 0.2, 0.2, 0.2, 0.2, 0.9, 0.9))
    for options in ({}, {"score": {"red": 0.5, "green": 0.01}}):
        results = list(client.stream(frames, lines=[GATE], fps=8, **options))  # It is weak for 2.5 seconds.
        assert [result.detections.track_ids.tolist() for result in results] == [[1]] * 10 + [[]] * 20 + [
            [1]
        ] * 10
        assert [event.direction for result in results for event in result.events] == ["in"]
    plain = next(client.stream(frames))
    assert plain.detections.track_ids is None and plain.events == ()


def test_each_source_has_its_own_tracks_lines_and_zones(client, tmp_path):
    (tmp_path / "album").mkdir()
    for number, frame in enumerate(descent(class_id=2)):
        Image.fromarray(frame).save(tmp_path / f"album/{number}.png")
    video, zone = (
        write_video(tmp_path / "a.mp4", descent()),
        Zone("band", [(0, 16), (64, 16), (64, 40), (0, 40)]),
    )
    stream = client.stream([video, tmp_path / "album"], lines=[GATE], zones={video: [zone]})
    stream.add("up", descent(class_id=1)[::-1], lines=[Line("own", (0, 24), (64, 24))])
    events = []
    for result in stream:
        assert result.detections.track_ids.tolist() == [1]
        assert all((event.source, event.frame) == (result.source, result.frame) for event in result.events)
        events += [(event.label, event.name, event.direction or event.kind) for event in result.events]
    assert sorted(events) == [
        ("blue", "gate", "in"),
        ("green", "own", "out"),
        ("red", "band", "enter"),
        ("red", "band", "exit"),
        ("red", "gate", "in"),
    ]
    with client.stream([video]) as stream, pytest.raises(InvalidInputError, match="track=True"):
        stream.add("late", video, lines=[GATE])
