"""The Triton side of a step: requests in, responses out."""
