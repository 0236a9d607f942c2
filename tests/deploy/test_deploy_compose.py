import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from boxcar import Client
from support import ROOT
from support.answers import encode, numbered_frame
from support.commands import run_tool, running
from support.manifests import DEPLOY, Sandbox
from support.web import call, labels_in


def services(*profiles, **variables):
    flags = [f"--profile={profile}" for profile in profiles]
    environment = {"PATH": os.environ["PATH"], **variables}
    arguments = "--env-file", os.devnull, *flags, "config", "--format=json"
    return json.loads(run_tool("docker-compose", *arguments, cwd=ROOT, env=environment))["services"]


def test_profiles_add_services_and_all_listen_on_loopback():
    assert services().keys() == {"gpu"}
    everything = services("cpu", "monitoring")
    assert everything.keys() == {"gpu", "cpu", "prometheus", "grafana"}
    for service in everything.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
    (gpus,) = everything["gpu"]["deploy"]["resources"]["reservations"]["devices"]
    assert {"compute", "video"} <= {*gpus["capabilities"]}
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video" in dockerfile.partition(" AS gpu\n")[2]
    targets = re.findall(r"^FROM \S+ AS (\w+)", dockerfile, re.MULTILINE)
    assert {everything[name]["build"]["target"] for name in ("gpu", "cpu")} <= {*targets}


@pytest.mark.parametrize("name", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_service_builds_serves_and_stops(name, toy_model, tmp_path):
    shutil.copy(toy_model, tmp_path / "my $toy.onnx")
    variables = {
        "BOXCAR_MODEL": "my $toy.onnx",
        "BOXCAR_API_KEY": "sesame",
        "BOXCAR_ALLOW_ORIGIN": "https://a.example",
        "BOXCAR_MODEL_DIR": str(tmp_path),
    }
    service = services(name, **variables)[name]
    (folder,) = (mount["source"] for mount in service["volumes"] if mount["target"] == service["working_dir"])
    environment = {key: value.replace("$$", "$") for key, value in service["environment"].items() if value}
    sandbox = Sandbox([port["target"] for port in service["ports"]])
    command = [word.replace("$$", "$") for word in service["entrypoint"] + service["command"]]
    check = sandbox.words(service["healthcheck"]["test"][1:], {})

    with running(sandbox.words(command, {"/tmp": tmp_path}), environment=environment, cwd=folder) as server:
        assert f"on the {name.upper()} at 127.0.0.1, behind an API key" in server.printed
        assert subprocess.run(check).returncode == 0
        with Client(f"grpc://127.0.0.1:{sandbox.ports[8001]}", api_key="sesame") as client:
            assert list(client.detect(numbered_frame(1)).labels) == ["green"]
        answer = call(server, "/detect", encode(numbered_frame(1)), Origin="https://a.example")
        assert (server.web_url, labels_in(answer.json)) == (
            f"http://127.0.0.1:{sandbox.ports[8003]}",
            ["green"],
        )
        server.process.terminate()
        assert server.process.wait() == 0
    assert subprocess.run(check, capture_output=True).returncode == 1
