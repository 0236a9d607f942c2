import subprocess
import sys

import pytest


@pytest.fixture
def start(toy_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(*arguments, stderr=subprocess.PIPE):
        command = [sys.executable, "-m", "boxcar_cli", "detect", "--url", toy_server.grpc_url, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True)

    return start


@pytest.fixture
def detect(run_in, toy_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def detect(*arguments, status=0):
        ended, out, err = run_in(tmp_path, "detect", "--url", toy_server.grpc_url, *arguments)
        assert ended == status, err
        assert "Traceback" not in err
        return out, err

    return detect
