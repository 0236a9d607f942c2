import os
from types import SimpleNamespace

import pytest

from boxcar_build.engines import backends, hardware, plans, stamps, worker
from boxcar_build.engines.proved import Candidate
from boxcar_build.repository.folders import network_folder
from boxcar_server import tensorrt_api
from support.engines import simulated
from support.toy import deepened, write_toy_model


@pytest.fixture(scope="session")
def deep_model(tmp_path_factory):
    return deepened(write_toy_model(tmp_path_factory.mktemp("deep") / "deep.onnx"))


@pytest.fixture
def simulator(monkeypatch, tmp_path):
    """A GPU whose engines are simulated. All else in a build is real, the proof included.

    `simulator.fault(spec, network, graph, outputs)` may spoil a batch's outputs.
    `simulator.parse(graph)` may refuse a graph.
    `simulator.built` lists the engines.
    """

    def make(spec, network, graph):
        simulator.parse(graph)
        run = simulated(graph)

        def engine(tensors):
            outputs = run(tensors)
            simulator.fault(spec, network, graph, outputs)
            return outputs

        simulator.built.append(SimpleNamespace(precision=spec.precision, graph=graph, run=run))
        return Candidate(engine, {".plan": os.urandom(8)})

    def verdict(repository, spec, network="backbone"):
        file = network_folder(repository, spec) / f"{network}{stamps.SUFFIX}"
        return stamps.Stamp.model_validate_json(file.read_bytes()).verdict

    simulator = SimpleNamespace(parse=lambda _: None, fault=lambda *_: None, built=[], verdict=verdict)
    monkeypatch.setenv("BOXCAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(worker, "_run_apart", lambda folder, _: (worker.work(folder, make), ""))
    monkeypatch.setattr(hardware, "find_driver", lambda: None)
    monkeypatch.setattr(hardware, "gpus", lambda: (hardware.Gpu("H100", "9.0", 80 << 30),))
    monkeypatch.setattr(tensorrt_api, "installed_module", lambda: "tensorrt")
    monkeypatch.setattr(tensorrt_api, "tensorrt", lambda: SimpleNamespace(__version__="10.16.0.1"))
    for module in (backends, plans):
        monkeypatch.setattr(module, "gpu_obstacle", lambda: None)
    return simulator
