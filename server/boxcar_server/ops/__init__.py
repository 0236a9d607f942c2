"""Operators. Each is a CUDA kernel beside a NumPy twin with the same signature and results."""
