"""Headless Chromium, driven by Playwright."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from support.commands import tool

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"), args=_QUIET)
        with contextlib.closing(browser):
            yield browser
