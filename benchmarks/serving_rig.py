"""The builds, servers and load processes that serving.py's rows share."""

import argparse
import collections
import contextlib
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import peers
import psutil
from PIL import Image

from boxcar.contract.images import decode_image
from boxcar.contract.wire import DEFAULT_NAME
from boxcar_build import build, serve
from boxcar_build.repository.folders import network_folder
from boxcar_build.serving.server import Server
from boxcar_cli.tools.bench.counters import Counters, read_counters
from boxcar_cli.tools.bench.load import Load, LoadGenerator
from boxcar_cli.tools.bench.local import LocalDetector
from boxcar_cli.tools.bench.photos import Photos
from boxcar_server.spec import Spec

# The usual set-up's clients allocate megabytes for each frame, and should not page them in each time.
CLIENT_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}

LARGE_BATCH = 32

Measured = collections.namedtuple("Measured", ["rate", "spent", "cores"])


def photos_of_one_size(folder: Path) -> Photos:
    """The JPEGs that have the folder's most common size."""
    by_size = collections.defaultdict(list)
    for path in sorted(folder.glob("*.jpg")):
        with Image.open(path) as photo:
            by_size[photo.size].append(path)
    if not by_size:
        raise SystemExit(f"{folder} holds no .jpg photos")
    files = [path.read_bytes() for path in max(by_size.values(), key=len)]
    return Photos([decode_image(file) for file in files], files)


class Rig(contextlib.ExitStack):
    """Each part is made once, in the background. One that fails spoils only the rows that ask for it.

    A build is "fused", "ensemble", "large" or "sweep". A server is one of the first three, or a peer.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        os.environ.update(CLIENT_ENVIRONMENT)
        self.options, self.photos = options, photos_of_one_size(options.photos)
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._running = self.enter_context(contextlib.ExitStack())
        self._threads = self.enter_context(ThreadPoolExecutor(64))
        self._builds: dict[tuple[str, str], Future[Spec]]
        self._servers: dict[tuple[str, str], Future[Server]]
        self._locals: dict[tuple[str, str], LocalDetector]
        self._builds, self._servers, self._locals = {}, {}, {}

    def start_build(self, model: str, kind: str) -> None:
        if (model, kind) not in self._builds:
            self._builds[model, kind] = self._threads.submit(self._build, model, kind)

    def start_server(self, model: str, kind: str) -> None:
        if (key := _server_key(model, kind)) not in self._servers:
            self._servers[key] = self._threads.submit(self._serve, *key)

    def settle(self) -> None:
        """Nothing may still be starting while something is timed."""
        wait([*self._builds.values(), *self._servers.values()])

    def spec(self, model: str, kind: str = "fused") -> Spec:
        return self._builds[model, kind].result()

    def server(self, model: str, kind: str) -> Server:
        return self._servers[_server_key(model, kind)].result()

    def local(self, model: str, kind: str = "fused") -> LocalDetector:
        if (model, kind) not in self._locals:
            spec, repository = self.spec(model, kind), self._repository(model, kind)
            seconds = self.options.seconds / (8 if kind == "sweep" else 4)
            self._locals[model, kind] = LocalDetector(spec, repository, self.photos, seconds=seconds)
        return self._locals[model, kind]

    @functools.cached_property
    def generator(self) -> LoadGenerator:
        generator = LoadGenerator(self.photos, processes=self.options.processes)
        return self._running.enter_context(contextlib.closing(generator))

    def measure(self, server: Server, load: Load) -> Measured:
        """The rate, what the load added to the server's counters, and the cores that it kept busy."""
        before, triton = read_counters(server.metrics_url), psutil.Process(server.pid)
        groups = {
            "clients": [psutil.Process(process.pid) for process in self.generator.processes],
            "tritonserver": [triton],
            "its models": triton.children(),
        }
        cpu_s, started = {name: _cpu_seconds(group) for name, group in groups.items()}, time.monotonic()
        rate = self.generator.measure(load, seconds=self.options.seconds)
        if server.pid != triton.pid:
            raise RuntimeError("a model process died, and Triton was restarted")
        wall_s = time.monotonic() - started
        cores = {name: (_cpu_seconds(group) - cpu_s[name]) / wall_s for name, group in groups.items()}
        return Measured(rate, read_counters(server.metrics_url, after_load=True) - before, cores)

    def _repository(self, model: str, kind: str) -> Path:
        return self._folder / f"{Path(model).stem}-{kind}"

    def _build(self, model: str, kind: str) -> Spec:
        options = self.options
        serving = {
            "instances": options.instances,
            "slots": options.slots,
            "queue_delay_us": options.queue_delay_us,
        }
        max_batch = {"sweep": options.sweep_to, "large": LARGE_BATCH}.get(kind, options.max_batch)
        limits = {"max_batch": max_batch, "engine_batch": options.engine_batch}
        return build(
            model if model.endswith(".onnx") else options.model_folder / f"{model}.onnx",
            self._repository(model, kind),
            topology="ensemble" if kind == "ensemble" else "fused",
            device=options.device,
            input={"height": options.size, "width": options.size},
            limits={key: value for key, value in limits.items() if value is not None},
            serving={key: value for key, value in serving.items() if value is not None},
        )

    def _serve(self, model: str, kind: str) -> Server:
        repository, flags = self._repository(model, kind), peers.TRITON_FLAGS
        if kind == peers.NOTHING:
            peers.write_nothing(repository)
        elif kind == peers.RAW_HEAD:
            spec = self.spec(model)
            peers.write_raw_head(repository, spec, network_folder(self._repository(model, "fused"), spec))
        else:
            self.spec(model, kind)
            flags = ()
        return self._running.enter_context(serve(repository, triton_flags=flags))


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _server_key(model: str, kind: str) -> tuple[str, str]:
    return "any" if kind == peers.NOTHING else model, kind


def share_decoded_on_cpu(spent: Counters, model: str = DEFAULT_NAME) -> float:
    """Of video packets. Those that the GPU refuses cost far more, and give slightly other colours."""
    on_cpu, in_all = (spent[f"boxcar_{kind}_packets", model, ""] for kind in ("cpu_decoded", "decoded"))
    return on_cpu / max(1, in_all)


def gpu_mib_by_process(triton_pid: int) -> dict[str, list[int]]:
    """As the driver counts it, CUDA context included: Triton itself, and each instance of each step."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    used: dict[int, int] = dict(map(int, line.split(",")) for line in lines)
    found = {"tritonserver": [used[triton_pid]]}
    for child in psutil.Process(triton_pid).children(recursive=True):
        if child.pid in used:
            model_file = next(word for word in child.cmdline() if word.endswith("model.py"))
            found.setdefault(Path(model_file).parents[1].name, []).append(used[child.pid])
    return found
