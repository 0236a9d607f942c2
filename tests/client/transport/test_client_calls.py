import asyncio
import inspect
import io
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

import boxcar
from boxcar import AsyncClient, Client, InvalidInputError, ModelNotFoundError
from boxcar.contract.images import decode_image, open_image, upright_size
from support.answers import assert_is_answer_to, assert_same, encode, numbered_frame
from support.toy import LABELS, toy_frame

THREE = toy_frame((1, 1, 0, 0.9), (3, 3, 1, 0.6), (5, 5, 2, 0.4))


@pytest.fixture(scope="module", params=["grpc_url", "http_url"])
def url(request, toy_server):
    return getattr(toy_server, request.param)


@pytest.fixture(scope="module")
def client(url):
    with Client(url) as client:
        yield client


def test_the_contract_loads_without_the_client():
    script = "import sys, boxcar.contract.wire; print(*sys.modules)"
    assert "boxcar.client" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_importing_loads_nothing_heavy():
    heavy = {"cupy", "tensorrt", "gevent", "cv2", "av", "grpc", "tritonclient", "pycocotools"}
    script = "import sys, boxcar; boxcar.Client(); print(*sys.modules)"
    assert heavy.isdisjoint(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_package_root_is_the_api():
    public = {name: getattr(boxcar, name) for name in dir(boxcar) if not name.startswith("_")}
    assert sorted(name for name, value in public.items() if not inspect.ismodule(value)) == boxcar.__all__


def test_info_is_what_the_model_publishes(client):
    assert (client.info.labels, client.info.canvas.height, client.info.max_batch) == (LABELS, 64, 8)


def test_every_kind_of_frame_gives_the_same_answer(client, tmp_path):
    (path := tmp_path / "three é.PNG").write_bytes(encode(THREE))
    strided = np.asfortranarray(THREE[..., ::-1])[..., ::-1]
    kinds = [
        path,
        str(path),
        encode(THREE),
        bytearray(encode(THREE)),
        Image.fromarray(THREE).convert("RGBA"),
        strided,
    ]
    expected = client.detect(THREE)
    assert list(expected.labels) == ["red", "green", "blue"]
    for found in client.detect_batch(kinds):
        assert_same(found, expected)


def test_many_frames_of_mixed_sizes_and_kinds_keep_their_order(client):
    scales = [1 + number % 4 for number in range(70)]
    frames = [numbered_frame(number, scale=scale) for number, scale in enumerate(scales)]
    frames[::5] = map(encode, frames[::5])
    for number, (found, scale) in enumerate(zip(client.detect_batch(iter(frames)), scales, strict=True)):
        assert_is_answer_to(number, found, scale=scale)


def test_a_result_does_not_keep_its_files_bytes(client):
    file = encode(THREE)
    references = sys.getrefcount(file)
    found = client.detect(file)
    assert (len(found), sys.getrefcount(file)) == (3, references)


def test_no_frames_and_blank_frames(client):
    assert client.detect_batch([]) == []
    assert [len(found) for found in client.detect_batch(np.stack([THREE, THREE * 0, THREE]))] == [3, 0, 3]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"score": 0.5}, ["red", "green"]),
        ({"score": np.float32(0.7), "iou": None}, ["red"]),
        ({"score": 1}, []),
        ({"max_detections": np.int64(2)}, ["red", "green"]),
        ({"classes": "blue"}, ["blue"]),
        ({"classes": 0}, ["red"]),
        ({"classes": ["blue", 0]}, ["red", "blue"]),
        ({"classes": np.array([1])}, ["green"]),
        ({"classes": ["1"]}, ["green"]),
    ],
)
def test_options(client, options, labels):
    assert list(client.detect(THREE, **options).labels) == labels


def test_options_of_suppression(client):
    neighbours = toy_frame((1, 1, 0, 0.9), (1, 2, 1, 0.8))  # IoU 0.2
    assert len(client.detect(neighbours, iou=0.1)) == 2
    assert len(client.detect(neighbours, iou=0.1, class_agnostic=True)) == 1
    yellow = toy_frame((1, 1, 0, 1), (1, 1, 1, 1))
    assert [len(client.detect(yellow, multi_label=several)) for several in (False, True)] == [1, 2]


def test_masks_can_be_left_on_the_server(client):
    assert client.detect(THREE).box_masks.shape == (3, 64, 64)
    assert client.detect(THREE, masks=False).box_masks is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": math.nan}, "score must be a number from 0 to 1"),
        ({"iou": "0.5"}, "iou must be a number"),
        ({"max_detections": 301}, "from 1 to 300"),
        ({"classes": ["gren"]}, "no class 'gren'; its nearest labels are green"),
        ({"classes": [3]}, "from 0 to 2"),
        ({"classes": []}, "classes is empty"),
    ],
)
def test_bad_options_are_named(client, options, message):
    with pytest.raises(InvalidInputError, match=message):
        client.detect(THREE, **options)
    with pytest.raises(InvalidInputError, match=message):
        client.stream([THREE], **options)


def test_a_mistyped_option_is_not_ignored(client):
    with pytest.raises(TypeError, match="'conf'"):
        client.detect(THREE, conf=0.5)


