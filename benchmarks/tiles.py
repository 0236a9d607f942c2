"""Tiles on a mosaic of 20 COCO photos, beside supervision's InferenceSlicer calling the same server.

    python benchmarks/tiles.py [--model MODEL | --url URL] [--repeats 15]

Both cut the same pixels into tiles of 640 that overlap by 128, and take turns. The slicer calls
`Client.detect`, with its default of one thread and then with eight. The model must have COCO's 80 classes.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from report import DATA, Report, Row

from boxcar import Client

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.mosaics import annotated, count_found, mosaic, one_by_one

SIDE, OVERLAP = 640, 0.2
OURS, SLICER, THREADED = "tiles", "InferenceSlicer", "InferenceSlicer, 8 threads"


def slicer(client: Client, threads: int) -> Callable[[Any], tuple[Any, Any]]:
    import supervision

    sliced = supervision.InferenceSlicer(
        lambda tile: client.detect(tile, masks=False).to_supervision(),
        slice_wh=SIDE,
        overlap_wh=round(SIDE * OVERLAP),
        thread_workers=threads,
    )
    return lambda picture: ((found := sliced(picture)).xyxy, found.class_id)


def compare(client: Client, model: str, repeats: int, report: Report) -> None:
    picture, photos, corners = mosaic(paths := sorted((DATA / "coco/images").iterdir())[:20])
    truth = annotated(DATA / "coco/instances.json", paths, corners)

    def tiled(picture: Any) -> tuple[Any, Any]:
        found = client.detect(picture, tile=SIDE, overlap=OVERLAP, masks=False)
        return found.boxes_xyxy, found.class_ids

    ways = {OURS: tiled, SLICER: slicer(client, 1), THREADED: slicer(client, 8)}
    whole = client.detect(picture)
    answers = {
        "one by one": one_by_one(client, photos, corners),
        "whole": (whole.boxes_xyxy, whole.class_ids),
    }
    for name, found in (answers | {name: way(picture) for name, way in ways.items()}).items():
        report.note(name, {"true objects": count_found(*truth, *found), "boxes": len(found[0])})
    times_ms: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            started = time.perf_counter()
            way(picture)
            times_ms[name].append(1e3 * (time.perf_counter() - started))
    median_ms = {name: statistics.median(each) for name, each in times_ms.items()}
    for peer, target in ((SLICER, 5), (THREADED, None)):
        report.add(Row("A mosaic in tiles", model, peer, median_ms[OURS], median_ms[peer], at_least=target))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, default=DATA / "models/yolov8n.onnx")
    parser.add_argument("--url", help="of a running server, in place of --model")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--json", type=Path)
    arguments, stack = parser.parse_args(), contextlib.ExitStack()
    with stack:
        if not (url := arguments.url):
            from boxcar_build import serve

            url = stack.enter_context(serve(arguments.model)).grpc_url
        client = stack.enter_context(Client(url, timeout_s=600))
        compare(client, arguments.url or arguments.model.stem, arguments.repeats, Report(arguments.json))


if __name__ == "__main__":
    main()
