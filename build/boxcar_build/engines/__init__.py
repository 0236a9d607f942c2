"""From a graph to a TensorRT plan: precision, quantising, building and caching."""
