"""Noticing new builds, and putting them live beside a running Triton."""
