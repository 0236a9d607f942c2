import json
import logging
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3

from boxcar import (
    AuthenticationError,
    BoxcarError,
    Client,
    DeadlineExceededError,
    InvalidInputError,
    OverloadedError,
    ServerError,
    UnavailableError,
)
from boxcar_build import build, serve
from support.answers import assert_is_answer_to, numbered_frame

KEY = "correct-horse"
FRAME = numbered_frame(4)
DEAD_MODEL = json.dumps(
    {"error": "in ensemble 'detector', Stub process 'detector_fused_0_0' is not healthy."}
)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A certificate for the name localhost, and for no address."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    command += " -addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def guarded(toy_model, tls, tmp_path_factory):
    """TLS and a key, with shared memory closed as it is beyond loopback."""
    build(toy_model, repository := tmp_path_factory.mktemp("guarded") / "models", topology="fused")
    groups = "inference,model-config,model-repository"
    rules = [f"{groups}:boxcar-key={KEY}", "shared-memory:closed=closed"]
    flags = [
        f"--{flag}={rule}" for flag in ("http-restricted-api", "grpc-restricted-protocol") for rule in rules
    ]
    with serve(repository, grpc_tls=tls, triton_flags=flags) as server:
        yield server


@pytest.fixture(params=["grpc_url", "http_url"])
def guarded_url(request, guarded):
    return getattr(guarded, request.param).replace("127.0.0.1", "localhost")


