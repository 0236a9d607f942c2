"""From a model file to a Triton model repository."""

from boxcar_build.building import build

__all__ = ["build"]
