"""Writes api.md and commands.md from the code: `python docs/generate.py`."""

import ast
import importlib
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

import boxcar
import boxcar_build
import boxcar_cli
import boxcar_server
from boxcar.contract.parameters import ParameterOptions
from boxcar.transport.options import Options
from boxcar_build.serving.server import Server

NOTICE = "<!-- docs/generate.py writes this page from the code. -->"
WIDTH = 110

API = """# Python reference

This page is for looking up a public Python name. Each section links to the page that shows it in use. Only
the names on this page are public, with `boxcar_server.model`, which built repositories import. Of a spec
object, only the attributes that are [keys of `boxcar.yaml`](building.md#boxcaryaml) are public."""

COMMANDS = """# Command reference

This page is for looking up a command's arguments and flags. `boxcar COMMAND --help` prints the same, and
`boxcar --version` prints the version. `detect` and `eval` work with a running server on the plain install.
All else needs the `[server]` extra."""

VARIABLES = """## Environment variables

| Variable | Meaning |
|---|---|
| `BOXCAR_API_KEY` | The key that a server requires, and that a client sends |
| `BOXCAR_CACHE` | The folder of [the cache](building.md#caches) |

Compose has [variables of its own](deployment.md#docker-compose)."""

CALLS = ("Client", "AsyncClient")
RESULTS = ("Detections", "ModelInfo")
STREAMS = ("Stream", "Result", "SourceStats")
ANALYTICS = ("Tracker", "Line", "Zone", "Event")
MADE_BY_USERS = (*CALLS, "Detections", "Tracker", "Line", "Zone")
GUIDES = {
    "demo": "../README.md",
    "build": "building.md",
    "serve": "deployment.md",
    "detect": "detect.md",
    "eval": "evaluation.md",
    "verify": "verify.md",
    "doctor": "troubleshooting.md",
    "bench": "bench.md",
}


def table(*rows: tuple[str, ...]) -> str:
    head, *body = (
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows
    )
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def paragraphs(thing: Any) -> Iterator[str]:
    """A docstring as Markdown. A paragraph that is laid out with spaces keeps its layout."""
    for text in (ast.get_docstring(source_of(thing)) or "").split("\n\n"):
        yield f"```text\n{text}\n```" if "  " in text else text


def source_of(thing: Any) -> Any:
    """The syntax tree of a class or a function, which may be indented."""
    source = inspect.getsource(thing)
    is_indented = source.startswith(" ")
    tree: Any = ast.parse("if True:\n" + source if is_indented else source).body[0]
    return tree.body[0] if is_indented else tree