class Gateway(BaseHTTPRequestHandler):
    """Passes /triton/... on to Triton, but answers inference from `faults` while there are any."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, self.headers))
        if self.path.endswith("/infer") and self.server.faults:
            status, text = self.server.faults.pop()
            headers, content = {}, text.encode()
        else:
            target = self.server.triton + self.path.removeprefix("/triton")
            answer = urllib3.request(self.command, target, body=body, headers=dict(self.headers))
            status, headers, content = answer.status, answer.headers, answer.data
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET


@pytest.fixture
def gateway(toy_server, tls, monkeypatch):
    monkeypatch.setattr("boxcar.transport.by_reference.AVAILABLE", False)  # a refusal there is sent again
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls / "tls.crt", tls / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
        gateway.triton, gateway.faults, gateway.seen = toy_server.http_url, [], []
        gateway.url = f"https://localhost:{gateway.server_port}/triton/"
        threading.Thread(target=gateway.serve_forever, args=(0.01,)).start()
        yield gateway
        gateway.shutdown()


def inferences(gateway):
    return sum(path.endswith("/infer") for path, _ in gateway.seen)


def test_the_key_comes_from_the_environment_and_closed_shared_memory_is_passed_over(
    guarded_url, tls, monkeypatch
):
    monkeypatch.setenv("BOXCAR_API_KEY", KEY + "\r\n")
    with Client(guarded_url, ca_file=tls / "tls.crt") as client:
        assert_is_answer_to(4, client.detect(FRAME))


@pytest.mark.parametrize("key", ["", "wrong-battery"])
def test_a_wrong_key_is_not_retried_or_shown(guarded_url, tls, key, caplog):
    caplog.set_level(logging.INFO, "boxcar")
    with pytest.raises(AuthenticationError, match="BOXCAR_API_KEY") as refusal:
        Client(guarded_url, api_key=key, ca_file=tls / "tls.crt").detect(FRAME)
    assert "trying again" not in caplog.text
    assert "battery" not in str(refusal.value)


def test_certificates_are_checked(guarded, gateway, tls):
    for url in (guarded.grpc_url, gateway.url):
        untrusted = url.replace("127.0.0.1", "localhost"), None
        misnamed = url.replace("localhost", "127.0.0.1"), tls / "tls.crt"
        for address, ca_file in (untrusted, misnamed):
            with pytest.raises(UnavailableError, match=r"(?i)verif"):
                Client(address, api_key=KEY, ca_file=ca_file, connect_timeout_s=0.5).detect(FRAME)


def test_the_environment_can_name_the_certificates_to_trust(guarded, gateway, tls):
    trust = dict.fromkeys(["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "SSL_CERT_FILE"], str(tls / "tls.crt"))
    trust["BOXCAR_API_KEY"] = KEY
    script = "import boxcar, sys; print([boxcar.Client(url).info.max_batch for url in sys.argv[1:]])"
    urls = guarded.grpc_url.replace("127.0.0.1", "localhost"), gateway.url
    assert (
        subprocess.check_output([sys.executable, "-c", script, *urls], env=os.environ | trust) == b"[8, 8]\n"
    )


def test_unavailable_is_retried_through_a_gateway(gateway, tls):
    gateway.faults = [(503, '{"error": "Exceeds maximum queue size"}'), (502, "<html>"), (500, DEAD_MODEL)]
    with Client(gateway.url, ca_file=tls / "tls.crt", headers={"Authorization": "Bearer token"}) as client:
        assert_is_answer_to(4, client.detect(FRAME))
    assert inferences(gateway) == 4
    assert {headers["authorization"] for _, headers in gateway.seen} == {"Bearer token"}


@pytest.mark.parametrize(
    ("status", "error"),
    [(400, InvalidInputError), (403, AuthenticationError), (500, ServerError), (504, DeadlineExceededError)],
)
def test_nothing_else_is_retried(gateway, tls, status, error):
    gateway.faults = [(status, '{"error": "no"}')]
    with Client(gateway.url, ca_file=tls / "tls.crt") as client, pytest.raises(error):
        client.detect(FRAME)
    assert inferences(gateway) == 1


def test_retries_back_off_and_end_at_the_deadline(gateway, tls):
    gateway.faults = [(503, '{"error": "Exceeds maximum queue size"}')] * 100
    with (
        Client(gateway.url, ca_file=tls / "tls.crt", timeout_s=1.5) as client,
        pytest.raises(OverloadedError),
    ):
        client.detect(FRAME)
    assert 2 <= inferences(gateway) <= 9


def test_a_long_wait_gets_one_warning(gateway, tls, monkeypatch, caplog):
    monkeypatch.setattr("boxcar.transport.retries.QUIET_S", 0)
    gateway.faults = [(503, "")] * 3
    with Client(gateway.url, ca_file=tls / "tls.crt") as client:
        client.detect(FRAME)
    assert caplog.text.count("trying again") == 1


def test_each_outage_gets_one_warning_with_its_cause_however_many_calls_wait(
    gateway, tls, monkeypatch, caplog
):
    monkeypatch.setattr("boxcar.transport.retries.QUIET_S", 0)
    monkeypatch.setattr("boxcar.transport.retries.LONGEST_PAUSE_S", 0.5)
    with Client(gateway.url, ca_file=tls / "tls.crt") as client:
        for message in ("Exceeds maximum queue size", "Server is stopping"):
            gateway.faults = [(503, f'{{"error": "{message}"}}')] * 12
            for future in [client.submit([FRAME]) for _ in range(6)]:
                future.result()
            time.sleep(1.1)
    overloaded, stopping = (record.message for record in caplog.records if record.name == "boxcar")
    assert "is overloaded" in overloaded and "is not serving" in stopping


def test_a_wrong_scheme_or_path_is_explained(toy_server):
    for url, cure in [
        (toy_server.grpc_url.replace("grpc", "http"), "use grpc://"),
        (toy_server.grpc_url.replace("grpc", "grpcs"), "use grpc://"),
        (f"{toy_server.http_url}/v2", "only its scheme, host and port"),
    ]:
        with pytest.raises(BoxcarError, match=cure):
            Client(url, connect_timeout_s=1).detect(FRAME)


def test_shared_memory_is_given_up_behind_a_proxy_that_spreads_calls(gateway, tls):
    gateway.faults = [(400, '{"error": "Unable to find shared memory region: \'x\'"}')]
    with Client(gateway.url, ca_file=tls / "tls.crt") as client:
        for _ in range(3):
            assert_is_answer_to(4, client.detect(FRAME))
    assert sum(path.endswith("/register") for path, _ in gateway.seen) == 1


def test_a_frozen_server_meets_the_deadline_and_is_used_again_later(guarded, guarded_url, tls):
    with Client(guarded_url, api_key=KEY, ca_file=tls / "tls.crt", timeout_s=1.5) as client:
        client.detect(FRAME)
        os.kill(guarded.pid, signal.SIGSTOP)
        try:
            with pytest.raises(DeadlineExceededError, match="timeout_s"):
                client.detect(numbered_frame(5))
        finally:
            os.kill(guarded.pid, signal.SIGCONT)
        assert_is_answer_to(4, client.detect(FRAME))


@pytest.mark.parametrize("scheme", ["grpc", "http"])
@pytest.mark.parametrize("silent", [False, True])
def test_no_server_is_reported_with_its_url(scheme, silent):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if silent:
            held.listen()
        url = f"{scheme}://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=url):
            Client(url, connect_timeout_s=0.3).detect(FRAME)


def test_the_other_protocols_port_is_reported(toy_server):
    for url in (toy_server.grpc_url.replace("grpc", "http"), toy_server.http_url.replace("http", "grpc")):
        with pytest.raises(UnavailableError, match="protocol"):
            Client(url, connect_timeout_s=0.5).detect(FRAME)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "localhost:8001"}, "must start with grpc://"),
        ({"url": "grpc://localhost:port"}, "is not a URL"),
        ({"url": []}, "no URL"),
        ({"url": "http://me:secret@localhost"}, "^a server's URL takes no password"),
        ({"transport": "fast"}, "one of auto"),
        ({"ca_file": os.devnull}, "no PEM certificate"),
        ({"timeout_s": 0}, "timeout_s must be"),
        ({"timeout_s": None}, "timeout_s must be"),
        ({"max_in_flight": 2.5}, "max_in_flight must be a whole number"),
        ({"headers": {"two words": "1"}}, "name of a header"),
        ({"headers": {"tenant": 1}}, "^tenant must be one line"),
        ({"api_key": "two\nlines"}, "^the key must be one line"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(InvalidInputError, match=message):
        Client(**settings)
