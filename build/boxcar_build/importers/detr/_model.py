"""DETR's layers: ResNet-50, a transformer whose norms follow its residuals, and two heads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from boxcar_build.importers.detr._graph import Graph, Weights

_RESNET = "model.backbone.conv_encoder.model"
_BLOCKS_PER_STAGE = (3, 4, 6, 3)
_STRIDE = 32


def detr_model(weights: Weights, config: Mapping[str, Any], height: int, width: int) -> onnx.ModelProto:
    graph = Graph(weights)
    _heads(graph, _transformer(graph, config, math.ceil(height / _STRIDE), math.ceil(width / _STRIDE)))
    names = {int(class_id): label for class_id, label in config["id2label"].items()}
    queries = config["num_queries"]
    images, logits, boxes = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        for name, shape in [
            ("images", (3, height, width)),
            ("logits", (queries, len(names) + 1)),
            ("pred_boxes", (queries, 4)),
        ]
    )
    body = helper.make_graph(graph.nodes, "detr", [images], [logits, boxes], graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"names": str(dict(sorted(names.items())))})
    return model


def _resnet(graph: Graph) -> str:
    maps = graph.op("Relu", graph.conv_norm("images", f"{_RESNET}.conv1", f"{_RESNET}.bn1", stride=2))
    maps = graph.op("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(_BLOCKS_PER_STAGE, start=1):
        for block in range(blocks):
            stride = 2 if stage > 1 and block == 0 else 1
            maps = _bottleneck(graph, maps, f"{_RESNET}.layer{stage}.{block}", stride)
    return maps


def _bottleneck(graph: Graph, maps: str, block: str, stride: int) -> str:
    branch = graph.op("Relu", graph.conv_norm(maps, f"{block}.conv1", f"{block}.bn1"))
    branch = graph.op("Relu", graph.conv_norm(branch, f"{block}.conv2", f"{block}.bn2", stride=stride))
    branch = graph.conv_norm(branch, f"{block}.conv3", f"{block}.bn3")
    if f"{block}.downsample.0.weight" in graph.weights:
        maps = graph.conv_norm(maps, f"{block}.downsample.0", f"{block}.downsample.1", stride=stride)
    return graph.op("Relu", graph.op("Add", branch, maps))


@dataclass(frozen=True)
class _Tokens:
    """(B, count, width) values, with the embeddings that are added to them as queries and keys."""

    values: str
    positions: str
    count: int

    def holding(self, values: str) -> "_Tokens":
        return _Tokens(values, self.positions, self.count)


def _transformer(graph: Graph, config: Mapping[str, Any], rows: int, columns: int) -> str:
    cells = graph.reshape(graph.op("Transpose", _resnet(graph), perm=[0, 2, 3, 1]), rows * columns, -1)
    positions = graph.floats(_sine_positions(rows, columns, config["d_model"]))
    memory = _Tokens(graph.linear(cells, "model.input_projection"), positions, rows * columns)
    for n in range(config["encoder_layers"]):
        layer, heads = f"model.encoder.layers.{n}", config["encoder_attention_heads"]
        memory = _feed_forward(graph, _attend(graph, memory, memory, f"{layer}.self_attn", heads), layer)
    objects = _blank_objects(graph)
    for n in range(config["decoder_layers"]):
        layer, heads = f"model.decoder.layers.{n}", config["decoder_attention_heads"]
        objects = _attend(graph, objects, objects, f"{layer}.self_attn", heads)
        objects = _feed_forward(graph, _attend(graph, objects, memory, f"{layer}.encoder_attn", heads), layer)
    return graph.layer_norm(objects.values, "model.decoder.layernorm")


def _sine_positions(rows: int, columns: int, width: int) -> NDArray[Any]:
    """(1, cells, width): sines and cosines in turn, of the cell's row and then of its column."""
    turns_yx = (np.indices((rows, columns)).reshape(2, -1).T + 1) / (rows, columns)
    angles = 2 * np.pi * turns_yx[..., None] / 10000 ** np.linspace(0, 1, width // 4, endpoint=False)
    waves: NDArray[Any] = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return waves.reshape(1, -1, width)


def _blank_objects(graph: Graph) -> _Tokens:
    queries = graph.weights["model.query_position_embeddings.weight"][None]
    batch = graph.op("Gather", graph.op("Shape", "images"), graph.integers(0))
    shape = graph.op("Concat", batch, graph.integers(*queries.shape[1:]), axis=0)
    zeros = graph.op("Expand", graph.floats(np.zeros_like(queries)), shape)
    return _Tokens(zeros, graph.floats(queries), queries.shape[1])


def _attend(graph: Graph, tokens: _Tokens, source: _Tokens, layer: str, heads: int) -> _Tokens:
    width = len(graph.weights[f"{layer}.q_proj.bias"])

    def by_head(projected: str, count: int, order: list[int]) -> str:
        return graph.op("Transpose", graph.reshape(projected, count, heads, width // heads), perm=order)

    placed = {each: graph.op("Add", each.values, each.positions) for each in dict.fromkeys([tokens, source])}
    # Scaling the queries, not their products with the keys, keeps those products small in FP16.
    queries = graph.linear(placed[tokens], f"{layer}.q_proj", gain=(width // heads) ** -0.5)
    keys = by_head(graph.linear(placed[source], f"{layer}.k_proj"), source.count, [0, 2, 3, 1])
    values = by_head(graph.linear(source.values, f"{layer}.v_proj"), source.count, [0, 2, 1, 3])
    affinity = graph.op("MatMul", by_head(queries, tokens.count, [0, 2, 1, 3]), keys)
    mixed = graph.op("MatMul", graph.op("Softmax", affinity, axis=-1), values)
    merged = graph.reshape(graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), tokens.count, width)
    total = graph.op("Add", tokens.values, graph.linear(merged, f"{layer}.out_proj"))
    return tokens.holding(graph.layer_norm(total, f"{layer}_layer_norm"))


def _feed_forward(graph: Graph, tokens: _Tokens, layer: str) -> _Tokens:
    hidden = graph.op("Relu", graph.linear(tokens.values, f"{layer}.fc1"))
    total = graph.op("Add", tokens.values, graph.linear(hidden, f"{layer}.fc2"))
    return tokens.holding(graph.layer_norm(total, f"{layer}.final_layer_norm"))


def _heads(graph: Graph, objects: str) -> None:
    graph.linear(objects, "class_labels_classifier", output="logits")
    for n in range(2):
        objects = graph.op("Relu", graph.linear(objects, f"bbox_predictor.layers.{n}"))
    graph.op("Sigmoid", graph.linear(objects, "bbox_predictor.layers.2"), output="pred_boxes")