def signature(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    shown = [each.replace(annotation=each.empty) for each in given if not re.match("_|self$", each.name)]
    text = "await " * inspect.iscoroutinefunction(function) + name + str(inspect.Signature(shown))
    if returned := inspect.isfunction(function) and source_of(function).returns:
        text += f" -> {ast.unparse(returned)}"
    if len(text) > WIDTH:
        lines = [""]
        for part in re.split(r"(?<=,) ", text):
            if len(lines[-1]) + len(part) >= WIDTH:
                lines.append("   ")
            lines[-1] += f" {part}"
        text = "\n".join(lines).strip()
    return f"```text\n{text}\n```"


def type_of(annotation: ast.expr, kind: type) -> str:
    """The name of a choice among literals gives way to those literals."""

    def spelled_out(name: re.Match[str]) -> str:
        value = getattr(inspect.getmodule(kind), name[0], None)
        return " | ".join(map(repr, get_args(value))) if get_origin(value) is Literal else name[0]

    return "`" + re.sub(r"\w+", spelled_out, ast.unparse(annotation)) + "`"


def is_public_property(node: ast.FunctionDef) -> bool:
    decorators = map(ast.unparse, node.decorator_list)
    return not node.name.startswith("_") and any(name.endswith("property") for name in decorators)


def attributes(kind: type) -> Iterator[tuple[str, str, str]]:
    """Each public field and property, with its type and the docstring below it."""
    for node, following in itertools.pairwise([*source_of(kind).body, None]):
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            has_docstring = isinstance(following, ast.Expr)
            yield f"`{name}`", type_of(node.annotation, kind), following.value.value if has_docstring else ""
        elif isinstance(node, ast.FunctionDef) and is_public_property(node):
            yield f"`{node.name}`", type_of(node.returns, kind), ast.get_docstring(node) or ""


def of_function(name: str, function: Any, level: str = "###") -> Iterator[str]:
    yield from (f"{level} `{name}`", signature(name.rpartition(".")[2], function), *paragraphs(function))


def of_class(kind: type) -> Iterator[str]:
    yield f"### `{kind.__name__}`"
    if kind.__name__ in MADE_BY_USERS:
        yield signature(kind.__name__, kind)
    yield from paragraphs(kind)
    if rows := list(attributes(kind)):
        yield table(("Attribute", "Type", "Meaning"), *rows)
    for name, member in vars(kind).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            yield from of_function(f"{kind.__name__}.{name}", member, "####")


def of_classes(names: tuple[str, ...]) -> Iterator[str]:
    for name in names:
        yield from of_class(getattr(boxcar, name))


def api() -> Iterator[str]:
    yield API
    yield "## Calling a detector\n\nImport these from `boxcar`. See [the Python client](client.md)."
    yield from of_classes(CALLS)
    yield "### Options of a call\n\nAn option that is absent or `None` has the model's default."
    yield table(("Option", "Type", "Meaning"), *attributes(ParameterOptions), *attributes(Options))
    yield "## Results\n\nImport these from `boxcar`. See [detections](detections.md)."
    yield from of_classes(RESULTS)
    yield "## Streams\n\nImport these from `boxcar`. See [video and cameras](streams.md)."
    yield from of_classes(STREAMS)
    yield "## Tracking and counting\n\nImport these from `boxcar`. See [tracks and counts](analytics.md)."
    yield from of_classes(ANALYTICS)
    yield "## Errors\n\nImport these from `boxcar`."
    errors = [getattr(boxcar, name) for name in boxcar.__all__ if name.endswith("Error")]
    rows = [
        (f"`{kind.__name__}`", ", ".join(f"`{base.__name__}`" for base in kind.__bases__), kind.__doc__)
        for kind in sorted(errors, key=lambda kind: inspect.getsourcelines(kind)[1])
    ]
    yield table(("Error", "Is a", "Meaning"), *rows)
    yield "## Building and serving\n\nSee [building](building.md) and [deployment](deployment.md)."
    for name in boxcar_build.__all__:
        yield from of_function(f"boxcar_build.{name}", getattr(boxcar_build, name))
    yield from of_class(Server)
    yield "## Operators\n\nSee [NMS and RoIAlign after your own engine](operators.md)."
    for name in boxcar_server.__all__:
        yield from of_function(f"boxcar_server.{name}", getattr(boxcar_server, name))


def usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()).strip("[]") + "..." * (parameter.nargs < 0)
        return name if parameter.required else f"[{name}]"
    flag = parameter.opts[0]
    return (
        flag if parameter.is_flag else f"{flag} {parameter.metavar or parameter.name.upper().split('_')[-1]}"
    )


def default_of(parameter: Any) -> str:
    if isinstance(parameter.show_default, str):
        return f"`{parameter.show_default}`"
    if parameter.required:
        return "required"
    return "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"


def commands() -> Iterator[str]:
    yield COMMANDS
    for name in boxcar_cli.VERBS:
        app = typer.Typer(add_completion=False)
        app.command(name)(importlib.import_module(f"boxcar_cli.{name}").command)
        command = typer.main.get_command(app)
        needed = [each for each in command.params if each.required or each.param_type_name == "argument"]
        yield f"## boxcar {name}"
        yield f"`{' '.join(['boxcar', name, *map(usage, needed)])}`"
        yield f"{command.help} See [its guide]({GUIDES[name]})."
        rows = [(f"`{usage(each)}`", default_of(each), each.help or "") for each in command.params]
        yield table(("Argument", "Default", "Meaning"), *rows)
    yield VARIABLES


def pages() -> dict[str, str]:
    parts = {"api.md": api(), "commands.md": commands()}
    return {name: "\n\n".join(filter(None, [*page, NOTICE])) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
