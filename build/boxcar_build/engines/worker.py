"""Building and proving a detector's engines in a process of their own.

So Ctrl-C can stop the builder, a crash in TensorRT is only an error, and a command that goes on to serve
keeps none of the GPU's memory. Run as a module with a FOLDER, this is that process.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from boxcar import BoxcarError
from boxcar_build import cache
from boxcar_build.engines import stamps
from boxcar_server.spec import Spec

if TYPE_CHECKING:
    import onnx

    from boxcar_build.engines.proved import Candidate, MakeEngine

_SPEC, _OUT, _REASON = "spec.json", "out", "reason.txt"
_DISPROVED = 3


class EngineError(BoxcarError):
    def __init__(self, reason: str, *, disproved: bool = False, log: str = "") -> None:
        super().__init__(reason)
        self.disproved = disproved
        """It was built, and gave wrong answers."""
        self.log = log
        """The end of what TensorRT said."""


def proved_files(spec: Spec, graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    """By name, the plans and their stamps."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / _SPEC).write_text(spec.model_dump_json(), "utf-8")
        for network, graph in graphs.items():
            (folder / f"{network}.onnx").write_bytes(graph)
        status, log = _run_apart(folder, spec.serving.gpus[0])
        if status:
            said = folder / _REASON
            reason = said.read_text("utf-8") if said.exists() else f"the builder ended with status {status}"
            raise EngineError(reason, disproved=status == _DISPROVED, log=log)
        return {file.name: file.read_bytes() for file in sorted((folder / _OUT).iterdir())}


def _run_apart(folder: Path, gpu: int) -> tuple[int, str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": visible.split(",")[gpu] if visible else str(gpu)}
    command = [sys.executable, "-m", "boxcar_build.engines.worker", str(folder)]
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return run.returncode, run.stdout.decode(errors="replace").strip()[-2000:]


def work(folder: Path, make: "MakeEngine") -> int:
    """The process's own side. Returns its exit status."""
    from boxcar_build.engines.proof.photos import proof_photos
    from boxcar_build.engines.proof.proving import DisprovedError
    from boxcar_build.engines.proved import proved_engines

    spec = Spec.model_validate_json((folder / _SPEC).read_bytes())
    try:
        proved = proved_engines(spec, folder, proof_photos(spec), make)
    except (BoxcarError, OSError) as error:
        (folder / _REASON).write_text(str(error), "utf-8")
        return _DISPROVED if isinstance(error, DisprovedError) else 1
    (folder / _OUT).mkdir()
    for network, (engine, verdict) in proved.items():
        stamp = stamps.wanted_stamp(spec, cache.file_digest(folder / f"{network}.onnx"))
        stamp = stamp.model_copy(update={"plan": cache.digest(engine.files[".plan"]), "verdict": verdict})
        for suffix, content in {
            **engine.files,
            stamps.SUFFIX: stamp.model_dump_json(indent=2).encode(),
        }.items():
            (folder / _OUT / f"{network}{suffix}").write_bytes(content)
    return 0


def on_tensorrt(spec: Spec, network: str, graph: "onnx.ModelProto") -> "Candidate":
    """The engine is loaded from its files and run by the server's own code."""
    from boxcar_build.engines.builder import engine_files
    from boxcar_build.engines.proved import Candidate
    from boxcar_server.arrays import cupy
    from boxcar_server.runtime.engine import Engine
    from boxcar_server.stages.stage import Tensors

    files = engine_files(spec, network, graph)
    engine = Engine(files[".plan"], spec, network, files.get(".kernels", b""))
    (source,) = spec.networks[network].inputs
    stream = cupy().cuda.Stream(non_blocking=True)

    def run(tensors: Tensors) -> Tensors:
        frames = tensors[source].astype(spec.tensor_dtype, order="C")
        with stream:
            on_gpu = cupy().asarray(frames)
            outputs = engine({source: on_gpu})
            stream.synchronize()  # the proof compares on the host
            return {name: array.get().astype("float32") for name, array in outputs.items()}

    return Candidate(run, files)


if __name__ == "__main__":
    sys.exit(work(Path(sys.argv[1]), on_tensorrt))
