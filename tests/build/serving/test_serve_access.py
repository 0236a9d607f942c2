import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from boxcar import AuthenticationError, BoxcarError, Client, InvalidInputError
from boxcar_build import serve
from boxcar_build.serving.access import plan_access
from support.answers import numbered_frame
from support.coded import patch_seen, patches
from support.commands import FREE_PORTS, boxcar, run_boxcar, running, write_certificate
from support.guarded import HTTP_CALLS, answering
from support.operating import counted, fetch, wait_until

KEY = "s3same=,:$(open)"
ON_LOOPBACK = [group for group in HTTP_CALLS if group not in ("trace", "logging")]


def test_a_key_guards_all_but_health_and_shows_nowhere(echo):
    command = boxcar("serve", echo, *FREE_PORTS, "--", "--log-verbose=2")
    with running(command, environment={"BOXCAR_API_KEY": KEY}, stderr=subprocess.STDOUT) as server:
        assert list(answering(server)) == ["health"]
        assert list(answering(server, KEY[:-1])) == ["health"]
        assert list(answering(server, KEY)) == ON_LOOPBACK

        parent = psutil.Process(server.process.pid)
        (triton,) = (child for child in parent.children() if child.name() == "tritonserver")
        shown = [process.cmdline() for process in [parent, *parent.children(recursive=True)]]
        assert "restricted" in str(shown)
        assert KEY not in str([shown, triton.environ()])
        assert KEY not in Path(f"/proc/{triton.pid}/fd/1").read_text()
        server.process.send_signal(signal.SIGINT)
        assert KEY not in server.printed + server.process.communicate()[0]


@pytest.mark.parametrize("opened", [[], ["logging"]])
def test_on_loopback_trace_and_logging_are_closed_unless_opened(echo, opened):
    with serve(echo, open_endpoints=opened) as server:
        assert list(answering(server)) == ON_LOOPBACK + opened


@pytest.mark.parametrize(
    ("options", "flags", "shares"),
    [
        ({"loopback": True}, [], True),
        ({"loopback": True, "api_key": KEY}, ["--allow-client-shm=true"], True),
        ({"loopback": True}, ["--allow-client-shm=false"], False),
        ({"loopback": True}, ["--allow-client-shm", "0"], False),
        ({"loopback": True}, ["--grpc-restricted-protocol", "statistics,shared-memory:admin=x"], False),
        ({"loopback": False, "api_key": KEY}, [], False),
        ({"loopback": False, "opened": ["shared-memory"]}, [], True),
    ],
)
def test_memory_is_shared_only_where_every_caller_may(options, flags, shares):
    access = plan_access(**{"opened": [], "api_key": None, "tls": None, **options})
    assert access.shares_memory(flags) == shares


@pytest.mark.parametrize(
    ("options", "without_key", "with_key"),
    [
        ({}, ["health", "config", "inference"], ["health", "config", "inference"]),
        (
            {"api_key": KEY, "open_endpoints": ["shared-memory"]},
            ["health"],
            ["health", "config", "inference", "shared-memory"],
        ),
    ],
)
def test_beyond_loopback_admin_endpoints_are_closed_unless_opened(echo, options, without_key, with_key):
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace of its own")
    command = [*isolated, sys.executable, "-m", "support.guarded", echo, json.dumps(options)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert json.loads(printed) == [without_key, with_key]


def test_the_client_works_through_tls_and_a_key_file(toy_model, tmp_path, monkeypatch):
    monkeypatch.delenv("BOXCAR_API_KEY", raising=False)
    write_certificate(tmp_path)
    (tmp_path / "both.pem").write_bytes(
        (tmp_path / "tls.key").read_bytes() + (tmp_path / "tls.crt").read_bytes()
    )
    (tmp_path / "key.txt").write_text(KEY + "\r\n", "utf-8-sig")
    flags = "--grpc-tls=both.pem", "--api-key-file=key.txt"
    with running(boxcar("serve", toy_model, *FREE_PORTS, *flags), cwd=tmp_path) as server:
        assert server.grpc_url.startswith("grpcs://")
        for url in (server.grpc_url, server.http_url):
            with Client(url, api_key=KEY, ca_file=tmp_path / "tls.crt") as client:
                assert list(client.detect(numbered_frame(1)).labels) == ["green"]
            with Client(url, api_key=KEY, ca_file=tmp_path / "tls.crt", transport="packets") as client:
                results = client.stream(patches(tmp_path / "clip.mp4", 3))
                assert [patch_seen(result.detections)[0] for result in results] == [0, 1, 2]
            with pytest.raises(AuthenticationError):
                Client(url, ca_file=tmp_path / "tls.crt").detect(numbered_frame(1))
        wait_until(lambda: counted(server, "boxcar_decoded_packets_total") == 6, 20)
        assert fetch(server.http_url + "/v2/models/detector_packets_0/infer", "{}")[0] == 403
        variables = {"BOXCAR_API_KEY": KEY, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": "tls.crt"}
        arguments = "verify", toy_model, "--url", server.grpc_url
        assert "answers match" in run_boxcar(*arguments, cwd=tmp_path, env=os.environ | variables).stdout
        with pytest.raises(BoxcarError):
            plain = server.grpc_url.replace("grpcs", "grpc")
            Client(plain, api_key=KEY, connect_timeout_s=0.3).detect(numbered_frame(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"api_key": ""}, "API key must be"),
        ({"api_key": "two words"}, "API key must be"),
        ({"api_key": "clé"}, "API key must be"),
        ({"open_endpoints": ["health"]}, "choose from model-control"),
        ({"grpc_tls": os.devnull}, "tls.crt and tls.key"),
        ({"grpc_tls": "absent"}, "No such file"),
        ({"triton_flags": ["--http-address", "127.0.0.2"]}, "use --host"),
        ({"triton_flags": ["--allow-http=false"]}, "health checks"),
        ({"triton_flags": ["--help"]}, "run: .*tritonserver --help"),
    ],
)
def test_unusable_access_options_are_refused(echo, options, message):
    with pytest.raises(InvalidInputError, match=message), serve(echo, **options):
        pass


def test_serving_from_python_takes_the_key_from_the_environment(echo, monkeypatch):
    monkeypatch.setenv("BOXCAR_API_KEY", KEY)
    with serve(echo) as server:
        assert list(answering(server)) == ["health"]
