"""From a model file to a Triton model repository."""

from boxcar_build.repository.building import build
from boxcar_build.serving.launch import serve

__all__ = ["build", "serve"]
