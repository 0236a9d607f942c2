"""Reading an ONNX detector, and cutting it down to a fixed-shape network."""
