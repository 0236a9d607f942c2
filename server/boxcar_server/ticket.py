"""The ticket: a row for each frame, which an ensemble's first step sends to its last.

The last step makes its own frame table from the ticket and the request's parameters. So the table
never appears in a config, and can grow without breaking a repository that was built before.
"""

NAME = "boxcar_table"
WORDS = 15
"""The least that a config declares. Words past those below are zero."""

DROP_IN = 0
"""The place of the request's drop-in in the spec's `outputs`, from 1; 0 for none."""
RECEIPT = slice(1, 4)
"""Tells the first step that the frame has been answered."""
SIZE = slice(4, 6)
"""The frame's height and width. Zeros mark a frame that is to have no detections."""
PLACEMENT = slice(6, 10)
"""Its height, width, top and left on the canvas, for `boxcar verify`."""
