import subprocess
import sys

import numpy as np
from PIL import Image
from skimage import data as samples


def demo(folder, *sources):
    command = [sys.executable, "-m", "boxcar_cli", "demo", *sources]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_demo_finds_the_cup_and_draws_it(hub, tmp_path):
    done = demo(tmp_path)
    assert done.returncode == 0, done.stderr
    assert "1 cup" in done.stdout
    assert "1 spoon" in done.stdout
    assert str(tmp_path / "out" / "demo") in done.stdout
    drawn = np.asarray(Image.open(tmp_path / "out" / "demo" / "coffee.png"))
    assert 0.005 < (drawn != samples.coffee()).any(axis=-1).mean() < 0.3


def test_mistyped_source_fails_before_any_build(tmp_path):
    done = demo(tmp_path, "absent.jpg")
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert "absent.jpg" in message
