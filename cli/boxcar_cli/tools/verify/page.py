"""The report as one HTML page that needs no other file. It is built as a tree, so all text is escaped."""

import base64
import importlib.resources
from xml.etree.ElementTree import Element, SubElement, tostring

from boxcar_cli.tools.verify.explaining import Unmatched
from boxcar_cli.tools.verify.results import Figure, Report, StageResult

_MOST_LISTED = 50
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SIDES = ("Reference", "Served")


def report_page(report: Report) -> bytes:
    page = Element("html", lang="en")
    head = _add(page, "head")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", f"boxcar verify: {report.conclusion}")
    _add(head, "style", importlib.resources.files(__package__).joinpath("page.css").read_text())
    body = _add(page, "body")
    _add(body, "h1", report.conclusion, kind="differs" if report.first_difference else "agrees")
    for side, text in zip(_SIDES, (report.reference, report.served), strict=True):
        _add(_add(body, "p", kind="side"), "b", f"{side}: ").tail = text
    for warning in report.warnings:
        _add(body, "p", f"Warning: {warning}", kind="warning")
    table = _add(body, "table")
    for stage in report.stages:
        _add_stage(table, stage)
    for figure in report.figures:
        _add_figure(_add(body, "section"), figure)
    return ("<!doctype html>\n" + tostring(page, "unicode", method="html")).encode(errors="replace")


def _add_stage(table: Element, stage: StageResult) -> None:
    row = _add(table, "tr")
    _add(row, "th", stage.name)
    _add(row, "td", stage.status, kind=stage.status.replace(" ", "-"))
    cell = _add(row, "td", stage.summary)
    if problems := stage.problems:
        details = _add(cell, "details")
        _add(details, "summary", problems[0][1])
        _add_list(details, "ul", [f"{frame}: {text}" for frame, text in problems])


def _add_figure(section: Element, figure: Figure) -> None:
    _add(section, "h2", figure.name)
    pair = _add(section, "div", kind="pair")
    for side, jpeg, count, missing in zip(_SIDES, figure.drawn, figure.counts, (True, False), strict=True):
        frame = _add_picture(pair, jpeg, f"{side}: {count} {'box' if count == 1 else 'boxes'}")
        for number, unmatched in enumerate(figure.unmatched[:_MOST_LISTED], 1):
            if unmatched.missing == missing:
                _mark(frame, number, unmatched)
    _add_list(section, "ol", [str(unmatched) for unmatched in figure.unmatched])
    if figure.canvases:
        pair = _add(section, "div", kind="pair")
        for side, jpeg in zip(_SIDES, figure.canvases, strict=True):
            _add_picture(pair, jpeg, f"{side}: the network's input")


def _add_picture(parent: Element, jpeg: bytes, caption: str) -> Element:
    figure = _add(parent, "figure")
    _add(figure, "figcaption", caption)
    frame = _add(figure, "div", kind="frame")
    _add(frame, "img", src="data:image/jpeg;base64," + base64.b64encode(jpeg).decode(), alt=caption)
    return frame


def _mark(frame: Element, number: int, unmatched: Unmatched) -> None:
    height, width = unmatched.box.size_hw
    left, top, right, bottom = unmatched.box.boxes_xyxy[0] / ([width, height] * 2)
    place = f"inset: {top:.2%} {1 - right:.2%} {1 - bottom:.2%} {left:.2%}"
    mark = _add(
        frame, "div", kind=f"mark {unmatched.verdict.name.lower()}", style=place, title=str(unmatched)
    )
    _add(mark, "span", str(number))


def _add_list(parent: Element, tag: str, lines: list[str]) -> None:
    listed = _add(parent, tag)
    for line in lines[:_MOST_LISTED]:
        _add(listed, "li", line)
    if len(lines) > _MOST_LISTED:
        _add(parent, "p", f"and {len(lines) - _MOST_LISTED} more")


def _add(parent: Element, tag: str, text: str = "", *, kind: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {"class": kind} if kind else {}, **attributes)
    element.text = text
    return element
