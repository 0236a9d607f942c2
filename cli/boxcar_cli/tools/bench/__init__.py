"""Measuring a detector: under load through Triton, and in this process beside its bare engine."""
