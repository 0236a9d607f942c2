import contextlib
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import psutil
import pytest

from boxcar import InvalidInputError, OverloadedError
from boxcar_build import serve
from boxcar_build.serving.web import capacity
from boxcar_build.serving.web.origins import parse_origin
from support.answers import encode, numbered_frame
from support.commands import FREE_PORTS, boxcar, running, write_certificate
from support.operating import fetch, processes_of, wait_until, waiting_requests
from support.repositories import gated_repository, held
from support.web import KEY, answer_on, call, head, labels_in, opened

PHOTO = encode(numbered_frame(0))


def front_processes(pid):
    children = psutil.Process(pid).children()
    return [child for child in children if "boxcar_build.serving.web" in child.cmdline()]


def test_the_key_guards_all_that_is_this_servers_own(front):
    for path, body in (("/detect", PHOTO), ("/detect/absent", PHOTO), ("/models", None)):
        for key in (None, "wrong", "sésame"):
            answer = call(front, path, body, key=key)
            assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert call(front, "/detect", PHOTO, key=None, Authorization=f"bearer {KEY}").status == 200
    assert call(front, "/", key=None).status == 200
    processes = front_processes(None)
    assert processes
    assert not any(KEY in " ".join(process.cmdline()) for process in processes)


def test_other_origins_are_refused_unless_named(front):
    for origin in ("https://other.example", "null", "http://app.example.com", "http://127.0.0.1:1"):
        answer = call(front, "/detect", PHOTO, Origin=origin)
        assert (answer.status, answer.headers["access-control-allow-origin"]) == (403, None)
    assert call(front, "/detect", PHOTO, Origin=front.web_url).status == 200

    named = {"Origin": "https://app.example.com"}
    asking = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "boxcar-key"}
    answers = [
        call(front, "/detect", method="OPTIONS", key=None, **named, **asking),
        call(front, "/detect", PHOTO, **named),
        call(front, "/detect", PHOTO, key=None, **named),
    ]
    assert [answer.status for answer in answers] == [200, 200, 401]
    assert {answer.headers["access-control-allow-origin"] for answer in answers} == {named["Origin"]}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(
            (host, 200)
            for host in ("localhost:80", "LOCALHOST", "[::1]:8080", "a.localhost", "app.example.com")
        ),
        *((host, 403) for host in ("other.example", "localhost.example", "127.0.0.1.example", "a@localhost")),
    ],
)
def test_foreign_host_names_are_refused_on_loopback(front, host, status):
    assert call(front, "/health", Host=host).status == status


def test_wrong_origin_flags_are_refused_before_anything_starts(echo):
    for text in ("example.com", "https://example.com/app", "https://*.example.com", "null"):
        with pytest.raises(InvalidInputError, match="a scheme and a host"):
            parse_origin(text)
    with pytest.raises(InvalidInputError, match="--web-port"), serve(echo, allow_origins=["*"]):
        pass


def test_the_body_limit_is_enforced_before_the_body_has_arrived(front):
    with opened(front, head("/detect/narrow", "Content-Length: 100001")) as connection:
        assert answer_on(connection).status == 413
    form = b'--x\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n'
    for kind, start in (("image/png", b"."), ("multipart/form-data; boundary=x", form)):
        lines = "Transfer-Encoding: chunked", f"Content-Type: {kind}"
        with opened(front, head("/detect/narrow", *lines)) as connection:
            for piece in (start, *[bytes(50_000)] * 4):
                connection.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
            assert "100,000 bytes" in answer_on(connection).json["error"]
    assert call(front, "/detect/narrow", bytes(5_000_000)).status == 413
    assert call(front, "/detect/narrow", PHOTO.ljust(100_000, b"\0")).status == 200
    assert call(front, "/detect", PHOTO, Content_Encoding="gzip").status == 415


def test_endless_headers_and_other_protocols_are_refused(front):
    with opened(front, b"GET / HTTP/1.1\r\nCookie: " + b"x" * (64 << 10)) as connection:
        assert answer_on(connection).status == 431
    with opened(front, b"\x16\x03\x01 hello") as connection:
        assert "TLS" in answer_on(connection).json["error"]


def test_slow_senders_time_out_and_hold_up_no_one(front):
    upload = head("/detect/narrow", "Content-Length: 90000")
    with contextlib.ExitStack() as stack:
        silent, half_a_head, refused, *uploads = (
            stack.enter_context(opened(front, start))
            for start in (b"", upload[:30], upload.replace(b"narrow", b"absent"), *[upload + b"."] * 8)
        )
        assert answer_on(refused).status == 404
        assert call(front, "/detect/narrow", PHOTO).status == 200
        with contextlib.suppress(ConnectionError):
            while True:
                for connection in (half_a_head, refused, uploads[0]):
                    connection.sendall(b"x")
                time.sleep(0.2)
        assert [answer_on(connection).status for connection in uploads] == [408] * 8
        for connection in (silent, half_a_head, refused):
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(1) == b""


def test_overload_is_refused_at_once_and_spares_other_detectors(front):
    places = 3 * len(front_processes(None))
    with ThreadPoolExecutor(places + 1) as pool:
        with held(front.repository, "narrow_fused"):
            calls = [pool.submit(call, front, "/detect/narrow", PHOTO) for _ in range(places + 1)]
            refusal = next(as_completed(calls)).result()
            assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
            assert call(front, "/detect", PHOTO).status == 200
        assert {each.result().status for each in calls} == {200, 503}
    assert call(front, "/detect/narrow", PHOTO).status == 200


def test_memory_is_shared_out_and_given_back():
    shared = capacity.Capacity()
    with shared.memory() as first, shared.memory() as second:
        first(capacity.MOST_BYTES)
        first(1)
        with pytest.raises(OverloadedError):
            second(1)
    with shared.memory() as first, shared.memory() as second:
        first(capacity.MOST_BYTES - 1)
        second(1)


def test_the_front_is_supervised_and_drained_with_triton(toy_model, tmp_path):
    serving = {"instances": 1, "decoding_processes": 0}
    repository = gated_repository(toy_model, tmp_path / "models", name="only", serving=serving)
    write_certificate(tmp_path)
    flags = "--web-port=0", "--drain-seconds=200", f"--grpc-tls={tmp_path}"
    with running(boxcar("serve", repository, *FREE_PORTS, *flags)) as server, ThreadPoolExecutor() as pool:
        pid = server.process.pid
        for process in front_processes(pid):
            process.kill()
        assert labels_in(call(server, "/detect", PHOTO).json) == ["red"]

        with held(repository, "only_fused"):
            answers = [pool.submit(call, server, "/detect", PHOTO)]
            while not waiting_requests(server, "only_fused"):
                answers.append(pool.submit(call, server, "/detect", PHOTO))
                time.sleep(0.2)
            processes_of(pid, "only_fused")[0].kill()
            wait_until(lambda: call(server, "/health").status == 503)
        assert {answer.result().status for answer in answers} == {200}

        processes = front_processes(pid)
        lines = f"Content-Length: {len(PHOTO)}", "Expect: 100-continue"
        with opened(server, head("/detect", *lines)) as uploading:
            assert b"100 Continue" in uploading.recv(100)
            server.process.terminate()
            wait_until(lambda: fetch(server.web_url + "/health")[0] is None)
            uploading.sendall(PHOTO)
            assert labels_in(answer_on(uploading).json) == ["red"]
        assert server.process.wait() == 0
        assert not any(process.is_running() for process in processes)
