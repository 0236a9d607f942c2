"""Every error that Boxcar raises on purpose.

BoxcarError
└── InvalidInputError
"""


class BoxcarError(Exception):
    """A failure whose message names the cause and, where there is one, the cure."""


class InvalidInputError(BoxcarError, ValueError):
    """An image, a parameter or a file cannot be used as given. Trying again will not help."""
