"""Calling the web front."""

import contextlib
import http.client
import json
import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

from support.commands import run_tool

KEY = "sesame"
MARKED_UP_LABELS = ("red", "<img src=x onerror=alert(1)>", "it's blue, $HOME")


def call(server, path, body=None, *, method=None, key=KEY, **headers):
    """A GET, or with a body a POST. Underscores in the headers' names stand for hyphens."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection(urlsplit(server.web_url).netloc, timeout=120)
    with contextlib.closing(connection):
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, body, headers | ({"boxcar-key": key} if key else {}))
        return read_answer(connection.getresponse())


def read_answer(response):
    content = response.read()
    is_json = response.headers["content-type"] == "application/json"
    parsed = json.loads(content) if is_json and content else None
    return SimpleNamespace(status=response.status, headers=response.headers, content=content, json=parsed)


def opened(server, first_bytes=b""):
    """A connection on which the test decides what is sent, and when."""
    url = urlsplit(server.web_url)
    connection = socket.create_connection((url.hostname, url.port), timeout=120)
    connection.sendall(first_bytes)
    return connection


def head(path, *lines):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", f"boxcar-key: {KEY}", *lines, "", ""]
    ).encode()


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return read_answer(response)


def curl(*arguments, **options):
    return json.loads(
        run_tool("curl", "-sS", "--noproxy", "*", "-H", f"boxcar-key: {KEY}", *arguments, **options)
    )


def labels_in(record):
    return [detection["label"] for detection in record["detections"]]
