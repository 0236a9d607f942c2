import io
import json
import subprocess
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from boxcar import BoxcarError, Client
from boxcar.results.records import frame_record
from boxcar_build.serving.web.description import Detection, Result
from support.answers import encode
from support.commands import activated, tool
from support.pages import blocks
from support.toy import toy_frame
from support.web import KEY, MARKED_UP_LABELS, call, curl, labels_in

RED, GREEN, BLUE = MARKED_UP_LABELS
FRAME = toy_frame((1, 1, 0, 0.9), (3, 5, 1, 0.6), (6, 2, 2, 0.4), scale=2)
PHOTO = encode(FRAME)


@pytest.fixture(scope="module")
def expected(front):
    with Client(front.grpc_url, api_key=KEY) as client:
        return client.detect(PHOTO)


@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        (["-F", "file=@föto 1.png"], "föto 1.png"),
        (["-F", "image=@föto 1.png", "-H", "Transfer-Encoding: chunked"], "föto 1.png"),
        (["--data-binary", "@föto 1.png"], "upload"),
        (["--data-binary", "@föto 1.png", "-H", "Expect: 100-continue", "--http2"], "upload"),
    ],
)
def test_curl_gets_the_object_of_a_json_line(front, expected, tmp_path, arguments, source):
    (tmp_path / "föto 1.png").write_bytes(PHOTO)
    record = curl(*arguments, f"{front.web_url}/detect", cwd=tmp_path)
    assert record == frame_record(expected, source=source)
    assert labels_in(record) == [RED, GREEN, BLUE]
    assert record.keys() == Result.model_fields.keys()
    assert record["detections"][0].keys() <= Detection.model_fields.keys()


@pytest.mark.parametrize(
    ("query", "labels"),
    [
        ("score=0.5", [RED, GREEN]),
        ("score_threshold=0.7&iou=", [RED]),
        ("score=0.7,2=0.3", [RED, BLUE]),
        ("roi=0,0,64,64&max_detections=1", [RED]),
        ("roi=64,0,128,64&max_detections=1", [GREEN]),
        ("max-detections=2", [RED, GREEN]),
        ("classes=red,2", [RED, BLUE]),
        (f"classes={quote(BLUE)}&classes=1", [GREEN, BLUE]),
    ],
)
def test_options_are_query_parameters(front, query, labels):
    assert labels_in(call(front, f"/detect/narrow?{query}", PHOTO).json) == labels


def test_the_manuals_curl_commands(front, tmp_path):
    tool("curl")
    (tmp_path / "photo.jpg").write_bytes(PHOTO)
    (tmp_path / ".curlrc").write_text(f'header = "boxcar-key: {KEY}"\nnoproxy = "*"\nfail\n')
    script = "".join(code for language, code in blocks("docs/web.md", "Send a photo") if language == "sh")
    command = ["bash", "-ec", script.replace("localhost:8003", front.web_url)]
    printed = subprocess.check_output(command, cwd=tmp_path, env=activated(CURL_HOME=str(tmp_path)))
    assert [labels_in(json.loads(line)) for line in printed.splitlines()] == [
        [RED, GREEN, BLUE],
        [RED, GREEN],
    ]
    assert Image.open(tmp_path / "annotated.jpg").size == FRAME.shape[1::-1]


def test_tiles_are_those_of_the_client(front):
    with Client(front.grpc_url, api_key=KEY) as client:
        tiled = client.detect(PHOTO, tile=64, overlap=0.5)
    assert call(front, "/detect?tile=64&overlap=0.5", PHOTO).json == frame_record(tiled, source="upload")


def test_a_forms_other_fields_are_options_too(front, tmp_path):
    (tmp_path / "a.png").write_bytes(PHOTO)
    record = curl("-F", "file=@a.png", "-F", "score=0.7", f"{front.web_url}/detect?masks=false", cwd=tmp_path)
    assert labels_in(record) == [RED]
    assert "mask" not in record["detections"][0]


