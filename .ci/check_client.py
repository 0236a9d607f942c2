"""Run where only the client's wheel is installed: it is whole, light, works, and says what it cannot do.

check_client.py BOXCAR    the `boxcar` command of an environment with the [server] extra
"""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import boxcar

ROOT = Path(__file__).parents[1]
SITE = Path(boxcar.__file__).parents[1]
COMMAND = Path(sys.executable).with_name("boxcar")
SLOW_IMPORTS = {"boxcar_build", "boxcar_server", "grpc", "pycocotools", "typer"}


def check_light() -> None:
    for name in boxcar.__all__:
        getattr(boxcar, name)  # Each is loaded when it is first used.
    assert not (slow := SLOW_IMPORTS & sys.modules.keys()), f"importing the client loads {slow}"
    installed = [distribution.name for distribution in importlib.metadata.distributions()]
    heavy = "^av$|cuda|cupy|gevent|nvidia|onnx|opencv|tensorrt|torch"
    assert not (found := [name for name in installed if re.search(heavy, name)]), f"it installs {found}"
    print(f"The client is {len(installed)} packages, none of them for a GPU.")


def check_whole() -> None:
    tracked = subprocess.check_output(["git", "ls-files", "*/boxcar*/*"], cwd=ROOT, text=True).splitlines()
    packaged = [file.split("/", 1)[1] for file in tracked if re.match(r"\w+/boxcar\w*/", file)]
    assert "boxcar_server/ops/nms.cu" in packaged
    assert not (lost := [file for file in packaged if not (SITE / file).is_file()]), f"the wheel lacks {lost}"


def refusal(*arguments: str) -> str:
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def check_against(url: str) -> None:
    """The toy model finds one green patch, in a frame that a client with OpenCV would shrink."""
    frame = np.zeros((128, 128, 3), np.uint8)
    frame[32:48, 48:64, 1] = 255
    with boxcar.Client(url) as client:
        found = client.detect(frame)
    assert found.labels.tolist() == ["green"] and found.rles(), found
    np.testing.assert_allclose(found.boxes_xyxy, [[44, 28, 68, 52]], atol=0.1)

    Image.fromarray(frame).save("patch.png")
    Path("door.mp4").write_bytes(b"never opened")
    said = refusal("detect", "patch.png", "door.mp4", "--url", url, "--save", url[:4])
    assert "door.mp4: reading video needs PyAV and OpenCV: install boxcar-triton[video]" in said, said
    assert np.array_equal(Image.open(f"{url[:4]}/patch.png"), found.draw(frame))


check_light()
check_whole()
subprocess.run([COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)  # loads every verb
assert "[server]" in refusal("demo")

ports = [f"--{name}-port=0" for name in ("grpc", "http", "metrics")]
serve = [sys.argv[1], "serve", ROOT / "tests/release/format_1/repository", *ports]
with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
    try:
        _, *lines = (server.stdout.readline() for _ in range(3))
        for line in lines:
            check_against(line.split()[-1])
    finally:
        server.terminate()
