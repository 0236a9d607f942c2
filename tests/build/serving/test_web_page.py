"""The page in headless Chromium, against real Triton."""

import base64
import json
import shlex
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from boxcar import Client
from support.answers import encode
from support.browser import chromium
from support.commands import activated
from support.toy import toy_frame
from support.video import write_video
from support.web import KEY, MARKED_UP_LABELS, labels_in

RED, GREEN, BLUE = MARKED_UP_LABELS
FRAME = toy_frame((1, 1, 0, 0.9), (3, 5, 1, 0.6), (6, 2, 2, 0.4), scale=10)
NAME = '<b>it\'s $(my); "photo".png'
DESKTOP = {"viewport": {"width": 1280, "height": 990}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, front):
    """Every visit must load nothing from elsewhere, raise no error and open no alert."""
    surprises = []

    def visit(device=DESKTOP, key=KEY):
        page = browser.new_context(**device, permissions=["clipboard-read"]).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: surprises.append(dialog.message))
        page.on("console", lambda line: "Security Policy" in line.text and surprises.append(line.text))
        page.on("request", lambda request: front.web_url in request.url or surprises.append(request.url))
        page.goto(front.web_url)
        enter_key(page, key)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert surprises == []


def enter_key(page, key):
    page.get_by_label("API key", exact=True).fill(key)
    page.keyboard.press("Enter")


def upload(page, content=None, name=NAME):
    with page.expect_file_chooser() as choosing:
        page.get_by_role("button", name="Choose a photo").click()
    choosing.value.set_files({"name": name, "mimeType": "image/png", "buffer": content or encode(FRAME)})


def expect_found(page, labels):
    expect(page.locator("#found .label")).to_have_text(labels)
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")


def on_screen(page, x, y):
    box = page.locator("#overlay").bounding_box()
    return box["x"] + x * box["width"] / len(FRAME), box["y"] + y * box["height"] / len(FRAME)


def draw(page, tool, start, end):
    page.get_by_role("button", name=tool, exact=True).click()
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end))
    page.mouse.up()


def copied(page, language):
    page.get_by_role("button", name=language, exact=True).click()
    page.get_by_role("button", name="Copy").click()
    return page.evaluate("navigator.clipboard.readText()")


def run(script, folder):
    environment = activated(BOXCAR_API_KEY=KEY, no_proxy="*")
    done = subprocess.run(script, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, script + done.stderr
    return done.stdout


def test_a_wrong_key_a_bad_file_and_then_a_photo(visit):
    page = visit(key="wrong")
    expect(page.get_by_role("alert")).to_have_text("That key is wrong.")
    enter_key(page, KEY)
    upload(page, b"not a picture")
    expect(page.get_by_role("alert")).to_contain_text("Not a JPEG")
    upload(page)
    expect_found(page, [RED, GREEN, BLUE])
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_role("status")).to_contain_text("ms to detect")
    expect(page.get_by_role("status")).to_contain_text(f"{NAME} · 640 × 640")

    page.get_by_label("Model").select_option("narrow")
    upload(page, bytes(100_001))
    expect(page.get_by_role("alert")).to_contain_text("limit of 100,000 bytes")
    expect_found(page, [])


