"""Engines without a GPU: onnxruntime computes each layer, and rounds its result as FP16 would."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from onnxruntime import quantization
from pycocotools.cocoeval import COCOeval

from boxcar.contract.pictures import pixels_of
from boxcar.results.detections import unpack
from boxcar_build.engines.precision import in_fp16, prepared
from boxcar_build.importers.onnx.graph import set_nodes
from boxcar_build.importers.onnx.tidying import lift_to_fp32
from boxcar_cli.tools.evaluation.categories import match_categories
from boxcar_cli.tools.evaluation.dataset import Dataset
from boxcar_server.ops.table import table_for
from boxcar_server.published import model_info
from boxcar_server.rules import rules_for
from boxcar_server.stages.pipeline import stages_for
from boxcar_server.stages.results import answer, results_of
from boxcar_server.stages.stage import FRAMES, TABLE, run_stages
from support.toy import toy_frame

OLD_ONNXRUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24)
"""Python 3.10 has no later one."""


def simulated(graph):
    """onnxruntime itself would keep FP32 between FP16 layers, and so hide their overflows."""
    onnx.checker.check_model(graph, full_check=True)  # as a strongly typed engine checks types
    model = onnx.shape_inference.infer_shapes(graph)
    typed = (*model.graph.value_info, *model.graph.output)
    halves = {value.name for value in typed if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    (source,) = model.graph.input
    dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    lift_to_fp32(model)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in halves:
                node.output[place] = f"{name}/exact"
                nodes.append(
                    helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=TensorProto.FLOAT16)
                )
                nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT))
    set_nodes(model, nodes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.output]

    def run(tensors):
        frames = tensors[source.name].astype(dtype).astype(np.float32)
        results = [session.run(names, {source.name: frame[None]}) for frame in frames]
        return {name: np.concatenate(parts) for name, *parts in zip(names, *results, strict=True)}

    return run


def quantised_elsewhere(model, path, **options):
    """As onnxruntime does it unasked: INT32 biases, and Q/DQ nodes on outputs too."""
    pixels = (toy_frame((1, 1, 0, 0.9), (4, 5, 2, 0.6)).transpose(2, 0, 1)[None] / 255).astype(np.float32)

    class OneFrame(quantization.CalibrationDataReader):
        frames = iter([{"images": pixels}])

        def get_next(self):
            return next(self.frames, None)

    names = [f"conv{index}" for index in range(4)]
    graph = onnx.load(model)
    for node, name in zip(graph.graph.node[::2], names, strict=False):
        node.name = name
    onnx.save(graph, path)
    quantization.quantize_static(path, path, OneFrame(), nodes_to_quantize=names, **options)
    return path


def box_ap(spec, engine, data):
    """The AP of a single-stage detector whose backbone is `engine`, with the rules of the test data."""
    dataset = Dataset(data / "coco" / "instances.json", data / "coco" / "images")
    spec = spec.model_copy(update={"device": "cpu", "backend": "onnxruntime"})
    info, stages = model_info(spec), stages_for(spec, lambda _: engine)
    categories = match_categories(info.labels, dataset.names)
    rules = {"score_threshold": 0.001, "iou_threshold": 0.65, "max_detections": 100}
    results = []
    for image, path in dataset.paths.items():
        frame = pixels_of(path)
        table = table_for([frame.shape[:2]], rules_for(rules, info), info.canvas)
        outputs = answer(results_of(run_stages(stages, {FRAMES: [frame], TABLE: table})), 0, 1)
        (found,) = unpack(outputs, info, [frame.shape[:2]])
        rows = zip(found.boxes_xyxy.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
        results += [[image, x, y, x2 - x, y2 - y, score, categories[i]] for (x, y, x2, y2), score, i in rows]
    scorer = COCOeval(dataset.truth, dataset.truth.loadRes(np.array(results)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[0]


def with_precision(graph, precision):
    """An FP32 graph as an engine of a lower precision first tries it, with no layer kept wide."""
    return in_fp16(prepared(graph, precision))
