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


def batches_of(sizes, later=()):
    """The request of each frame in each batch. The `later` ones come while the batcher waits for a slot."""
    batches, later = [], [Request(number, size) for number, size in enumerate(later, len(sizes))]

    def wait_until_idle():
        while later:
            batcher.put(later.pop(0))

    def take(jobs):
        batches.append([job.number for job in jobs for _ in range(job.work.size)])

    workers = SimpleNamespace(take=take, wait_until_idle=wait_until_idle, close=lambda: None)
    batcher = Batcher(lambda: workers, 8)
    for number, size in enumerate(sizes):
        batcher.put(Request(number, size))
    batcher.warm_up()
    batcher.close()
    return batches


@pytest.mark.parametrize("seed", range(20))
def test_a_backlog_goes_in_order_and_in_full_batches(seed):
    sizes = random.Random(seed).choices(range(1, 20), k=12)
    frames = [number for number, size in enumerate(sizes) for _ in range(size)]
    assert batches_of(sizes) == [frames[start : start + 8] for start in range(0, len(frames), 8)]


def test_a_batch_that_is_half_empty_takes_what_comes_while_the_slots_are_busy():
    assert batches_of([12], later=[4]) == [[0] * 8, [0] * 4 + [1] * 4]


def test_a_batch_that_is_mostly_full_does_not_wait():
    assert batches_of([13], later=[3]) == [[0] * 8, [0] * 5]
