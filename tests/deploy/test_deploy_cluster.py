"""The chart on a real API server, whose own controllers make the pods. No node runs them."""

import contextlib
import json
from pathlib import Path

import pytest
import yaml

from support.cluster import control_plane
from support.manifests import CHART, EVERY_VALUE
from support.operating import wait_until

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
LISTS = {
    "pods": "api/v1",
    "services": "api/v1",
    "configmaps": "api/v1",
    "deployments": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "poddisruptionbudgets": "apis/policy/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        definition = yaml.safe_load(Path(__file__).with_name("service-monitor-crd.yaml").read_text())
        cluster.call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        cluster.call(
            "/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        )
        for name in ("vision", "unsafe"):
            cluster.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": RESTRICTED}})
        yield cluster


def listed(cluster, kind, namespace="vision"):
    return cluster.call(f"/{LISTS[kind]}/namespaces/{namespace}/{kind}")["items"]


def images(cluster):
    return sorted(pod["spec"]["containers"][0]["image"] for pod in listed(cluster, "pods"))


def images_once_ready(cluster):
    """Report each pod ready, as a kubelet would, and since long enough for a rollout to go on."""
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    for pod in listed(cluster, "pods"):
        path = f"/api/v1/namespaces/vision/pods/{pod['metadata']['name']}/status"
        with contextlib.suppress(AssertionError):  # The rollout has deleted it meanwhile.
            cluster.call(path, {"status": {"phase": "Running", "conditions": [ready]}}, "PATCH")
    return images(cluster)


def served_name(cluster):
    (config,) = listed(cluster, "configmaps")
    return json.loads(config["data"]["boxcar.yaml"])["name"]


def test_install_upgrade_roll_back_and_uninstall_under_restricted(cluster):
    notes = cluster.helm("install", "demo", CHART, "--namespace=vision")
    assert "port-forward --namespace vision service/demo-boxcar 8003" in notes
    wait_until(lambda: images(cluster) == ["boxcar:0.2.0"] * 2)
    wait_until(lambda: listed(cluster, "poddisruptionbudgets")[0]["status"]["expectedPods"] == 2)
    service, headless = listed(cluster, "services")
    assert {port["name"] for port in service["spec"]["ports"]} == {"http", "grpc", "web"}
    assert headless["spec"]["clusterIP"] == "None"

    # The new pod is not ready, so the rollout must keep both old ones.
    cluster.helm("upgrade", "demo", CHART, "--namespace=vision", values=EVERY_VALUE)
    wait_until(lambda: "boxcar:1.0" in images(cluster))
    assert (images(cluster), served_name(cluster)) == (["boxcar:0.2.0"] * 2 + ["boxcar:1.0"], "patches")
    wait_until(lambda: images_once_ready(cluster) == ["boxcar:1.0"] * 2)
    assert len(listed(cluster, "horizontalpodautoscalers")) == len(listed(cluster, "servicemonitors")) == 1

    # As the autoscaler does. Neither an upgrade nor a rollback may then undo its work or trip over it.
    scale = "/apis/apps/v1/namespaces/vision/deployments/demo-boxcar/scale"
    cluster.call(f"{scale}?fieldManager=kube-controller-manager", {"spec": {"replicas": 5}}, "PATCH")
    cluster.helm("upgrade", "demo", CHART, "--namespace=vision", "--reuse-values", "--set=image.tag=1.1")
    cluster.helm("upgrade", "demo", CHART, "--namespace=vision", "--reuse-values", "--set=image.tag=1.2")
    assert cluster.call(scale)["spec"]["replicas"] == 5
    cluster.call(f"{scale}?fieldManager=kube-controller-manager", {"spec": {"replicas": 4}}, "PATCH")
    cluster.helm("rollback", "demo", "--namespace=vision")
    assert cluster.call(scale)["spec"]["replicas"] == 4

    # The first revision names a count, which Helm takes back only when it is told to.
    cluster.helm("rollback", "demo", "1", "--namespace=vision", "--force-conflicts")
    wait_until(lambda: images_once_ready(cluster) == ["boxcar:0.2.0"] * 2)
    assert served_name(cluster) == "detector"
    assert listed(cluster, "horizontalpodautoscalers") == listed(cluster, "servicemonitors") == []

    cluster.helm("uninstall", "demo", "--namespace=vision")
    wait_until(lambda: not any(listed(cluster, kind) for kind in LISTS))


def test_the_level_is_really_enforced(cluster):
    values = {"model": {"volume": {"hostPath": {"path": "/models"}}}}
    cluster.helm("install", "demo", CHART, "--namespace=unsafe", values=values)
    wait_until(lambda: "violates PodSecurity" in json.dumps(listed(cluster, "deployments", "unsafe")))
    assert listed(cluster, "pods", "unsafe") == []
