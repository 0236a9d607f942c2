import numpy as np
import pytest
from PIL import Image

from boxcar import InvalidInputError
from boxcar.sources.finding import find_sources

FRAME = np.zeros((4, 4, 3), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day [1]/deep").mkdir(parents=True)
    for name in ("f10.JPG", "f2.png", "._f2.png", "notes.txt", "door.MOV", "deep/café.jpg"):
        (tmp_path / "day [1]" / name).touch()
    return tmp_path / "day [1]"


def found(sources):
    return [(source.name.removeprefix("day [1]/"), source.kind) for source in find_sources(sources)]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ("day [1]", [("door.MOV", "video"), ("f2.png", "picture"), ("f10.JPG", "picture")]),
        ("**/*.jpg", [("deep/café.jpg", "picture")]),
        (["day [1]/f2.png"] * 2, [("f2.png", "picture"), ("f2.png#2", "picture")]),
        ([0, "1", "/dev/video2"], [(f"webcam{number}", "webcam") for number in range(3)]),
        ("https://cam.test/a.JPG?size=2", [("https://cam.test/a.JPG?size=2", "picture")]),
        ({"gate": "rtsp://cam.test/1", "yard": [FRAME]}, [("gate", "url"), ("yard", "frames")]),
        (["gone.mp4", "*.avi", ""], [("gone.mp4", "broken"), ("*.avi", "broken"), ("", "broken")]),
        (FRAME, [("frames", "frames")]),
        (np.stack([FRAME] * 2), [("frames", "frames")]),
        ([iter([FRAME]), [FRAME, FRAME]], [("frames", "frames"), ("frames#2", "frames")]),
        ([], []),
    ],
)
def test_what_users_name_becomes_sources(sources, expected):
    assert found(sources) == expected


def test_a_folder_s_other_files_are_read_or_counted(folder, caplog):
    for name in ("a.dav", "b.264", "c.VOB", "d.jp2", "e.ppm", "f.ppm"):
        (folder / name).touch()
    assert found("day [1]")[:3] == [("a.dav", "video"), ("b.264", "video"), ("c.VOB", "video")]
    assert "skipped 4 files" in caplog.text and "(2 .ppm, 1 .jp2, 1 .txt)" in caplog.text


def test_a_picture_without_a_suffix_is_known_by_its_content():
    Image.fromarray(FRAME).save("download", "PNG")
    assert found("download") == [("download", "picture")]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_list_is_read_as_people_save_it(folder, encoding, newline):
    lines = ["f2.png", "", "# the yard", '  "deep/*.jpg" ', "rtsp://cam.test/1", "day [1]/door.MOV"]
    (folder / "list.txt").write_bytes(newline.join(lines).encode(encoding))
    names = [name for name, _ in found("day [1]/list.txt")]
    assert names == ["f2.png", "deep/café.jpg", "rtsp://cam.test/1", "door.MOV"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [("a.jpg".encode("utf-16"), "UTF-8"), (b"\n", "names no sources"), (b"list.txt", "cannot name another")],
)
def test_an_unusable_list_says_why(folder, content, problem):
    (folder / "list.txt").write_bytes(content)
    (source,) = find_sources(folder / "list.txt")
    assert source.kind == "broken"
    assert problem in source.target


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@cam.test/1",
        "rtsp://admin:a@hunter2/#?@cam.test:554/1",
        "http://cam.test/live?user=admin&Password=hunter2&channel=1",
        "rtsp://cam.test/user=admin_password=hunter2_channel=1",
        "admin:hunter2@cam.test/1",
        "rtsp:/admin:hunter2@cam.test/1",
    ],
)
def test_names_hold_no_password(url):
    (source,) = find_sources(url)
    assert "cam.test" in source.name
    assert "hunter2" not in source.name + repr(source)


def test_other_types_are_refused():
    with pytest.raises(InvalidInputError, match="got float"):
        find_sources([1.5])
