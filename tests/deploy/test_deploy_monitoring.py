import contextlib
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from support.answers import numbered_frame
from support.commands import tool
from support.manifests import DEPLOY, free_ports
from support.operating import fetch, wait_until
from support.stock import files, frames, stock_client

MONITORING = DEPLOY / "monitoring"


def autoscalers_query():
    """Filled in as the adapter would."""
    (rule,) = yaml.safe_load((MONITORING / "prometheus-adapter.yml").read_text())["rules"]["custom"]
    return rule["metricsQuery"].replace("<<.GroupBy>>", "job").replace("<<.LabelMatchers>>", 'job="boxcar"')


def dashboards_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text(encoding="utf-8"))["panels"]
    targets = [target for panel in panels for target in panel["targets"]]
    return [target["expr"].replace("$__rate_interval", "1m") for target in targets]


@contextlib.contextmanager
def prometheus(target, folder):
    """Yields a function from a query to its values, or to None while Prometheus starts."""
    config = (MONITORING / "prometheus.yml").read_text().replace("5s", "500ms")
    (folder / "prometheus.yml").write_text(config.replace("boxcar:8002", target))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def values(query):
        status, text = fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
        assert status in (200, 503, None), text
        if status == 200:
            return [float(series["value"][1]) for series in json.loads(text)["data"]["result"]]
        return None

    with subprocess.Popen([tool("prometheus"), f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            yield values
        finally:
            process.kill()


def test_every_query_gets_data_from_a_prometheus_that_scrapes_triton(toy_server, tmp_path):
    # Only a Triton with a GPU and DCGM has the GPU's metrics; without them those queries must still parse.
    has_gpu_metrics = "nv_gpu_utilization" in fetch(toy_server.metrics_url)[1]

    def lacks_data(query):
        found = values(query)
        return found is None or not (found or ("nv_gpu" in query and not has_gpu_metrics))

    def all_have_data():
        frames(client, numbered_frame(0)).result()
        assert files(client, b"no image").exception()
        lacking[:] = filter(lacks_data, lacking)
        return not lacking

    lacking = [*dashboards_queries(), autoscalers_query()]
    target = urlsplit(toy_server.metrics_url).netloc
    with prometheus(target, tmp_path) as values, stock_client(toy_server) as client:
        try:
            wait_until(all_have_data, timeout_s=60)
        finally:
            print("without data:", lacking)


class BusyPod(BaseHTTPRequestHandler):
    """Triton's series for a step on two GPUs, where requests wait 10 ms on one and 30 ms on the other."""

    SERIES = (
        ('model="detector_fused",gpu_uuid="GPU-0"', 300, 10_000),
        ('model="detector_fused",gpu_uuid="GPU-1"', 100, 30_000),
        ('model="detector_fused"', 0, 0),
        ('model="detector"', 100, 2),
        ('model="detector_by_reference"', 300, 2),
    )

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        now = time.monotonic()
        for labels, rate, wait_us in self.SERIES:
            self.wfile.write(f"nv_inference_request_success{{{labels}}} {rate * now}\n".encode())
            self.wfile.write(f"nv_inference_queue_duration_us{{{labels}}} {rate * now * wait_us}\n".encode())


def test_the_autoscaler_gets_the_mean_wait_of_a_pod_with_several_gpus(tmp_path):
    with HTTPServer(("127.0.0.1", 0), BusyPod) as pod:
        threading.Thread(target=pod.serve_forever).start()
        try:
            with prometheus(f"127.0.0.1:{pod.server_port}", tmp_path) as values:
                assert wait_until(lambda: values(autoscalers_query())) == [pytest.approx(0.015)]
        finally:
            pod.shutdown()
