"""Reaching Triton: addresses, the two protocols, shared memory, and fail-over between replicas."""
