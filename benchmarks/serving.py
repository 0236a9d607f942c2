"""Serving speed, each figure against a peer that is measured in the same run.

    python benchmarks/serving.py --json serving.json --plot serving.png
    python benchmarks/serving.py --rows fused --models yolov8n --instances 3 --max-batch 16

A raw request holds frames of one size, so every row uses the photos of the folder's most common size.
Masks are computed and fetched wherever the model has them.
"""

import argparse
import dataclasses
import functools
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import peers
from checked import checked_client, expected_of
from report import DATA, MODELS, Report, Row
from serving_rig import LARGE_BATCH, Measured, Rig, gpu_mib_by_process

from boxcar_cli.tools.bench.counters import server_times, step_times
from boxcar_cli.tools.bench.load import Load, Rate, boxcar_client
from boxcar_cli.tools.bench.local import median_ms
from boxcar_server.arrays import cupy
from boxcar_server.runtime.engine import batch_buckets
from boxcar_server.spec.serving import Limits
from boxcar_server.steps.files import open_file
from boxcar_server.steps.jpeg import JpegDecoder

Measurement = tuple[Callable[[Rig, str], Any], tuple[str, ...]]
"""What measures a row, and the servers that it needs."""

FILES: dict[str, Any] = {"transport": "raw", "form": "files"}
BARE = "bare engine under a CUDA graph"


def in_process(rig: Rig, model: str) -> Row:
    cost = rig.local(model).cost(rig.options.batch)
    measure = f"Fused, in process, GPU frames to host results, batch {cost.batch}"
    details = {"stage_ms": cost.stage_ms}
    return Row(measure, model, BARE, cost.detector_ms, cost.engine_ms, at_most=1.2, details=details)


def saturated(
    rig: Rig, model: str, measure: str, at_least: float | None, kind: str = "fused", **shape: Any
) -> Row:
    """The peer runs the bare engine on one stream, at the size of one request."""
    batch = rig.spec(model, kind).limits.max_batch
    rate, details = ours(rig, model, kind, batch, rig.options.concurrency, **shape)
    local = rig.local(model, "large" if kind == "large" else "fused")
    if streams_ms := local.engine_streams_ms(batch) if not shape and kind != "ensemble" else None:
        details["bare engine on several streams"] = batch / streams_ms * 1000
    bare, against = batch / local.engine_ms(batch) * 1000, f"bare engine at batch {batch}"
    return Row(measure, model, against, rate.frames_per_s, bare, "frames/s", at_least, details=details)


def one_frame(rig: Rig, model: str) -> Row:
    rate, details = ours(rig, model, "fused", 1, 1)
    server = rig.server(model, peers.NOTHING)
    connect = functools.partial(peers.nothing_client, server.grpc_url, rig.photos.pixels[0].shape)
    floor = rig.measure(server, Load(connect, 1, 1))
    engine_ms = rig.local(model).engine_ms(1)
    details["peer"] = {"engine_ms": engine_ms, **peer_details(floor, peers.NOTHING)}
    measure = "One frame, one client"
    against = "bare engine + a Triton model that does nothing"
    return Row(
        measure, model, against, rate.p50_ms, engine_ms + floor.rate.p50_ms, at_most=1.25, details=details
    )


def usual_set_up(rig: Rig, model: str) -> Row:
    """The peer has the same processes and senders, and the better of two request sizes."""
    options, server = rig.options, rig.server(model, peers.RAW_HEAD)
    connect = functools.partial(peers.usual_client, server.grpc_url, rig.spec(model))
    rate, details = ours(rig, model, "fused", options.batch, options.concurrency, **FILES)
    usual = []
    for batch in sorted({1, options.batch}):
        peer = rig.measure(server, Load(connect, batch, options.concurrency, "files"))
        details[f"peer, {batch} a request"] = peer_details(peer, peers.RAW_HEAD)
        usual.append(peer.rate.frames_per_s)
    details["boxes that both find"] = check_same_boxes(rig, model, connect)
    measure, against = "JPEG files over gRPC", "client decodes, sends FP32 and runs NMS"
    return Row(measure, model, against, rate.frames_per_s, max(usual), "frames/s", 8, details=details)


