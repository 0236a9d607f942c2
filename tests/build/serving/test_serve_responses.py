"""Steps answer late, and still give each request exactly one response."""

import threading
from concurrent.futures import wait

from boxcar_build import serve
from support.answers import assert_answers_frame, encode, numbered_frame
from support.operating import counted, wait_until
from support.repositories import gated_repository, held
from support.stock import files, frames, stock_client

# Every third batch fails, by turns as it is submitted and as it is collected.
FAULTS = """
import itertools
from boxcar_server.runtime.cpu_slot import CpuSlot

def failing(method, first):
    calls = itertools.count()
    def call(*args, **options):
        if os.path.exists({flag!r}) and next(calls) % 6 == first:
            raise RuntimeError("planted")
        return method(*args, **options)
    return call

def opening(self, *args, plain=CpuSlot.__init__, opened=itertools.count()):
    plain(self, *args)
    self.fewest_frames = 2 if next(opened) else 1  # As on a GPU, further slots take only full batches.

def submitting(self, batch, plain=CpuSlot.submit):
    assert sum(work.size for work in batch) >= self.fewest_frames
    plain(self, batch)

CpuSlot.__init__ = opening
CpuSlot.submit, CpuSlot.collect = failing(submitting, 0), failing(CpuSlot.collect, 3)
"""


def test_a_fault_fails_only_its_batch_and_a_stop_answers_the_rest(toy_model, tmp_path):
    keys = {"topology": "fused", "limits": {"max_batch": 2}, "serving": {"slots": 3}}
    repository = gated_repository(toy_model, tmp_path / "models", **keys)
    script = repository / "detector_fused/1/model.py"
    flag = tmp_path / "faults"
    script.write_text(script.read_text() + FAULTS.format(flag=str(flag)))
    with serve(repository) as server, stock_client(server) as client:

        def send(count):
            return [
                files(client, encode(frame, "PNG")) if number % 2 else frames(client, frame)
                for number, frame in enumerate(map(numbered_frame, range(count)))
            ]

        flag.touch()
        wait(futures := send(48))
        flag.unlink()
        errors = [future.exception() for future in futures if future.exception()]
        assert 0 < len(errors) < len(futures)
        assert all("planted" in error.message() for error in errors)
        for number, future in enumerate(futures):
            if not future.exception():
                assert_answers_frame(future.result(), number)
        wait_until(lambda: counted(server, "boxcar_requests_in_flight") == 0)

        with held(repository, "detector_fused"):
            futures = send(24)
            wait_until(lambda: counted(server, "nv_inference_pending_request_count", "detector_fused") >= 8)
            (stopping := threading.Thread(target=lambda: server.stop(drain_s=120))).start()
        stopping.join()
        for number, future in enumerate(futures):
            assert_answers_frame(future.result(), number)
