"""The flags that say what to find, which `detect` and `eval` share."""

from typing import Annotated

import typer

from boxcar import InvalidInputError
from boxcar.transport.options import Options, settled

SCORE_HELP = "Keep scores above this. A class may have its own: 0.25,person=0.6."
FIND = "What to find"

TileOption = Annotated[
    int | None,
    typer.Option(
        metavar="SIDE",
        help="Also look at tiles of this many pixels, for small objects.",
        rich_help_panel=FIND,
    ),
]
OverlapOption = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE", help="How much of a tile the next covers.", show_default="0.2", rich_help_panel=FIND
    ),
]


def tile_options(tile: int | None, overlap: float | None) -> Options:
    """Checked before any server starts."""
    if tile is None and overlap is not None:
        raise InvalidInputError("--overlap goes with --tile SIDE")
    return {} if tile is None else settled({"tile": tile, "overlap": overlap})