def jpeg_decoding(rig: Rig, model: str) -> Row:
    """One thread, one batch at a time, from the files' bytes to frames on the GPU."""
    import torch
    from torchvision.io import ImageReadMode, decode_jpeg

    files, stream = rig.photos.files[: rig.options.batch], cupy().cuda.Stream(non_blocking=True)
    decoder, opened = JpegDecoder(stream), [open_file(data, Limits()) for data in files]
    tensors = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files]
    theirs = decode_jpeg(tensors, ImageReadMode.RGB, "cuda")
    for own, peer in zip(decoder.decode(opened), theirs, strict=True):
        stream.synchronize()
        if own is None or np.abs(own.get() - peer.permute(1, 2, 0).float().cpu().numpy()).mean() > 3:
            raise RuntimeError("the two decoders give different pictures")
    own_ms, peer_ms = (
        median_ms(run, seconds=rig.options.seconds / 2)
        for run in (
            lambda: (decoder.decode(opened), stream.synchronize()),
            lambda: (decode_jpeg(tensors, ImageReadMode.RGB, "cuda"), torch.cuda.synchronize()),
        )
    )
    own, peer = len(files) / own_ms * 1000, len(files) / peer_ms * 1000
    return Row("JPEG decoding alone", model, "torchvision.io.decode_jpeg", own, peer, "frames/s", 0.8)


def ours(
    rig: Rig, model: str, topology: str, batch: int, concurrency: int, transport: str = "auto", **shape: Any
) -> tuple[Rate, dict[str, Any]]:
    server, options = rig.server(model, topology), {"transport": transport, "max_in_flight": concurrency}
    photos = rig.photos.resized(shape["size_wh"]) if "size_wh" in shape else rig.photos
    if shape.get("form") == "gpu":  # Looking at a frame on the GPU would cost more than detecting it.
        connect = functools.partial(boxcar_client, server.grpc_url, **options)
    else:
        found = rig.local(model).detections(photos.pixels)
        expected = expected_of(photos.as_form(shape.get("form", "pixels")), found)
        connect = functools.partial(checked_client, server.grpc_url, expected, **options)
    rate, spent, cores = rig.measure(server, Load(connect, batch, concurrency, **shape))
    times = dataclasses.asdict(server_times(spent, rig.spec(model, topology).name))
    return rate, {
        "client": dataclasses.asdict(rate),
        **times.pop("steps"),
        "in our code": times,
        "cores busy": cores,
    }


def peer_details(measured: Measured, name: str) -> dict[str, Any]:
    rate, spent, cores = measured
    return dataclasses.asdict(rate) | dataclasses.asdict(step_times(spent, name)) | {"cores busy": cores}


def check_same_boxes(
    rig: Rig, model: str, connect_peer: Callable[[], AbstractContextManager[peers.Detect]]
) -> str:
    """A peer that does another job is no peer. Decoders and FP16 differ enough to move a few boxes."""
    files = rig.photos.files[: rig.options.batch]
    with boxcar_client(rig.server(model, "fused").grpc_url) as send, connect_peer() as send_peer:
        pairs = [(own.boxes_xyxy, peer[0]) for own, peer in zip(send(files), send_peer(files), strict=True)]
    same = sum(int((np.abs(own[:, None] - peer).max(axis=2) < 4).any(axis=1).sum()) for own, peer in pairs)
    total = sum(max(len(own), len(peer)) for own, peer in pairs)
    if same < 0.7 * total:
        raise RuntimeError(f"the usual set-up finds only {same} of the same {total} boxes")
    return f"{same} of {total}"


def memory(rig: Rig, model: str) -> dict[str, dict[str, list[int]]]:
    return {kind: gpu_mib_by_process(rig.server(model, kind).pid) for kind in ("fused", "ensemble")}


def sweep(rig: Rig, model: str) -> list[dict[str, Any]]:
    detector = rig.local(model, "sweep")
    return [dataclasses.asdict(detector.cost(batch)) for batch in batch_buckets(rig.options.sweep_to)]


def _saturated(measure: str, at_least: float | None, kind: str = "fused", **shape: Any) -> Measurement:
    return functools.partial(saturated, measure=measure, at_least=at_least, kind=kind, **shape), (kind,)


