"""From a spec to the folders of a Triton model repository."""
