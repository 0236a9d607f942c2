import itertools

import pytest
from PIL import Image

from boxcar import BoxcarError
from boxcar.contract.images import decode_image
from boxcar_cli.tools.bench import photos
from boxcar_cli.tools.bench.counters import parse_counters, server_times
from boxcar_cli.tools.bench.load import Rate, rate_of
from boxcar_cli.tools.bench.local import Cost
from boxcar_cli.tools.bench.runs import Run
from boxcar_cli.tools.bench.served import Point


@pytest.mark.parametrize(
    ("requests", "frames_per_s", "counted"),
    [
        ([(10, 11), (11, 12)], 8, 2),
        ([(10, 11), (11, 12), (10, 12)], 12, 3),
        ([(9.5, 10.5), (10.5, 11.5), (11.5, 12.5)], 8, 3),
        ([(8, 16)], 1, 1),
        ([(0, 9), (10, 12), (13, 14)], 4, 1),
    ],
    ids=["one sender", "two senders", "across the edges", "longer than the window", "outside it"],
)
def test_a_request_counts_for_its_part_in_the_window(requests, frames_per_s, counted):
    rate = rate_of(requests, (10, 12), batch=8)
    assert (rate.frames_per_s, rate.requests) == (pytest.approx(frames_per_s), counted)


def test_percentiles_leave_out_the_warm_up():
    requests = [(0, 9), *((10, 10 + ms / 1000) for ms in range(1, 102))]
    rate = rate_of(requests, (10, 12), batch=1)
    assert (rate.p50_ms, rate.p99_ms) == pytest.approx((51, 100))


def metrics(rounds):
    """Each round is four requests of three frames, in two batches."""
    step = 'model="cars_fused",version="1"'
    samples = {
        f"nv_inference_request_success{{{step}}}": 4,
        f"nv_inference_count{{{step}}}": 12,
        f"nv_inference_exec_count{{{step}}}": 2,
        f"nv_inference_queue_duration_us{{{step}}}": 4000,
        f"nv_inference_compute_input_duration_us{{{step}}}": 8000,
        f"nv_inference_compute_infer_duration_us{{{step}}}": 40000,
        f"nv_inference_compute_output_duration_us{{{step}}}": 2000,
        'nv_inference_exec_count{model="other_backbone",version="1"}': 7,
        'boxcar_stage_seconds_total{model="cars",stage="read"}': 0.002,
        'boxcar_stage_seconds_total{model="cars",stage="fused"}': 0.016,
        'boxcar_stage_seconds_total{model="other",stage="read"}': 5,
    }
    return parse_counters("".join(f"{name} {value * rounds}\n" for name, value in samples.items()))


def test_server_times_are_of_one_detector_and_one_batch():
    times = server_times(metrics(5) - metrics(2), "cars")
    assert list(times.steps) == ["fused"]
    assert times.steps["fused"].mean_batch == 6
    assert times.steps["fused"].triton_ms == {"queue": 1, "input": 2, "infer": 10, "output": 0.5}
    assert times.stage_ms == pytest.approx({"read": 1, "fused": 8})


def test_metrics_of_an_idle_server_are_refused():
    with pytest.raises(BoxcarError, match="no work by 'cars'"):
        server_times(metrics(2) - metrics(2), "cars")


def test_the_share_is_of_the_engine_at_its_best_batch():
    point = Point(1, 1, Rate(1000, 1, 1, 2000), None)
    assert Run("fp16", "", [point], [Cost(1, 0.5, 1, {}), Cost(8, 2, 3, {})]).share(point) == 0.25
    assert Run("grpc://host", "", [point]).share(point) is None


def test_batches_go_round_all_the_frames():
    batches = photos.batches_of("abc", 2, first=1)
    assert ["".join(batch) for batch in itertools.islice(batches, 3)] == ["bc", "ab", "ca"]


def test_photos_take_the_first_one_s_size_within_a_memory_bound(tmp_path, monkeypatch):
    for index, size in enumerate([(40, 30), (20, 50), (64, 64), (8, 8)]):
        Image.new("RGB", size, (index * 50, 0, 0)).save(tmp_path / f"{index}.png")
    monkeypatch.setattr(photos, "MOST_BYTES", 3 * 40 * 30 * 3)
    read = photos.read_photos([str(tmp_path)])
    assert [frame[0, 0, 0] for frame in read.pixels] == [0, 50, 100]
    assert {frame.shape for frame in (*read.pixels, *map(decode_image, read.files))} == {(30, 40, 3)}
