"""Cameras' requests fill the batches, whatever their own sizes."""

import random
from types import SimpleNamespace

import pytest

from boxcar_server.steps.cameras.batcher import Batcher


class Request:
    def __init__(self, number, frames):
        self.number, self.frames_left = number, frames

    def next_job(self, most_frames):
        size = min(most_frames, self.frames_left)
        self.frames_left -= size
        return SimpleNamespace(number=self.number, work=SimpleNamespace(size=size))


class Workers:
    """Its slots are busy until the `later` requests have come."""

    fewest_frames = 5

    def __init__(self, later):
        self.batcher, self.batches, self._later = Batcher(lambda: self, 8), [], later

    @property
    def are_idle(self):
        if self._later:
            self.batcher.put(self._later.pop(0))
            return False
        return True

    def take(self, jobs, **_):
        self.batches.append([job.number for job in jobs for _ in range(job.work.size)])

    def close(self):
        pass


def batches_of(sizes, later=()):
    """The request of each frame in each batch."""
    workers = Workers([Request(number, size) for number, size in enumerate(later, len(sizes))])
    for number, size in enumerate(sizes):
        workers.batcher.put(Request(number, size))
    workers.batcher.warm_up()
    workers.batcher.close()
    return workers.batches


@pytest.mark.parametrize("seed", range(20))
def test_a_backlog_goes_in_order_and_in_full_batches(seed):
    sizes = random.Random(seed).choices(range(1, 20), k=12)
    frames = [number for number, size in enumerate(sizes) for _ in range(size)]
    assert batches_of(sizes) == [frames[start : start + 8] for start in range(0, len(frames), 8)]


def test_a_batch_that_is_half_empty_takes_what_comes_while_the_slots_are_busy():
    assert batches_of([10], later=[1, 5]) == [[0] * 8, [0, 0, 1, 2, 2, 2, 2, 2]]


def test_a_batch_that_is_mostly_full_does_not_wait():
    assert batches_of([13], later=[3]) == [[0] * 8, [0] * 5]