def test_the_annotated_picture(front, expected):
    answer = call(front, "/detect?format=jpg", PHOTO)
    picture = Image.open(io.BytesIO(answer.content))
    assert (answer.headers["content-type"], picture.format) == ("image/jpeg", "JPEG")
    error = np.abs(np.asarray(picture, int) - expected.draw(FRAME)).mean()
    assert error < np.abs(np.asarray(picture, int) - FRAME).mean() / 3


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/detect", b"not a picture", 400, "not a JPEG"),
        ("/detect", PHOTO[:-200], 400, "truncated"),
        ("/detect?format=jpg", PHOTO[:-200], 400, "truncated"),
        ("/detect?format=jpg", encode(np.zeros((1, 70_000), np.uint8)), 400, "leave out format"),
        ("/detect", b"", 400, "curl -F"),
        ("/detect", b'{"url": "photo.jpg"}', 400, "no URL is fetched"),
        ("/detect", PHOTO.replace(b"\0", b""), 400, "--data-binary"),
        ("/detect?score=high", PHOTO, 400, "from 0 to 1"),
        ("/detect?score=cat=0.5", PHOTO, 400, "no class 'cat'"),
        ("/detect?roi=1,2,3", PHOTO, 400, "four numbers"),
        ("/detect?roi=500,500,600,600", PHOTO, 400, "roi"),
        ("/detect?tile=1", PHOTO, 400, "tile must be"),
        ("/detect?overlap=0.2&tile=64", b"not a picture", 400, "not a JPEG"),
        ("/detect?iou=nan", PHOTO, 400, "from 0 to 1"),
        ("/detect?max_detections=1.5", PHOTO, 400, "max_detections"),
        ("/detect?score=0.1&score=0.2", PHOTO, 400, "twice"),
        ("/detect?classes=rde", PHOTO, 400, "nearest labels are red"),
        ("/detect?url=photo.jpg", PHOTO, 400, "no parameter 'url'"),
        ("/detect?format=gif", PHOTO, 400, "'json' or 'jpg'"),
        ("/detect/detector_fused", PHOTO, 404, "/detect/detector or /detect/narrow"),
        ("/detect", None, 405, "POST /detect"),
        ("/page/../app.py", None, 404, "openapi.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_are_json_that_names_the_cause(front, path, body, status, words):
    answer = call(front, path, body)
    assert answer.status == status
    assert words in answer.json["error"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (["file=a.png"], "no whole file"),
        (["a=@a.png", "b=@a.png"], "Too many files"),
        (["f=@a.png", "x=1"], "'x'"),
    ],
)
def test_a_wrong_form_is_explained(front, tmp_path, fields, words):
    (tmp_path / "a.png").write_bytes(PHOTO)
    arguments = [word for field in fields for word in ("-F", field)]
    assert words in curl(*arguments, f"{front.web_url}/detect", cwd=tmp_path)["error"]


@pytest.mark.parametrize("kind", ["multipart/form-data", "multipart/form-data; boundary=x"])
def test_a_file_that_is_only_called_a_form_is_refused(front, kind):
    assert call(front, "/detect", PHOTO, Content_Type=kind).status == 400


def test_models_health_and_description(front):
    detector, narrow = call(front, "/models").json["models"]
    assert (detector["name"], detector["labels"], detector["masks"]) == ("detector", [RED, GREEN, BLUE], True)
    assert (narrow["max_bytes"], narrow["defaults"]["score"]) == (100_000, 0.25)
    assert call(front, "/health", key=None).json == {"ready": True}

    described = call(front, "/openapi.json", key=None).json
    assert described["paths"].keys() == {"/detect", "/detect/{name}", "/models", "/health"}
    operation = described["paths"]["/detect/{name}"]["post"]
    names = [parameter["name"] for parameter in operation["parameters"]]
    assert len(names) == len(set(names))
    assert {"name", "score", "roi", "format", *detector["defaults"]} <= set(names)
    assert operation["responses"]["200"]["content"].keys() == {"application/json", "image/jpeg"}
    assert described["components"]["securitySchemes"]["key"]["name"] == "boxcar-key"


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_client_that_is_pointed_here_is_sent_to_the_grpc_port(front, scheme):
    client = Client(front.web_url.replace("http", scheme), api_key=KEY, connect_timeout_s=1)
    with pytest.raises(BoxcarError, match="gRPC port"), client:
        client.detect(PHOTO)
