"""Stages join the operators and networks into a detector."""
