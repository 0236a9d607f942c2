"""Serving speed, each figure against a peer that is measured in the same run.

    python benchmarks/serving.py --json serving.json --plot serving.png
    python benchmarks/serving.py --rows fused --models yolov8n --fused-instances 2 --max-batch 16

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
from report import DATA, MODELS, Report, Row
from serving_rig import Measured, Rig, gpu_mib_by_process

from boxcar_cli.tools.bench.counters import server_times, step_times
from boxcar_cli.tools.bench.load import Load, Rate, boxcar_client
from boxcar_server.runtime.engine import batch_buckets

BARE = "bare engine under a CUDA graph"


def in_process(rig: Rig, model: str) -> Row:
    cost = rig.local(model).cost(rig.options.batch)
    measure = f"Fused, in process, GPU frames to host results, batch {cost.batch}"
    details = {"stage_ms": cost.stage_ms}
    return Row(measure, model, BARE, cost.detector_ms, cost.engine_ms, at_most=1.2, details=details)


def saturated(
    rig: Rig, model: str, *, topology: str, transport: str = "shm", at_least: float | None = None
) -> Row:
    """The peer runs full batches, whatever the server manages to form."""
    options, cuda = rig.options, transport == "cuda_shm"
    shape = {"form": "gpu", "processes": options.cuda_processes} if cuda else {}
    rate, details = ours(rig, model, topology, transport, options.batch, options.concurrency, **shape)
    bare = options.max_batch / rig.local(model).engine_ms(options.max_batch) * 1000
    measure = (
        f"{topology.capitalize()} through Triton, {'CUDA' if cuda else 'system'} shared memory, saturated"
    )
    against = f"bare engine at batch {options.max_batch}"
    return Row(measure, model, against, rate.frames_per_s, bare, "frames/s", at_least, details=details)


def one_frame(rig: Rig, model: str) -> Row:
    rate, details = ours(rig, model, "fused", "shm", 1, 1)
    server = rig.server(model, peers.NOTHING)
    connect = functools.partial(peers.nothing_client, server.grpc_url, rig.photos.pixels[0].shape)
    floor = rig.measure(server, Load(connect, 1, 1))
    engine_ms = rig.local(model).engine_ms(1)
    details["peer"] = {"engine_ms": engine_ms, **peer_details(floor, peers.NOTHING)}
    measure = "One frame, one client, fused, system shared memory"
    against = "bare engine + a Triton model that does nothing"
    return Row(
        measure, model, against, rate.p50_ms, engine_ms + floor.rate.p50_ms, at_most=1.25, details=details
    )


def jpeg_files(rig: Rig, model: str) -> Row:
    """The peer has the same processes and senders, and the better of two request sizes."""
    options, server = rig.options, rig.server(model, peers.RAW_HEAD)
    connect = functools.partial(peers.usual_client, server.grpc_url, rig.spec(model))
    rate, details = ours(rig, model, "fused", "raw", options.batch, options.concurrency, form="files")
    usual = []
    for batch in sorted({1, options.batch}):
        peer = rig.measure(server, Load(connect, batch, options.concurrency, "files"))
        details[f"peer, {batch} a request"] = peer_details(peer, peers.RAW_HEAD)
        usual.append(peer.rate.frames_per_s)
    details["boxes that both find"] = check_same_boxes(rig, model, connect)
    measure, against = "JPEG files over gRPC, fused, saturated", "client decodes, sends FP32 and runs NMS"
    return Row(measure, model, against, rate.frames_per_s, max(usual), "frames/s", 8, details=details)


def ours(
    rig: Rig, model: str, topology: str, transport: str, batch: int, concurrency: int, **shape: Any
) -> tuple[Rate, dict[str, Any]]:
    server = rig.server(model, topology)
    connect = functools.partial(
        boxcar_client, server.grpc_url, transport=transport, max_in_flight=concurrency
    )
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
    return {kind: gpu_mib_by_process(rig.server(model, kind)) for kind in ("fused", "ensemble")}


def sweep(rig: Rig, model: str) -> list[dict[str, Any]]:
    detector = rig.local(model, "sweep")
    return [dataclasses.asdict(detector.cost(batch)) for batch in batch_buckets(rig.options.sweep_to)]


# In the order that they run: what measures each, and the servers that it needs.
ROWS: dict[str, tuple[Callable[[Rig, str], Any], tuple[str, ...]]] = {
    "in-process": (in_process, ()),
    "fused": (functools.partial(saturated, topology="fused", at_least=0.85), ("fused",)),
    "ensemble": (functools.partial(saturated, topology="ensemble", at_least=0.6), ("ensemble",)),
    "one-frame": (one_frame, ("fused", peers.NOTHING)),
    "memory": (memory, ("fused", "ensemble")),
    "jpeg": (jpeg_files, ("fused", peers.RAW_HEAD)),
    "sweep": (sweep, ()),
    "cuda-shm": (functools.partial(saturated, topology="fused", transport="cuda_shm"), ("fused",)),
}
GPU_ONLY = ("memory", "cuda-shm")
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
    add("--fused-instances", type=int)
    add("--ensemble-instances", type=int)
    add("--queue-delay-us", type=int)
    add("--no-queue-policy", action="store_true", help="shows what the queues' bound and timeout cost")
    add("--processes", type=int, default=processes, help="of clients")
    add(
        "--cuda-processes",
        type=int,
        default=2,
        help="of clients with GPU frames: each takes turns on the GPU",
    )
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
    builds = {"sweep" if row == "sweep" else "fused" for row in options.rows} | (servers & {"ensemble"})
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
