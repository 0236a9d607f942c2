"""Sources that come and go, and sources of which only some frames are looked at."""

import gc
import itertools
import random
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boxcar import BoxcarError, InvalidInputError, Stream
from boxcar.sources.feeds import Feed
from boxcar.sources.pace import Pace
from support.camera import camera
from support.operating import wait_until
from support.video import find_nothing, numbered_video


def frames_of(value, count=None):
    return (np.full((1, 1, 3), value, np.uint8) for _ in itertools.islice(itertools.count(), count))


def stream_threads():
    return {thread for thread in threading.enumerate() if thread.name == "boxcar-stream"}


def test_sources_of_every_kind_can_be_added_before_and_during_the_loop(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "still.png")
    later = {"clip": numbered_video(tmp_path / "a.mp4", 5), "still": tmp_path / "still.png"}
    seen = []
    with Stream(find_nothing, [], batch_size=2) as stream:
        stats = stream.stats
        stream.add("first", frames_of(1, 1))
        for result in stream:
            seen.append((result.source, result.frame))
            if later:
                stream.add(*later.popitem())
    assert seen == [("first", 0), ("still", 0), *(("clip", number) for number in range(5))]
    assert {name: each.finished for name, each in stats.items()} == dict.fromkeys(dict(seen), True)
    with pytest.raises(BoxcarError, match="has ended"):
        stream.add("late", frames_of(1))


@pytest.mark.parametrize("live", [False, True])
def test_a_name_that_is_used_again_gets_none_of_the_old_sources_results(live):
    with Stream(find_nothing, {"door": frames_of(1)}, batch_size=4, live=live) as stream:
        assert next(stream).image[0, 0, 0] == 1
        wait_until(lambda: stream.stats["door"].read > 8)
        with pytest.raises(InvalidInputError, match="remove it first"):
            stream.add("door", frames_of(2))
        stream.remove("door")
        stream.add("door", frames_of(3, 1))
        assert [(result.frame, result.image[0, 0, 0]) for result in stream] == [(0, 3)]


def test_removing_the_last_source_ends_a_loop_although_its_reader_is_stuck():
    release = threading.Event()

    def stuck():
        yield from frames_of(1, 1)
        release.wait()

    with Stream(find_nothing, {"door": stuck()}, batch_size=1) as stream:
        next(stream)
        threading.Timer(0.05, stream.remove, ["door"]).start()
        assert list(stream) == []
        release.set()


def test_removing_forgets_a_failure_and_a_folders_name_stands_for_its_files(tmp_path):
    for number in range(40):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{number}.png")
    sources = {"album": tmp_path, "album2": frames_of(1, 3), "typo": tmp_path / "absent.mp4"}
    with Stream(find_nothing, sources, batch_size=1) as stream:
        stream.remove("album")
        wait_until(lambda: stream.stats["typo"].state == "failed")
        stream.remove("typo")
        with pytest.raises(InvalidInputError, match="no source named 'typo'"):
            stream.remove("typo")
        assert [result.source for result in stream] == ["album2"] * 3
    assert list(stream.stats) == ["album2"]


def test_a_camera_that_is_reconnecting_stops_when_it_is_removed():
    with camera() as live, Stream(find_nothing, [], batch_size=1) as stream:
        live.on.clear()
        before = stream_threads()
        stream.add("door", live.url)
        wait_until(lambda: stream.stats["door"].state == "reconnecting")
        assert stream_threads() - before
        stream.remove("door")
        wait_until(lambda: stream_threads() <= before)


def test_the_totals_can_be_looped_over_while_sources_change():
    with Stream(find_nothing, {"a": frames_of(1), "b": frames_of(2)}, batch_size=1) as stream:
        for name, _ in stream.stats.items():
            stream.remove(name)
            stream.add(name * 2, frames_of(3))
        assert list(stream.stats) == ["aa", "bb"]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="counts open files in /proc")
def test_a_thousand_sources_leave_nothing_behind(tmp_path):
    video, given = numbered_video(tmp_path / "a.mp4", 40), weakref.WeakSet()

    def held():
        gc.collect()
        feeds = sum(type(each) is Feed for each in gc.get_objects())
        return np.array([feeds, len(stream_threads()), len(list(Path("/proc/self/fd").iterdir()))])

    with Stream(find_nothing, {"steady": frames_of(0)}, batch_size=4) as stream:
        before = held()
        for number in range(1000):
            given.add(source := frames_of(1))
            stream.add(name := f"camera {number}", source if number % 20 else video)
            if number % 3:
                next(result for result in stream if result.source == name)
            stream.remove(name)
        del source
        assert {result.source for result in itertools.islice(stream, 100)} == {"steady"}
        wait_until(lambda: (held() <= before).all() and not given)
        assert list(stream.stats) == ["steady"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_fps_chooses_frames_by_their_times_and_keeps_their_numbers(tmp_path, suffix):
    video = numbered_video(tmp_path / f"a{suffix}", 31)
    every = {result.frame: result.time_s for result in Stream(find_nothing, video, batch_size=4)}
    stream = Stream(find_nothing, {"a": video}, batch_size=4, fps=30 / every[30] / 3)
    assert {result.frame: result.time_s for result in stream} == {n: every[n] for n in range(0, 31, 3)}
    stats = stream.stats["a"]
    assert (stats.read, stats.frames, stats.skipped, stats.dropped, stats.finished) == (11, 11, 0, 0, True)


@pytest.mark.parametrize("rate", [15, 25, 30000 / 1001, 30, 60])
@pytest.mark.parametrize("fps", [0.5, 7, 10, 24, 25, 30, 100])
@pytest.mark.parametrize("jitter_s", [0, 0.005])
def test_a_pace_gives_the_rate_that_was_asked_for_or_every_frame(rate, fps, jitter_s):
    noise, pace = random.Random(0), Pace(fps)
    times_s = [round(n / rate + noise.uniform(-jitter_s, jitter_s), 3) for n in range(round(60 * rate))]
    assert sum(map(pace.takes, times_s)) == pytest.approx(60 * min(rate, fps), abs=2)


def test_a_gap_is_not_followed_by_a_burst():
    pace = Pace(2)
    assert list(filter(pace.takes, [0, *np.arange(60, 61, 1 / 32)])) == [0, 60, 60.25, 60.75]


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf"), "10", True])
def test_an_impossible_fps_is_refused(fps):
    with pytest.raises(InvalidInputError, match="fps must be"):
        Stream(find_nothing, [], batch_size=1, fps=fps)
