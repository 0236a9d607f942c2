"""Run where only the client's wheel is installed: it is whole, light, and says what it cannot do."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import boxcar

ROOT = Path(__file__).parents[1]
SITE = Path(boxcar.__file__).parents[1]
SLOW_IMPORTS = {"aiohttp", "av", "boxcar_build", "boxcar_server", "cv2", "gevent", "pycocotools", "typer"}

assert not (slow := SLOW_IMPORTS & sys.modules.keys()), f"importing the client loads {slow}"

installed = [distribution.name for distribution in importlib.metadata.distributions()]
heavy = [name for name in installed if re.search("cuda|cupy|nvidia|onnx|tensorrt|torch", name)]
assert not heavy, f"the client installs {heavy}"

tracked = subprocess.check_output(["git", "ls-files", "*/boxcar*/*"], cwd=ROOT, text=True).splitlines()
packaged = [file.split("/", 1)[1] for file in tracked if re.match(r"\w+/boxcar\w*/", file)]
assert "boxcar_server/ops/nms.cu" in packaged
assert not (lost := [file for file in packaged if not (SITE / file).is_file()]), f"the wheel lacks {lost}"

command = Path(sys.executable).with_name("boxcar")
subprocess.run([command, "--help"], check=True, stdout=subprocess.DEVNULL)
demo = subprocess.run([command, "demo"], capture_output=True, text=True)
assert demo.returncode == 1 and "[server]" in demo.stderr and "Traceback" not in demo.stderr, demo.stderr
print(f"The client is {len(installed)} packages, none of them for a GPU.")