@pytest.mark.parametrize(
    "frame", [THREE / 255, THREE[..., 0], THREE[:0], THREE.transpose(2, 0, 1), None, [THREE]]
)
def test_bad_frames_are_refused(client, frame):
    with pytest.raises(InvalidInputError, match="a frame must be"):
        client.detect(frame)


@pytest.mark.parametrize("frame", [THREE, "photo.jpg", b"bytes"])
def test_one_frame_is_not_taken_for_a_batch(client, frame):
    with pytest.raises(InvalidInputError, match="put it in a list"):
        client.detect_batch(frame)


@pytest.mark.parametrize("content", [None, b"", b"text", encode(THREE)[:-40], "truncated JPEG"])
def test_a_bad_file_is_named(client, tmp_path, content):
    path = tmp_path / "bad.jpg"
    if content == "truncated JPEG":  # its header is whole, so only the server finds out
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99, 3), np.uint8)).save(path)
        content = path.read_bytes()[:2000]
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidInputError, match=r"bad\.jpg: (cannot|the|not) "):
        client.detect_batch([encode(THREE), path, encode(THREE)])
    assert len(client.detect(THREE)) == 3


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_files_size_is_that_of_the_upright_photo(file_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", (30, 20)).save(file := io.BytesIO(), file_format, exif=exif)
    expected = (30, 20) if orientation > 4 else (20, 30)
    assert upright_size(open_image(file.getvalue())) == decode_image(file.getvalue()).shape[:2] == expected


def test_damaged_exif_data_is_no_reason_to_refuse_a_photo(client):
    Image.fromarray(THREE).save(file := io.BytesIO(), "PNG", exif=b"Exif\0\0nonsense")
    assert len(client.detect(file.getvalue())) == 3


def test_a_rotated_photo_is_upright_as_a_path_and_as_a_pil_image(client, data):
    path = data / "formats" / "exif6_rotated.jpg"
    with Image.open(path) as image:
        assert [found.size_hw for found in client.detect_batch([path, image])] == [(1800, 1200)] * 2


@pytest.mark.parametrize("name", ["yolo", "detector_preprocess", "detector_encoded", "a/b c"])
def test_a_wrong_name_lists_the_right_ones(url, name):
    with pytest.raises(ModelNotFoundError, match=r"it serves detector$"):
        Client(url, name=name).detect(THREE)


def test_threads_and_submissions_get_their_own_answers(client):
    futures = [client.submit([numbered_frame(number)]) for number in range(40)]
    with ThreadPoolExecutor(8) as threads:
        direct = list(threads.map(client.detect, map(numbered_frame, range(40))))
    for number, future in enumerate(futures):
        assert_is_answer_to(number, future.result()[0])
        assert_is_answer_to(number, direct[number])


@pytest.mark.parametrize("kind", ["array", "PIL", "bytearray"])
def test_a_buffer_that_is_filled_again_gives_each_frame(client, kind):
    def frames():
        array, image, file = np.empty((64, 64, 3), np.uint8), Image.new("RGB", (64, 64)), bytearray()
        for number in range(12):
            array[...], file[:] = numbered_frame(number), encode(numbered_frame(number))
            image.paste(Image.fromarray(array))
            yield {"array": array, "PIL": image, "bytearray": file}[kind]

    submitted = [future.result()[0] for future in [client.submit([frame]) for frame in frames()]]
    streamed = [result.detections for result in client.stream(frames())]
    for answers in (submitted, streamed, client.detect_batch(frames())):
        assert len(answers) == 12
        for number, found in enumerate(answers):
            assert_is_answer_to(number, found)


def test_the_async_client_does_the_same(url):
    async def main():
        async with AsyncClient(url, max_in_flight=4) as client:
            assert (await client.info()).labels == LABELS
            with pytest.raises(InvalidInputError):
                await client.detect(b"text")
            gathered = await asyncio.gather(*(client.detect(numbered_frame(number)) for number in range(20)))
            streamed = [result.detections async for result in client.stream(map(numbered_frame, range(20)))]
            return gathered, streamed

    for answers in asyncio.run(main()):
        assert len(answers) == 20
        for number, found in enumerate(answers):
            assert_is_answer_to(number, found)


def test_the_async_client_takes_only_so_many_calls_frames_at_once(url):
    taken, answered, ahead = [], [], []

    def frames(number):
        taken.append(number)
        ahead.append(len(taken) - len(answered))
        yield numbered_frame(number)

    async def main():
        async with AsyncClient(url, max_in_flight=3) as client:
            calls = [asyncio.create_task(client.detect_batch(frames(number))) for number in range(40)]
            for call in calls:
                call.add_done_callback(answered.append)
            await asyncio.sleep(0)
            assert taken == [0, 1, 2]
            for call in (calls[0], calls[20]):
                call.cancel()
            return await asyncio.gather(*calls, return_exceptions=True)

    answers = asyncio.run(main())
    assert 20 not in taken and max(ahead) <= 6  # An answer frees its place just before its caller has it.
    for number in set(range(40)) - {0, 20}:
        assert_is_answer_to(number, answers[number][0])
