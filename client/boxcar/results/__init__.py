"""Detections, their masks, and how they are drawn."""
