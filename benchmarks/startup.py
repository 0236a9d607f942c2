"""A start with an empty cache against one with a warm cache, in wall time.

    python benchmarks/startup.py [MODEL] [--json FILE]

`build` is the whole command, imports included. `serve` runs from the call to the first answer, on the
repository as it was built, and on one that has no plans, as a replica on a new kind of GPU meets it.
Each is timed once cold, and as the median of the warm runs.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from report import DATA, Report, Row

from boxcar import Client
from boxcar_build import serve


def build_command(model: str | Path, repository: Path) -> None:
    subprocess.run([sys.executable, "-m", "boxcar_cli", "build", model, "--out", repository], check=True)


def first_answer_at(repository: Path) -> float:
    with serve(repository) as server, Client(server.grpc_url) as client:
        client.detect(np.zeros((480, 640, 3), np.uint8))
        return time.perf_counter()


def cold_and_warm_ms(cache: Path, warm_runs: int, task: Callable[[], float | None]) -> tuple[float, float]:
    """`task` may return the moment that counts, if it has tidying to do after it."""
    os.environ["BOXCAR_CACHE"] = str(cache)
    os.environ["CUDA_CACHE_PATH"] = str(cache / "driver")
    os.environ["CUPY_CACHE_DIR"] = str(cache / "cupy")
    times_ms = []
    for _ in range(1 + warm_runs):
        started = time.perf_counter()
        times_ms.append(1000 * ((task() or time.perf_counter()) - started))
    return times_ms[0], statistics.median(times_ms[1:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=DATA / "models" / "yolo26n-seg-raw.onnx")
    parser.add_argument("--warm-runs", type=int, default=3)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    report = Report(options.json)
    with tempfile.TemporaryDirectory() as folder:
        scratch, repository = Path(folder), Path(folder, "models")

        def measure(name: str, task: Callable[[], float | None]) -> None:
            cold_ms, warm_ms = cold_and_warm_ms(scratch / name, options.warm_runs, task)
            report.add(Row(name, Path(options.model).stem, "an empty cache", warm_ms, cold_ms))

        measure("build", lambda: build_command(options.model, repository))
        measure("serve", lambda: first_answer_at(repository))
        if plans := list(repository.rglob("*.plan")):
            for plan in plans:
                plan.unlink()
            measure("serve without plans", lambda: first_answer_at(repository))


if __name__ == "__main__":
    main()
