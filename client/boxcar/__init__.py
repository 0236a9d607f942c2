"""The Boxcar client: send frames to a detector on Triton and get boxes, masks and keypoints."""

from boxcar._errors import BoxcarError, InvalidInputError

__all__ = ["BoxcarError", "InvalidInputError"]
