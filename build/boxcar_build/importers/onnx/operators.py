"""What a graph's operators mean for serving it."""

import onnx
from onnx import TensorProto

from boxcar.contract.errors import InvalidInputError
from boxcar_build.importers.imported import Note
from boxcar_build.importers.onnx.graph import all_nodes
from boxcar_server.spec import Precision

DATA_DEPENDENT = ("NonMaxSuppression", "NonZero", "Compress", "Unique")
QDQ = ("QuantizeLinear", "DequantizeLinear")
INTEGER_KERNELS = ("ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)


def has_fixed_shapes(node: onnx.NodeProto) -> bool:
    """Whether it is a standard operator whose outputs' shapes follow from those of its inputs."""
    return is_standard(node) and node.op_type not in DATA_DEPENDENT


def check_operators(model: onnx.ModelProto) -> list[Note]:
    nodes = list(all_nodes(model))
    if foreign := sorted({node.op_type for node in nodes if not is_standard(node)}):
        raise InvalidInputError(
            f"It uses {', '.join(foreign)}, which standard ONNX does not have. Export it without plugins "
            "and without optimising it for one runtime."
        )
    if varying := sorted({node.op_type for node in nodes if not has_fixed_shapes(node)}):
        raise InvalidInputError(
            f"It uses {', '.join(varying)} where Boxcar cannot cut it off, and its shapes depend on the "
            "picture. Export it without post-processing. For a torchvision R-CNN, use torchvision:NAME."
        )
    if integer := sorted({node.op_type for node in nodes if node.op_type in INTEGER_KERNELS}):
        return [Note("read", f"{', '.join(integer)}, which a GPU's engine computes in float")]
    return []


def quantised_precision(model: onnx.ModelProto) -> Precision | None:
    """The precision that the graph's Q/DQ nodes fix, if it has any."""
    nodes = [node for node in all_nodes(model) if node.op_type in QDQ]
    if not nodes:
        return None
    operands = {name for node in nodes for name in node.input}
    types = {tensor.data_type for tensor in model.graph.initializer if tensor.name in operands}
    types |= {each.i for node in nodes for each in node.attribute if each.name == "output_dtype"}
    return "fp8" if TensorProto.FLOAT8E4M3FN in types else "int8"
