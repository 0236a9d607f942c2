import numpy as np
import pytest

from boxcar import InvalidInputError
from boxcar_build.samples import choose_files, read_samples
from support.video import write_video


def names(sources, most):
    return [
        sample.name for sample in read_samples(choose_files(list(map(str, sources)), most=most), most=most)
    ]


def test_frames_come_from_all_through_a_video_and_every_picture_is_kept(data):
    video, photo = data / "video" / "car-detection.mp4", data / "formats" / "gray.jpg"
    assert names([video, photo], 4) == [*(f"{video}, frame {index}" for index in (63, 189, 315)), str(photo)]


def test_too_many_pictures_are_thinned_evenly(data):
    photos = sorted(map(str, (data / "coco" / "images").iterdir()))
    assert names([data / "coco" / "images"], 3) == photos[::37]


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "cut.mp4").write_bytes(bytes(100))
    with pytest.raises(InvalidInputError, match=r"cut\.mp4: not a picture or a video"):
        names([tmp_path], 4)


@pytest.mark.parametrize("muxer", ["mp4", "matroska", "mpegts"])
def test_a_long_video_is_sampled_at_key_frames_all_through_it(tmp_path, muxer):
    brightening = (np.full((16, 16, 3), number // 16, np.uint8) for number in range(3200))
    video = write_video(tmp_path / "long.mp4", brightening, muxer=muxer)
    samples = list(read_samples(choose_files([str(video)], most=4), most=4))
    assert [sample.name.rpartition(", ")[2] for sample in samples] == [
        f"near {s} s" for s in (16, 48, 80, 112)
    ]
    np.testing.assert_allclose([sample.pixels.mean() for sample in samples], [25, 75, 125, 175], atol=4)


@pytest.mark.parametrize(
    ("count", "most", "keys"),
    [
        (40, 1, {"options": {"movflags": "faststart"}}),
        (40, 20, {"muxer": "matroska"}),
        (3200, 4, {"muxer": "matroska"}),
    ],
)
def test_a_video_that_is_cut_is_named(tmp_path, count, most, keys):
    noise = np.random.default_rng(0).integers(0, 255, (count, 32, 32, 3), np.uint8)
    video = write_video(tmp_path / "cut.mp4", noise, **keys)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(InvalidInputError, match=r"cut\.mp4: the video is truncated or damaged"):
        names([video], most)
