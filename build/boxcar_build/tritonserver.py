"""Which tritonserver is installed, and what it needs around it to run."""

import functools
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxcar import BoxcarError

IMAGE_HOME = Path("/opt/tritonserver")
WHEEL, WHEEL_VERSION, WHEEL_TRITON = "nvidia-pytriton", "0.7.0", (2, 51)
STUB = "triton_python_backend_stub"


@dataclass(frozen=True)
class Triton:
    home: Path
    version: tuple[int, int]

    def __str__(self) -> str:
        return "Triton {}.{}".format(*self.version)

    @property
    def binary(self) -> Path:
        return self.home / "bin" / "tritonserver"

    @property
    def backends(self) -> frozenset[str]:
        """As Triton names them, such as "python" and "tensorrt"."""
        return frozenset(folder.name for folder in (self.home / "backends").iterdir())

    @functools.cached_property
    def flags(self) -> frozenset[str]:
        """Those that this binary's own help lists."""
        done = subprocess.run([self.binary, "--help"], capture_output=True, text=True, timeout=60)
        flags = frozenset(re.findall(r"^ +(--[a-z0-9-]+)", done.stdout + done.stderr, re.MULTILINE))
        if not flags:
            raise BoxcarError(f"{self} cannot run on this system; use Docker Compose. {done.stderr.strip()}")
        return flags

    def check_numpy(self) -> None:
        if self.version <= WHEEL_TRITON and not np.__version__.startswith("1."):
            raise BoxcarError(
                f"{self} silently corrupts tensors under NumPy {np.__version__}. "
                "With Python 3.12 or older, run: pip install 'numpy<2'"
            )

    def backend_directory(self, scratch: Path) -> Path:
        """The wheel has a stub for each Python and none in its backend, so link ours in, under `scratch`."""
        stubs = self.home / "python_backend_stubs"
        if not stubs.is_dir():
            return self.home / "backends"
        folder = scratch / "backends" / "python"
        folder.mkdir(parents=True)
        for file in (self.home / "backends" / "python").iterdir():
            if file.name != STUB:
                (folder / file.name).symlink_to(file)
        (folder / STUB).symlink_to(stubs / sysconfig.get_python_version() / STUB)
        return folder.parent

    def environment(self) -> dict[str, str]:
        """Ours, such that the stub embeds this very Python and finds its packages."""
        first = {"PATH": Path(sys.executable).parent}
        if self.home != IMAGE_HOME:
            first["LD_LIBRARY_PATH"] = _libpython_folder()
        environment = dict(os.environ)
        for name, folder in first.items():
            environment[name] = os.pathsep.join(filter(None, [str(folder), environment.get(name)]))
        return environment


@functools.cache
def find_triton() -> Triton:
    """That of NVIDIA's image where we run in it, else the one in the nvidia-pytriton wheel."""
    if (IMAGE_HOME / "TRITON_VERSION").is_file():
        major, minor = (IMAGE_HOME / "TRITON_VERSION").read_text().split(".")[:2]
        return Triton(IMAGE_HOME, (int(major), int(minor)))
    wheel = next(iter(importlib.metadata.distributions(name=WHEEL)), None)
    if wheel is None or wheel.version != WHEEL_VERSION:
        raise BoxcarError(
            f"Triton is not installed. It comes with boxcar-triton's [server] extra, as {WHEEL} "
            f"{WHEEL_VERSION}, on Linux with Python 3.12 or older (uv venv --python 3.12), and this is "
            f"{platform.system()} with Python {platform.python_version()}. Elsewhere, use Docker Compose."
        )
    return Triton(Path(str(wheel.locate_file("pytriton/tritonserver"))), WHEEL_TRITON)


def _libpython_folder() -> Path:
    name = f"libpython{sysconfig.get_python_version()}"
    # A standalone Python may report the LIBDIR of the machine that built it.
    for folder in (Path(sysconfig.get_config_var("LIBDIR")), Path(sys.base_prefix, "lib")):
        if (folder / f"{name}.so.1.0").exists():
            return folder
    raise BoxcarError(
        f"Triton embeds Python, but {sys.executable} has no {name}.so.1.0. Install the system's {name} "
        "package, or use a Python from uv: uv venv --managed-python --python 3.12"
    )
