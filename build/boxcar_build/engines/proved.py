"""For each of a detector's networks, the narrowest engine of its precision that passes the proof."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from boxcar import InvalidInputError
from boxcar_build.engines.builder import ParseError
from boxcar_build.engines.precision import prepared
from boxcar_build.engines.proof.proving import DisprovedError, Proof
from boxcar_build.engines.proof.reference import Network, Reference
from boxcar_build.engines.proof.tolerances import EIGHT_BITS, FLOAT
from boxcar_build.engines.proof.verdict import Margins, Verdict
from boxcar_build.engines.ranges import measure_peaks
from boxcar_build.engines.widening import Widening, widenings
from boxcar_build.importers.onnx.dequantizing import in_float, is_quantised
from boxcar_build.importers.onnx.operators import INTEGER_KERNELS
from boxcar_build.importers.onnx.running import has_top_k
from boxcar_build.samples import Sample
from boxcar_server.runtime.engine import engine_batches
from boxcar_server.spec import BACKBONE, EIGHT_BIT, Spec


class Candidate(NamedTuple):
    run: Network
    files: Mapping[str, bytes]
    """By suffix."""


class Proved(NamedTuple):
    engine: Candidate
    verdict: Verdict


MakeEngine = Callable[[Spec, str, onnx.ModelProto], Candidate]
"""For a network's name, and its graph in the types that the engine is to compute in."""


def proved_engines(spec: Spec, folder: Path, photos: Sequence[Sample], make: MakeEngine) -> dict[str, Proved]:
    """By network. `folder` holds the graphs. Raises `DisprovedError` if a network's widest engine fails."""
    graphs = {name: onnx.load(folder / f"{name}.onnx") for name in spec.networks}
    if spec.precision in EIGHT_BIT or not is_quantised(graphs[BACKBONE]):
        return _prove_each(spec, graphs, Reference(spec, folder, photos), make)
    # The engines are held to the float graph as closely as any are, and then loosely to the file's own.
    graphs[BACKBONE] = in_float(graphs[BACKBONE])
    with tempfile.TemporaryDirectory() as floats:
        for name, graph in graphs.items():
            onnx.save(graph, Path(floats, f"{name}.onnx"))
        proved = _prove_each(spec, graphs, Reference(spec, Path(floats), photos), make)
    engine, verdict = proved[BACKBONE]
    proof = Proof(Reference(spec, folder, photos), BACKBONE, EIGHT_BITS, has_top_k(graphs[BACKBONE]))
    try:
        margins = proof.run(engine.run, [1])
    except DisprovedError as error:
        raise DisprovedError(f"turned back into float, it is not the quantised model: {error}") from error
    return proved | {BACKBONE: Proved(engine, verdict.model_copy(update={"dequantized": margins}))}


def _prove_each(
    spec: Spec, graphs: Mapping[str, onnx.ModelProto], reference: Reference, make: MakeEngine
) -> dict[str, Proved]:
    """From the last network back, so that the backbone's proof is of all the engines together."""
    proved: dict[str, Proved] = {}
    for name in reversed(reference.networks):
        eight_bit = spec.precision in EIGHT_BIT and name == BACKBONE
        later = {other: each.engine.run for other, each in proved.items()}
        proof = Proof(reference, name, EIGHT_BITS if eight_bit else FLOAT, has_top_k(graphs[name]), later)
        rejected: list[str] = []
        for graph, widened in _forms(spec, name, graphs[name], reference):
            try:
                engine, margins = _made_and_proved(spec, name, graph, proof, make)
            except (ParseError, DisprovedError) as error:
                rejected.append(f"with {widened} in FP32, {error}" if widened else str(error))
                was_built = isinstance(error, DisprovedError)
            else:
                proved[name] = Proved(
                    engine, Verdict(margins=margins, widened=widened, rejected=tuple(rejected))
                )
                break
        else:
            if not was_built:
                raise ParseError(rejected[-1])
            raise DisprovedError(f"the engine for {name} fails its proof: {rejected[-1]}")
    return proved


def _made_and_proved(
    spec: Spec, name: str, graph: onnx.ModelProto, proof: Proof, make: MakeEngine
) -> tuple[Candidate, Margins]:
    """An engine that fails is freed with its error, before the next one needs its memory."""
    engine = make(spec, name, graph)
    return engine, proof.run(engine.run, engine_batches(spec, name))


def _forms(spec: Spec, name: str, graph: onnx.ModelProto, reference: Reference) -> Iterator[Widening]:
    if spec.precision == "fp32":
        return iter([Widening(graph, "")])
    if integer := sorted({node.op_type for node in graph.graph.node}.intersection(INTEGER_KERNELS)):
        raise InvalidInputError(f"TensorRT has no {' or '.join(integer)}")
    graph = prepared(graph, spec.precision if name == BACKBONE else "fp16")
    (source,) = spec.networks[name].inputs
    return widenings(
        graph, measure_peaks(graph, [{source: each.tensors[source]} for each in reference.photos])
    )
