"""The tutorial, typed in from top to bottom on one server. Each command must print what the page shows."""

import contextlib
import re
import subprocess

import pytest

from support.commands import FREE_PORTS, activated, running, tool
from support.pages import blocks

PAGE = "docs/tutorial.md"
FILES = {
    "yolov8n.onnx": "models/yolov8n.onnx",
    "yolo26n.onnx": "models/yolo26n-end2end.onnx",
    "people.mp4": "video/one-by-one-person-detection.mp4",
}
"""What the page exports and downloads, and the stored copy of each."""
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}
DECIMAL = re.compile(r"(?<![\d.])\d+\.\d+(?![\d.])")


def steps():
    """Each command with its output. A block of plain text is what the server prints, and has no command."""
    for language, text in blocks(PAGE):
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
        elif language == "text":
            yield None, text
        else:
            yield from ((line, "") for line in text.splitlines() if line.startswith("python "))


def assert_shows(printed, shown):
    """Durations may be anything, and other decimals may differ a little."""
    printed, shown = (re.sub(r" in [\d.]+ s$", "", text.strip(), flags=re.M) for text in (printed, shown))
    lines = [
        r"(?:.*\n)*" if line == "..." else r"([\d.]+)".join(map(re.escape, DECIMAL.split(line))) + r"\n"
        for line in shown.split("\n")
    ]
    match = re.fullmatch("".join(lines), printed.lstrip("\N{BYTE ORDER MARK}") + "\n")
    assert match, f"the page shows\n{shown}\nbut the output is\n{printed}"
    expected = [float(number) for number in DECIMAL.findall(shown)]
    assert [float(number) for number in match.groups()] == pytest.approx(expected, abs=0.05, rel=0.01)


def test_each_step_prints_what_the_page_shows(data, tmp_path):
    tool("curl")
    for name, stored in FILES.items():
        (tmp_path / name).symlink_to(data / stored)
    ports, server = {}, None

    def localized(text):
        return re.sub(r"(?<=:)800\d\b", lambda port: ports[port[0]], text)

    with contextlib.ExitStack() as stack:
        for command, shown in steps():
            if command is None:
                printed = "".join(server.process.stderr.readline() for _ in shown.splitlines())
            elif command.startswith("boxcar serve"):
                words = [*command.replace("8003", "0").split(), *FREE_PORTS]
                server = stack.enter_context(running(words, cwd=tmp_path, environment=ON_THE_CPU))
                urls = server.http_url, server.grpc_url, server.metrics_url, server.web_url
                ports = {f"800{n}": re.search(r":(\d+)", url)[1] for n, url in enumerate(urls)}
                printed = server.printed
            else:
                done = subprocess.run(
                    ["bash", "-c", f"{localized(command)} 2>&1"],
                    cwd=tmp_path,
                    env=activated(PYTHONUNBUFFERED="1", **ON_THE_CPU),
                    stdout=subprocess.PIPE,
                    encoding="utf-8",
                )
                assert done.returncode == 0, done.stdout
                printed = done.stdout
            assert_shows(printed, localized(shown))
