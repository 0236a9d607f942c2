"""The stream's own behaviour, with the server's answers under the test's control."""

import asyncio
import contextlib
import itertools
import threading
import time
from collections import Counter
from concurrent.futures import Future

import numpy as np
import pytest

from boxcar import InvalidInputError, Stream, UnavailableError
from boxcar.sources.feeds import Feed, Frame
from boxcar.sources.queues import Queues, Stopped
from support.operating import wait_until
from support.video import find_nothing


def marked(numbers):
    return (np.full((1, 1, 3), number % 256, np.uint8) for number in numbers)


def stream_threads():
    return {thread for thread in threading.enumerate() if thread.name == "boxcar-stream"}


@pytest.mark.parametrize(("batch_size", "max_in_flight"), [(1, 1), (4, 3)])
def test_a_slow_consumer_holds_the_readers_back(batch_size, max_in_flight):
    bound = (2 + max_in_flight + 1) * batch_size + 1  # the line, in flight, being consumed, being read
    options = {"batch_size": batch_size, "max_in_flight": max_in_flight}
    with Stream(find_nothing, marked(itertools.count()), **options) as stream:
        stats = stream.stats["frames"]
        for number, result in enumerate(itertools.islice(stream, 300)):
            wait_until(lambda: stats.read - stats.frames > 2 * batch_size)
            assert result.frame == number
            assert stats.read - stats.frames <= bound
    assert stats.dropped == 0


def test_answers_that_overtake_each_other_come_out_in_order():
    asked = []

    def detect(frames, *_):
        asked.append((frames, future := Future()))
        return future.result()

    with Stream(detect, marked(range(3)), batch_size=1, max_in_flight=3) as stream:
        wait_until(lambda: len(asked) == 3)
        for frames, future in reversed(asked):
            future.set_result(find_nothing(frames))
        assert [result.image[0, 0, 0] for result in stream] == [0, 1, 2]


def test_many_cameras_get_more_batches_in_flight():
    asked, answer = [], threading.Event()

    def detect(frames, *_):
        asked.append(frames)
        answer.wait()
        return find_nothing(frames)

    with Stream(detect, [marked(range(1)) for _ in range(24)], batch_size=1) as stream:
        wait_until(lambda: len(asked) == 8)
        answer.set()
        assert len(list(stream)) == 24


def test_a_lone_frame_goes_at_once_and_waiting_frames_share_a_batch():
    sizes, busy, answer = [], threading.Event(), threading.Event()

    def detect(frames, *_):
        sizes.append(len(frames))
        busy.set()
        answer.wait()
        return find_nothing(frames)

    def frames():
        yield from marked([0])
        busy.wait()
        yield from marked([1])

    with Stream(detect, [frames(), frames()], batch_size=8, max_in_flight=1) as stream:
        wait_until(lambda: all(stats.state == "ended" for stats in stream.stats.values()))
        answer.set()
        assert len(list(stream)) == 4
    assert sizes in ([1, 3], [2, 2])


def test_a_live_source_keeps_its_newest_frame_and_counts_the_rest():
    with Stream(find_nothing, marked(range(100)), batch_size=8, max_in_flight=1, live=True) as stream:
        stats = stream.stats["frames"]
        wait_until(lambda: stats.state == "ended")
        numbers = [result.frame for result in stream]
    assert numbers[-1] == 99
    assert len(numbers) <= 2
    assert stats.dropped == 100 - len(numbers)


def test_a_file_does_not_starve_a_camera_on_a_slow_server():
    queues, batches = Queues(batch_size=8, max_in_flight=1), []
    file, camera = (Feed(None, None) for _ in range(2))

    def read_file():
        with contextlib.suppress(Stopped):
            for number in itertools.count():
                queues.put(file, Frame("file", number, 0, b"", 0))

    threading.Thread(target=read_file).start()
    for _ in range(12):
        time.sleep(0.02)
        for number in range(2):  # the camera makes two frames while the server does one batch
            queues.put_newest(camera, Frame("camera", number, 0, b"", 0))
        queues.finish(batch := queues.take_batch(), [])
        queues.pop()
        batches.append(Counter(frame.source for _, frame in batch.frames))
    queues.stop()
    settled = sum(batches[4:], Counter())
    assert 0 < settled["file"] <= settled["camera"] == 8


def test_an_iterable_that_breaks_keeps_its_frames_and_its_error():
    def frames():
        yield from marked(range(5))
        raise KeyError("lens cap")

    stream = Stream(find_nothing, frames(), batch_size=2)
    assert [next(stream).frame for _ in range(5)] == list(range(5))
    with pytest.raises(KeyError, match="lens cap"):
        next(stream)


def test_an_endless_source_of_unusable_frames_ends_with_an_error():
    with pytest.raises(InvalidInputError, match="must be uint8 RGB"):
        list(Stream(find_nothing, itertools.repeat(np.zeros((4, 4, 3))), batch_size=2))


def test_a_server_that_stays_away_ends_the_stream():
    def detect(*_):
        raise UnavailableError("nobody home")

    with pytest.raises(UnavailableError, match="nobody home"):
        list(Stream(detect, marked(range(50)), batch_size=2))


def test_leaving_the_loop_ends_the_threads():
    before = stream_threads()
    for _ in Stream(find_nothing, marked(itertools.count()), batch_size=2):
        started = stream_threads() - before
        break
    assert started
    wait_until(lambda: not started & stream_threads())


def test_a_cancelled_wait_loses_no_frame():
    answer = threading.Event()

    def detect(frames, *_):
        answer.wait()
        return find_nothing(frames)

    async def consume():
        async with Stream(detect, marked(range(9)), batch_size=2) as stream:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(stream), 0.05)
            answer.set()
            return [result.frame async for result in stream]

    assert asyncio.run(consume()) == list(range(9))


def test_limits_below_one_are_refused():
    with pytest.raises(InvalidInputError, match="batch_size must be a whole number from 1"):
        Stream(find_nothing, [], batch_size=0)


@pytest.mark.parametrize(("side", "most_ahead"), [(5_000, 14), (10_000, 3), (20_000, 1)])
def test_large_frames_are_read_ahead_only_as_far_as_their_bytes_allow(side, most_ahead):
    frames = itertools.repeat(np.broadcast_to(np.uint8(0), (side, side, 3)), 40)
    with Stream(find_nothing, frames, batch_size=8, max_in_flight=4) as stream:
        stats = stream.stats["frames"]
        for _ in stream:
            wait_until(lambda: stats.read >= min(40, stats.frames + most_ahead))
            assert stats.read - stats.frames <= 2 * most_ahead  # as many again are being handed over
    assert stats.frames == 40
