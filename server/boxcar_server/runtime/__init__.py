"""Slots: each runs a list of stages on the CPU or, as CUDA graphs, on a GPU."""
