import json
import shutil
import subprocess

import pytest
import yaml

from boxcar import AuthenticationError, Client
from boxcar_build import build
from boxcar_server.spec.file import parse_spec
from support.answers import encode, numbered_frame
from support.commands import boxcar, run_tool, running, tool, write_certificate
from support.manifests import CHART, DEPLOY, EVERY_VALUE, Sandbox
from support.operating import fetch
from support.web import call, labels_in

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def render(values):
    text = run_tool("helm", "template", "demo", CHART, "--values=-", input=json.dumps(values))
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def pod_of(manifests):
    return manifests["Deployment", "demo-boxcar"]["spec"]["template"]


def validate(documents, folder):
    (folder / "all.yaml").write_text(yaml.safe_dump_all(documents))
    assert run_tool("kubernetes-validate", "--strict", folder / "all.yaml").count(" passed ") == len(
        documents
    )


@pytest.mark.parametrize("values", [{}, EVERY_VALUE], ids=["defaults", "everything"])
def test_the_chart_passes_lint_and_the_kubernetes_schemas(values, tmp_path):
    run_tool("helm", "lint", "--strict", CHART, "--values=-", input=json.dumps(values))
    validate([each for (kind, _), each in render(values).items() if kind != "ServiceMonitor"], tmp_path)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("replica=3", "replica"),
        ("gpu.count=-1", "count"),
        ("access.open={everything}", "open"),
        ("ports.http=8003", "must differ"),
        ("access.allowOrigins={example.com}", "allowOrigins"),
        ("autoscaling.enabled=true,autoscaling.minReplicas=9", "must not exceed"),
    ],
)
def test_wrong_values_are_refused(setting, message):
    done = subprocess.run([tool("helm"), "template", CHART, "--set", setting], capture_output=True, text=True)
    assert done.returncode
    assert message in done.stderr


def test_the_engine_is_built_on_the_gpus_that_serve_it():
    manifests = render({"gpu": {"count": 2}})
    pod = pod_of(manifests)["spec"]
    for container in pod["initContainers"] + pod["containers"]:
        assert container["resources"]["limits"]["nvidia.com/gpu"] == 2
        assert container["env"] == [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility,video"}]
    assert "runtimeClassName" not in pod
    assert pod_of(render(EVERY_VALUE))["spec"]["runtimeClassName"] == "nvidia"
    spec = parse_spec(yaml.safe_load(manifests["ConfigMap", "demo-boxcar"]["data"]["boxcar.yaml"]))
    assert (spec.device, spec.serving.gpus, spec.serving.instances) == ("gpu", (0, 1), 2)


def test_the_web_port_can_be_left_out():
    assert "8003" in json.dumps(render({})["Service", "demo-boxcar"])
    assert "web" not in json.dumps(list(render({"ports": {"web": None}}).values()))


def test_another_model_replaces_the_pods():
    assert pod_of(render({})) != pod_of(render({"model": {"spec": {"topology": "fused"}}}))


def test_services_budget_and_monitor_find_the_pods():
    manifests = render(EVERY_VALUE)
    pod, headless = pod_of(manifests), manifests["Service", "demo-boxcar-headless"]
    labels = pod["metadata"]["labels"].items()
    ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    for service in (headless, manifests["Service", "demo-boxcar"]):
        assert service["spec"]["selector"].items() <= labels
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= ports
    assert (
        manifests["PodDisruptionBudget", "demo-boxcar"]["spec"]["selector"]["matchLabels"].items() <= labels
    )
    monitor = manifests["ServiceMonitor", "demo-boxcar"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= headless["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in {port["name"] for port in headless["spec"]["ports"]}
    (metric,) = manifests["HorizontalPodAutoscaler", "demo-boxcar"]["spec"]["metrics"]
    (rule,) = yaml.safe_load((DEPLOY / "monitoring" / "prometheus-adapter.yml").read_text())["rules"][
        "custom"
    ]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]


def test_the_charts_pod_builds_serves_and_drains(toy_model, tmp_path):
    manifests = render(EVERY_VALUE)
    pod = pod_of(manifests)["spec"]
    (builder,), (container,) = pod["initContainers"], pod["containers"]
    volumes = {volume["name"]: tmp_path / volume["name"] for volume in pod["volumes"]}
    for folder in volumes.values():
        folder.mkdir()
    sandbox = Sandbox([port["containerPort"] for port in container["ports"]])

    def inside(container, *words):
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        return sandbox.words(words, mounts)

    (spec,) = inside(builder, manifests["ConfigMap", "demo-boxcar"]["data"]["boxcar.yaml"])
    (volumes["spec"] / "boxcar.yaml").write_text(spec, encoding="utf-8")
    shutil.copy(toy_model, volumes["model"] / "it's a: #toy.onnx")
    (volumes["key"] / "api-key").write_text("sesame\n")
    write_certificate(volumes["tls"])

    subprocess.run(boxcar(*inside(builder, *builder["command"][1:])), check=True)
    with running(inside(container, *container["command"])) as server:
        assert [fetch(sandbox.probe_url(container, kind))[0] for kind in PROBES] == [200] * 3
        options = {"name": "patches", "ca_file": volumes["tls"] / "tls.crt"}
        with Client(server.grpc_url, api_key="sesame", **options) as client:
            assert list(client.detect(numbered_frame(2)).labels) == ["bleu: é"]
            assert client.info.max_pixels == 60_000_000
        answer = call(server, "/detect", encode(numbered_frame(2)), Origin="https://a.example")
        assert (server.web_url, labels_in(answer.json)) == (
            f"http://127.0.0.1:{sandbox.ports[8003]}",
            ["bleu: é"],
        )
        with pytest.raises(AuthenticationError):
            Client(server.grpc_url, api_key="", **options).detect(numbered_frame(2))
        subprocess.run(container["lifecycle"]["preStop"]["exec"]["command"], check=True)
        server.process.terminate()
        assert server.process.wait(pod["terminationGracePeriodSeconds"]) == 0
        assert fetch(sandbox.probe_url(container, "readinessProbe"))[0] is None


def kserve(name):
    return yaml.safe_load((DEPLOY / "kserve" / f"{name}.yaml").read_text())


def test_the_kserve_runtime_is_a_valid_pod(tmp_path):
    spec = {key: kserve("runtime")["spec"][key] for key in ("containers", "volumes", "tolerations")}
    validate([{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "runtime"}, "spec": spec}], tmp_path)


def test_the_kserve_runtime_serves_the_inference_service(toy_model, tmp_path):
    runtime, model = kserve("runtime"), kserve("inference-service")["spec"]["predictor"]["model"]
    assert model["runtime"] == runtime["metadata"]["name"]
    assert model["modelFormat"]["name"] == runtime["spec"]["supportedModelFormats"][0]["name"]
    (container,) = runtime["spec"]["containers"]
    annotations = runtime["spec"]["annotations"]
    http, metrics = model["ports"][0]["containerPort"], int(annotations["prometheus.kserve.io/port"])
    sandbox = Sandbox([http, metrics, 9000])
    build(toy_model, tmp_path, topology="fused")
    with running(sandbox.words(container["command"], {"/mnt/models": tmp_path})):
        assert [fetch(sandbox.probe_url(container, kind))[0] for kind in PROBES] == [200] * 3
        with Client(f"http://127.0.0.1:{sandbox.ports[http]}") as client:
            assert list(client.detect(numbered_frame(0)).labels) == ["red"]
        scraped = fetch(
            f"http://127.0.0.1:{sandbox.ports[metrics]}{annotations['prometheus.kserve.io/path']}"
        )
        assert "boxcar_frames_total" in scraped[1]
