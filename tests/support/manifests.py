"""Running the containers of the deployment files as plain processes."""

import re
import socket

from support import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "boxcar"
EVERY_VALUE = {
    "image": {"tag": "1.0", "pullSecrets": ["registry"]},
    "gpu": {"count": 0},
    "model": {
        "source": "/model/it's a: #toy.onnx",
        "name": "patches",
        "volume": {"persistentVolumeClaim": {"claimName": "models"}},
        "spec": {"labels": ["no", "{{ vert }}", "bleu: é"], "limits": {"max_pixels": 60_000_000}},
    },
    "cache": {"volume": {"persistentVolumeClaim": {"claimName": "cache"}}},
    "access": {
        "apiKeySecret": "key",
        "tlsSecret": "tls",
        "open": ["trace"],
        "allowOrigins": ["https://a.example"],
    },
    "shutdown": {"delaySeconds": 0},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "autoscaling": {"enabled": True},
    "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
    "tritonFlags": ["--id=from values"],
    "podAnnotations": {"team": "vision"},
    "runtimeClassName": "nvidia",
    "nodeSelector": {"pool": "gpu"},
}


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
