"""What tests of more than one area share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(kind, reason):
    """Skip the test, or fail it where BOXCAR_REQUIRE_<kind> is set, as it is in CI."""
    (pytest.fail if os.environ.get(f"BOXCAR_REQUIRE_{kind}") else pytest.skip)(reason)
