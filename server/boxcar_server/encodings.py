"""How a head writes its boxes and scores. The spec and the kernels share these names, and their order."""

from typing import Literal

BoxFormat = Literal["xyxy", "yxyx", "cxcywh"]
Activation = Literal["none", "sigmoid", "softmax"]
