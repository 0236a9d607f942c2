import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from boxcar import Client
from support import ROOT
from support.answers import numbered_frame
from support.commands import run_tool, running, tool
from support.manifests import DEPLOY, Sandbox, free_ports
from support.operating import fetch, wait_until
from support.stock import files, frames, stock_client

MONITORING = DEPLOY / "monitoring"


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
    targets = re.findall(r"^FROM \S+ AS (\w+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert {everything[name]["build"]["target"] for name in ("gpu", "cpu")} <= {*targets}


@pytest.mark.parametrize("name", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_service_builds_serves_and_stops(name, toy_model, tmp_path):
    shutil.copy(toy_model, tmp_path / "my $toy.onnx")
    variables = {
        "BOXCAR_MODEL": "my $toy.onnx",
        "BOXCAR_API_KEY": "sesame",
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
        server.process.terminate()
        assert server.process.wait() == 0
    assert subprocess.run(check, capture_output=True).returncode == 1


def queries():
    """Those of the dashboard and of the autoscaler, filled in as Grafana and the adapter would."""
    panels = json.loads((MONITORING / "dashboard.json").read_text(encoding="utf-8"))["panels"]
    (rule,) = yaml.safe_load((MONITORING / "prometheus-adapter.yml").read_text())["rules"]["custom"]
    return [
        *(
            target["expr"].replace("$__rate_interval", "1m")
            for panel in panels
            for target in panel["targets"]
        ),
        rule["metricsQuery"].replace("<<.GroupBy>>", "job").replace("<<.LabelMatchers>>", 'job="boxcar"'),
    ]


def test_every_query_gets_data_from_a_prometheus_that_scrapes_triton(toy_server, tmp_path):
    config = (MONITORING / "prometheus.yml").read_text().replace("5s", "200ms")
    (tmp_path / "prometheus.yml").write_text(
        config.replace("boxcar:8002", urlsplit(toy_server.metrics_url).netloc)
    )
    address = f"127.0.0.1:{free_ports(1)[0]}"
    # Only a Triton with a GPU and DCGM has the GPU's metrics; without them those queries must still parse.
    has_gpu_metrics = "nv_gpu_utilization" in fetch(toy_server.metrics_url)[1]

    def lacks_data(query):
        status, text = fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
        assert status in (200, 503, None), text
        return status != 200 or not (
            json.loads(text)["data"]["result"] or ("nv_gpu" in query and not has_gpu_metrics)
        )

    def all_have_data():
        frames(client, numbered_frame(0)).result()
        assert files(client, b"no image").exception()
        lacking[:] = filter(lacks_data, lacking)
        return not lacking

    lacking = queries()
    command = [tool("prometheus"), f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus, stock_client(toy_server) as client:
        try:
            wait_until(all_have_data, timeout_s=60)
        finally:
            prometheus.kill()
            print("without data:", lacking)
