"""Small ONNX files in the forms that exporters write, and a way to detect with them in this process."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boxcar_build.importers.models import import_model
from boxcar_server.detector import Detector
from boxcar_server.spec.file import parse_spec


class Draft:
    """A graph to append to: `draft.Add(x, 1.0)` adds a node and gives the name of its output."""

    def __init__(self, model):
        self.model = model

    @classmethod
    def of(cls, path, *, batch=None, metadata=True):
        model = onnx.load(path)
        if not metadata:
            model.ClearField("metadata_props")
        if batch:
            model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = batch
        return cls(model)

    @classmethod
    def blank(cls, shape, *, elem_type=TensorProto.FLOAT):
        graph = helper.make_graph([], "draft", [helper.make_tensor_value_info("x", elem_type, shape)], [])
        return cls(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8))

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            nodes = self.model.graph.node
            names = [f"added{len(nodes)}_{index}" for index in range(outputs)]
            nodes.append(helper.make_node(op_type, list(map(self.tensor, inputs)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def tensor(self, value):
        if isinstance(value, str):
            return value
        value, initializers = np.asarray(value), self.model.graph.initializer
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        initializers.append(numpy_helper.from_array(value, f"given{len(initializers)}"))
        return initializers[-1].name

    def columns(self, rows, start, stop):
        return self.Slice(rows, [start], [stop], [-1])

    def for_each_frame(self, array):
        """The array with a batch axis, whatever the pixels are."""
        zero = self.Mul(self.ReduceMean("x", axes=[1, 2, 3], keepdims=0), 0.0)
        return self.Add(self.Reshape(zero, [-1] + [1] * np.ndim(array)), np.asarray(array, np.float32))

    def save(self, path, outputs, **metadata):
        """`outputs` maps the names that the file shall have to tensors."""
        graph = self.model.graph
        graph.node.extend(helper.make_node("Identity", [tensor], [name]) for name, tensor in outputs.items())
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        self.model.metadata_props.extend(
            onnx.StringStringEntryProto(key=k, value=v) for k, v in metadata.items()
        )
        onnx.save(self.model, path)
        return path


def write_fixed_head(path, outputs, *, size=64, **metadata):
    """A model that gives these arrays for every frame."""
    draft = Draft.blank(["batch", 3, size, size])
    return draft.save(
        path, {name: draft.for_each_frame(array) for name, array in outputs.items()}, **metadata
    )


def imported(path, **keys):
    return import_model(parse_spec({**keys, "source": str(path)}))


def detect(model, frames, **rules):
    """For each frame, the wire's outputs without padding, from an `Imported` on the CPU."""
    spec = model.spec.model_copy(update={"device": "cpu", "backend": "onnxruntime"})
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model.graphs["backbone"], Path(folder, "backbone.onnx"))
        outputs = Detector(spec, Path(folder)).detect(frames, rules)
    counts = outputs.pop("num_detections")[:, 0]
    return [
        {name.removeprefix("detection_"): array[frame, :count] for name, array in outputs.items()}
        for frame, count in enumerate(counts)
    ]


def assert_same_detections(found, expected):
    assert sum(len(frame["scores"]) for frame in expected) > 0
    for frame, wanted in zip(found, expected, strict=True):
        assert frame.keys() == wanted.keys()
        for name, values in wanted.items():
            np.testing.assert_allclose(frame[name], values, atol={"scores": 1e-4, "masks": 1}.get(name, 0.01))


def said(model, kind):
    return "\n".join(note.text for note in model.notes if note.kind == kind)
