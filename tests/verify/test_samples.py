import pytest

from boxcar import InvalidInputError
from boxcar_build.samples import choose_files, read_samples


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
