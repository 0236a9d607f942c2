"""Videos that show the toy model's patches."""

from concurrent.futures import Future

import av
import numpy as np
from PIL import Image

from boxcar import Detections
from support.toy import toy_frame

RATE = 25
LIVE_CODING = {"tune": "zerolatency", "g": "10"}


def video_frame(number, class_id=0):
    """One patch, in the cell that its number names."""
    return toy_frame((*divmod(number % 64, 8), class_id, 1.0), scale=2)


def number_seen(detections):
    column, row = (detections.boxes_xyxy[0].reshape(2, 2).mean(axis=0) // 16).astype(int)
    return row * 8 + column


def save_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def mux_frames(container, stream, frames):
    for number, pixels in enumerate(frames):
        if number == 0:
            stream.height, stream.width = pixels.shape[:2]
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
    container.mux(stream.encode(None))


def write_video(target, frames, *, rotation=0, mirrored=False, pixel_aspect=None, muxer=None, options=None):
    with av.open(target, "w", muxer, options) as container:
        stream = container.add_stream("libx264", RATE, {"crf": "10", **(LIVE_CODING if muxer else {})})
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        mux_frames(container, stream, frames)
    return target


def numbered_video(path, count, class_id=0, **options):
    return write_video(path, (video_frame(number, class_id) for number in range(count)), **options)


def read_video(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def find_nothing(frames, *_):
    """Stands in for the client's scheduler where a test is about the stream alone."""
    empty = np.empty(0, np.float32)
    columns = {"scores": empty, "class_ids": empty.astype(np.int32), "labels": empty.astype(object)}
    answer = Future()
    answer.set_result(Detections(boxes_xyxy=empty.reshape(0, 4), size_hw=(1, 1), **columns))
    return [answer] * len(frames)