# In the order that they run.
ROWS: dict[str, Measurement] = {
    "in-process": (in_process, ()),
    "fused": _saturated("Raw frames", 0.92),
    "large": _saturated(f"Raw frames, built for batch {LARGE_BATCH}", 0.8, "large"),
    "jpeg": _saturated("JPEG files over gRPC", 0.75, **FILES),
    "ensemble": _saturated("Raw frames, the ensemble", 0.6, "ensemble"),
    "one-frame": (one_frame, ("fused", peers.NOTHING)),
    "memory": (memory, ("fused", "ensemble")),
    "1080p": _saturated("Raw 1080p frames", 0.65, size_wh=(1920, 1080)),
    "jpeg-decoding": (jpeg_decoding, ()),
    "usual": (usual_set_up, ("fused", peers.RAW_HEAD)),
    "sweep": (sweep, ()),
    "cuda-shm": _saturated("GPU frames", None, transport="cuda_shm", form="gpu", processes=2),
}
GPU_ONLY = ("memory", "jpeg-decoding", "cuda-shm")
ON_REQUEST = ("sweep", "cuda-shm")
"""They need GPU memory of their own, and the table's servers leave little: run them by themselves."""
FACTS = {"memory": "GPU MiB by process", "sweep": "cost by batch"}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, processes = parser.add_argument, max(1, len(os.sched_getaffinity(0)) // 2)
    add("--rows", nargs="+", choices=ROWS, default=[row for row in ROWS if row not in ON_REQUEST])
    add("--models", nargs="+", default=MODELS, help="YOLOv8-like: names in the model folder, or .onnx files")
    add("--model-folder", type=Path, default=DATA / "models")
    add("--photos", type=Path, default=DATA / "coco" / "images")
    add("--device", choices=["gpu", "cpu"], default="gpu", help="cpu only tries the benchmark itself")
    add("--size", type=int, default=640)
    add("--max-batch", type=int, default=8, help="of the served engines")
    add("--batch", type=int, help="frames in a request; by default the max batch")
    add("--sweep-to", type=int, default=64, help="the max batch of the sweep's own engine")
    add("--instances", type=int)
    add("--slots", type=int)
    add("--engine-batch", type=int)
    add("--queue-delay-us", type=int)
    add("--processes", type=int, default=processes, help="of clients")
    add("--concurrency", type=int, default=2 * processes, help="requests in flight")
    add("--seconds", type=float, default=1.2, help="for one measurement")
    add("--prepare", action="store_true", help="only build, which fills the engine cache")
    add("--json", type=Path, metavar="FILE")
    add("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    options.batch = options.batch or options.max_batch
    options.rows = [row for row in options.rows if options.device == "gpu" or row not in GPU_ONLY]
    return options


def start(rig: Rig, report: Report) -> None:
    options = rig.options
    servers = {kind for row in options.rows for kind in ROWS[row][1]}
    builds = {"sweep" if row == "sweep" else "fused" for row in options.rows} | (
        servers & {"ensemble", "large"}
    )
    for model in options.models:
        for kind in builds:
            rig.start_build(model, kind)
        for kind in () if options.prepare else servers:
            rig.start_server(model, kind)
    if servers and not options.prepare:
        _ = rig.generator
    for model in options.models:
        for kind in builds:
            with report.attempt(f"preparing {model}, {kind}"):
                (rig.spec if options.prepare or kind == "ensemble" else rig.local)(model, kind)
    rig.settle()


def main() -> None:
    options, started = parse_options(), time.monotonic()
    report = Report(options.json)
    with Rig(options) as rig:
        height, width, _ = rig.photos.pixels[0].shape
        report.note("photos", f"{len(rig.photos.files)} JPEGs of {width}x{height}")
        report.note("options", {name: str(value) for name, value in vars(options).items()})
        start(rig, report)
        report.note("seconds to start", time.monotonic() - started)
        for row in () if options.prepare else options.rows:
            for model in options.models:
                with report.attempt(f"{row}, {model}"):
                    result = ROWS[row][0](rig, model)
                    report.note(f"{FACTS[row]}, {model}", result) if row in FACTS else report.add(result)
    report.note("seconds in all", time.monotonic() - started)
    if options.plot and not options.prepare:
        from serving_plot import plot

        plot(report.rows, report.facts, options.plot)
    report.exit()


if __name__ == "__main__":
    main()
