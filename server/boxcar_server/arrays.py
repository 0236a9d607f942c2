"""Types for code that takes NumPy and CuPy arrays alike."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A `numpy.ndarray` or a `cupy.ndarray`. CuPy ships no types, and may not be installed."""