def test_masks_are_painted_where_the_client_puts_them(visit, front):
    page = visit()
    upload(page, encode(FRAME, "TIFF"), "a browser cannot show.tif")
    expect_found(page, [RED, GREEN, BLUE])
    assert page.locator("#photo").evaluate("photo => photo.naturalWidth") == 640
    alpha = page.locator("#overlay").evaluate(
        "canvas => canvas.getContext('2d').getImageData(0, 0, 640, 640)"
        ".data.filter((_, at) => at % 4 == 3).join()"
    )
    alpha = np.array(alpha.split(","), int).reshape(640, 640)
    with Client(front.grpc_url, api_key=KEY) as client:
        found = client.detect(FRAME)
    is_clear = alpha < 200  # of outlines and labels
    np.testing.assert_array_equal((alpha == 115)[is_clear], found.full_masks().any(axis=0)[is_clear])
    assert (alpha == 115).sum() > 5000
    for left, top, _, bottom in found.boxes_xyxy.astype(int):
        assert alpha[(top + bottom) // 2, left] == 255


def test_what_is_copied_does_what_the_page_shows(visit, tmp_path):
    (tmp_path / NAME).write_bytes(encode(FRAME))
    page = visit()
    upload(page)
    expect_found(page, [RED, GREEN, BLUE])
    page.get_by_label("Score").fill("0.5")
    expect_found(page, [RED, GREEN])
    page.get_by_label("Score").fill("0.3")
    page.get_by_role("button", name=BLUE).click()
    expect_found(page, [BLUE])
    page.get_by_label("Classes").fill("Red")
    page.keyboard.press("Enter")
    expect_found(page, [RED, BLUE])
    draw(page, "Region", (320, 630), (0, 310))
    expect(page.get_by_label("region", exact=True)).to_have_value("320,630,0,310")
    expect(page.locator("#found .label", has_text=RED)).to_have_count(0)
    whole = page.locator("#found .label").all_text_contents()
    page.get_by_label("Look in tiles").check()
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    shown = page.locator("#found .label").all_text_contents()
    assert set(shown) == set(whole) == {BLUE}
    assert len(shown) > len(whole)

    assert labels_in(json.loads(run(copied(page, "curl"), tmp_path))) == shown
    assert labels_in(json.loads(run(copied(page, "Command") + " --json -", tmp_path))) == shown
    assert run(shlex.join(["python", "-c", copied(page, "Python")]), tmp_path).count(BLUE) == len(shown)


def test_a_drawn_line_counts_what_crosses_it(visit, tmp_path):
    write_video(tmp_path / "video.mp4", [toy_frame((3, step // 4, 0, 1.0), scale=10) for step in range(32)])
    page = visit()
    upload(page)
    expect_found(page, [RED, GREEN, BLUE])
    draw(page, "Line", (320, 40), (320, 600))
    command = copied(page, "Command")
    assert "--line line1=320,40,320,600" in command
    run(command + " --events events.jsonl", tmp_path)
    assert [json.loads(line)["name"] for line in (tmp_path / "events.jsonl").read_text().splitlines()] == [
        "line1"
    ]
    assert run(shlex.join(["python", "-c", copied(page, "Python")]), tmp_path).count("line1") == 1


def test_the_keyboard_alone_tries_a_sample_and_draws_a_zone(visit):
    page = visit()
    expect(page.locator("#code")).to_contain_text("curl")
    page.get_by_role("button", name="Choose a photo").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("astronaut.png · 512 × 512")
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    for key in ("Shift+Tab", "Enter", "Enter", "ArrowRight", "Enter", "ArrowDown", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#code")).to_contain_text("--zone zone1=256,256,269,256,269,269")
    expect(page.get_by_role("button", name="Zone", exact=True)).to_be_focused()
    page.get_by_label("zone1", exact=True).fill("1, 2, 300, 4, 5, 60")
    page.keyboard.press("Enter")
    expect(page.locator("#code")).to_contain_text("--zone zone1=1,2,300,4,5,60")


@pytest.mark.parametrize(
    "event",
    ["new DragEvent('drop', {dataTransfer: data})", "new ClipboardEvent('paste', {clipboardData: data})"],
)
def test_a_photo_is_dropped_or_pasted(visit, event):
    page = visit()
    script = f"""text => {{
      const data = new DataTransfer();
      data.items.add(new File([Uint8Array.from(atob(text), (each) => each.charCodeAt(0))], "a.png"));
      document.dispatchEvent({event});
    }}"""
    page.evaluate(script, base64.b64encode(encode(FRAME)).decode())
    expect_found(page, [RED, GREEN, BLUE])


def test_on_a_phone_it_fits_and_two_taps_draw_a_line(visit):
    page = visit(PHONE)
    upload(page, name="long " * 40 + ".png")
    expect_found(page, [RED, GREEN, BLUE])
    page.get_by_role("button", name="Line", exact=True).tap()
    for point in ((100, 100), (500, 300)):
        page.touchscreen.tap(*on_screen(page, *point))
    numbers = page.get_by_label("line1", exact=True).input_value().split(",")
    np.testing.assert_allclose(list(map(int, numbers)), [100, 100, 500, 300], atol=3)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
