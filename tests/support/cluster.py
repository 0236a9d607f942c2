"""A Kubernetes control plane on loopback: etcd, the API server and the workload controllers, with no node."""

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess

from support.commands import run_tool, tool, write_certificate
from support.manifests import free_ports
from support.operating import wait_until

_CONTROLLERS = "deployment,replicaset,serviceaccount,garbagecollector,disruption"


class Cluster:
    def __init__(self, folder, port):
        self.port, self.token, self.config = port, secrets.token_hex(), folder / "kubeconfig"
        self._folder, self._trust = folder, ssl.create_default_context(cafile=folder / "tls.crt")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "tls.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.touch(0o600)
        self.config.write_text(json.dumps(config))

    def call(self, path, body=None, method=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self._trust)
        with contextlib.closing(connection):
            connection.request(
                method or ("POST" if body else "GET"), path, body and json.dumps(body), headers
            )
            response = connection.getresponse()
            content = response.read()
        assert response.status < 300, content
        return json.loads(content) if content.startswith(b"{") else content

    def helm(self, *arguments, values=None):
        """Its environment is empty, so no setting of this machine can point it at another cluster."""
        options = {"env": {"HOME": str(self._folder)}, "input": json.dumps(values)}
        flags = [f"--kubeconfig={self.config}", *["--values=-"] * (values is not None)]
        return run_tool("helm", *arguments, *flags, **options)

    def is_ready(self):
        with contextlib.suppress(OSError, AssertionError):
            return self.call("/readyz") == b"ok"


@contextlib.contextmanager
def control_plane(folder):
    write_certificate(folder)
    etcd_port, peer_port, port = free_ports(3)
    etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    cluster = Cluster(folder, port)
    (folder / "tokens.csv").write_text(f"{cluster.token},admin,1,system:masters\n")
    started = {}

    def start(name, flags):
        with (folder / f"{name}.log").open("w") as log:
            command = [tool(name), *flags.split()]
            started[name] = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
        stack.enter_context(started[name])
        stack.callback(started[name].kill)

    def is_up():
        for name, process in started.items():
            assert process.poll() is None, (folder / f"{name}.log").read_text()[-2000:]
        return cluster.is_ready()

    with contextlib.ExitStack() as stack:
        start(
            "etcd",
            f"""--unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
            --initial-cluster=default={peer}""",
        )
        start(
            "kube-apiserver",
            f"""--etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.0.0.0/24 --authorization-mode=RBAC --token-auth-file=tokens.csv
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --service-account-issuer=test
            --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key""",
        )
        wait_until(is_up, timeout_s=300)
        flags = f"--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --controllers={_CONTROLLERS}"
        start("kube-controller-manager", f"{flags} --flex-volume-plugin-dir=plugins")
        yield cluster
