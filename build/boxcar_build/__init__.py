"""From a model file to a Triton model repository."""
