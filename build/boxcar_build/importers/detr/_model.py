"""DETR's layers: a ResNet, a transformer whose norms follow its residuals, and two heads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.detr._graph import Graph, UnsupportedError, Weights
from boxcar_build.importers.detr._resnet import output_stride, resnet


def detr_model(weights: Weights, config: Mapping[str, Any], height: int, width: int) -> onnx.ModelProto:
    """The graph takes normalised `images`, (B, channels, height, width).

    It gives `logits`, (B, queries, classes + 1), whose last column is no object, and `pred_boxes`,
    (B, queries, 4): centre and size in 0..1.
    """
    if (activation := config.get("activation_function", "relu")) != "relu":
        raise UnsupportedError(f"the activation {activation}")
    graph, stride = Graph(weights), output_stride(config)
    maps = resnet(graph, "images", stride)
    _heads(graph, _transformer(graph, config, maps, math.ceil(height / stride), math.ceil(width / stride)))
    queries = len(weights["model.query_position_embeddings.weight"])
    images, logits, boxes = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        for name, shape in [
            ("images", (weights["resnet.conv1.weight"].shape[1], height, width)),
            ("logits", (queries, len(weights["class_labels_classifier.bias"]))),
            ("pred_boxes", (queries, 4)),
        ]
    )
    body = helper.make_graph(graph.nodes, "detr", [images], [logits, boxes], graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    if names := config.get("id2label"):
        helper.set_model_props(
            model, {"names": str({int(key): names[key] for key in sorted(names, key=int)})}
        )
    return model


@dataclass(frozen=True)
class _Tokens:
    """(B, count, width) values, with the embeddings that are added to them as queries and keys."""

    values: str
    positions: str
    count: int

    def holding(self, values: str) -> "_Tokens":
        return _Tokens(values, self.positions, self.count)


def _transformer(graph: Graph, config: Mapping[str, Any], maps: str, rows: int, columns: int) -> str:
    cells = graph.reshape(graph.op("Transpose", maps, perm=[0, 2, 3, 1]), rows * columns, -1)
    if config.get("position_embedding_type", "sine") == "sine":
        positions = graph.floats(_sine_positions(rows, columns, config["d_model"]))
    else:
        positions = graph.floats(_learnt_positions(graph.weights, rows, columns))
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


def _learnt_positions(weights: Weights, rows: int, columns: int) -> NDArray[Any]:
    """(1, cells, width): the embedding of the cell's column, and then that of its row."""
    across, down = (weights[f"positions.{axis}_embeddings.weight"] for axis in ("column", "row"))
    if rows > len(down) or columns > len(across):
        raise InvalidInputError(
            f"It has learnt positions for {len(down)} rows and columns of cells, and this size needs "
            f"{max(rows, columns)}. Give a smaller --size."
        )
    y, x = np.indices((rows, columns)).reshape(2, -1)
    return np.concatenate([across[None, x], down[None, y]], axis=2)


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
