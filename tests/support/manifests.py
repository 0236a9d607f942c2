"""Rendering the deployment files with their own tools, and running their containers as plain processes."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def tool(name):
    if not (path := shutil.which(name)):
        required = os.environ.get("BOXCAR_REQUIRE_DEPLOY_TOOLS")
        (pytest.fail if required else pytest.skip)(f"needs {name}, which .ci/deploy-tools installs")
    return path


def run_tool(name, *arguments, **options):
    done = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Sandbox:
    """Does a container's part: mounts become folders, and its addresses free ports on loopback."""

    def __init__(self, ports):
        self.ports = dict(zip(ports, free_ports(len(ports)), strict=True))

    def words(self, words, mounts):
        names = {"0.0.0.0": "127.0.0.1", **self.ports, **mounts}
        names = {str(name): str(value) for name, value in names.items()}
        pattern = rf"(?<![\w/])({'|'.join(map(re.escape, names))})(?!\w)"
        return [re.sub(pattern, lambda match: names[match[0]], word) for word in words]

    def probe_url(self, container, kind):
        get = container[kind]["httpGet"]
        named = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
        return f"http://127.0.0.1:{self.ports[named.get(get['port'], get['port'])]}{get['path']}"
