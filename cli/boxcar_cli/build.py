"""`boxcar build`."""

import re
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from boxcar import InvalidInputError
from boxcar.contract.geometry import Resize
from boxcar.contract.wire import DEFAULT_NAME

_FILE = "What a model file cannot tell"


def _option(text: str, *choices: str, panel: str | None = None, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar or "|".join(choices) or None, rich_help_panel=panel)


def command(
    model: Annotated[
        str,
        typer.Argument(help="An ONNX file, a boxcar.yaml, hf://owner/repo/file.onnx or torchvision:NAME."),
    ],
    out: Annotated[Path, _option("The model repository. Its other models are kept.", metavar="DIR")],
    name: Annotated[str | None, _option(f"The detector's name; {DEFAULT_NAME} if not given.")] = None,
    family: Annotated[str | None, _option("How to read the head, where the file is ambiguous.")] = None,
    size: Annotated[str | None, _option("The network's input size.", "SIDE", "HEIGHTxWIDTH")] = None,
    max_batch: Annotated[int | None, _option("Frames in one request, and in one run of the engine.")] = None,
    max_detections: Annotated[int | None, _option("The most detections in one frame.")] = None,
    precision: Annotated[
        str | None, _option("The engine's precision.", "fp32", "fp16", "int8", "fp8")
    ] = None,
    calibrate: Annotated[
        str | None, _option("Pictures or videos that set the scales of int8 or fp8.", metavar="DIR")
    ] = None,
    sample: Annotated[
        list[str] | None,
        _option("Pictures or videos like those that the model will see. Repeatable.", metavar="DIR"),
    ] = None,
    head: Annotated[
        str | None, _option("The output to read, where the file has several heads.", metavar="OUTPUT")
    ] = None,
    topology: Annotated[
        str | None, _option("One Triton model, the default, or three.", "fused", "ensemble")
    ] = None,
    prefer_ensemble: Annotated[
        bool,
        typer.Option("--prefer-ensemble", help="The ensemble, unless the model or this machine needs fused."),
    ] = False,
    device: Annotated[str | None, _option("gpu never falls back.", "auto", "cpu", "gpu")] = None,
    backend: Annotated[
        str | None, _option("What runs the network: auto, tensorrt_plan, python or onnxruntime.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        _option("Add a model for batched-nms, efficient-nms or deepstream. Repeatable.", metavar="KIND"),
    ] = None,
    weights: Annotated[str | None, _option("For torchvision:NAME: a file, or the name of weights.")] = None,
    labels: Annotated[Path | None, _option("A label a line, or a dataset YAML.", panel=_FILE)] = None,
    mean: Annotated[str | None, _option("Taken from 0..255 pixels.", "M", "M,M,M", panel=_FILE)] = None,
    std: Annotated[str | None, _option("Divides what is left.", "S", "S,S,S", panel=_FILE)] = None,
    channels: Annotated[str | None, _option("The network's order.", "rgb", "bgr", panel=_FILE)] = None,
    resize: Annotated[str | None, _option(f"One of {', '.join(get_args(Resize))}.", panel=_FILE)] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that Boxcar did not write, or that changed.")
    ] = False,
) -> None:
    """Turn a model into a Triton model repository."""
    from boxcar_build import build

    keys = _given(
        name=name,
        family=family,
        weights=weights,
        labels=labels,
        input=_given(
            **_height_and_width(size),
            mean=_by_channel("--mean", mean),
            std=_by_channel("--std", std),
            channels=channels,
            resize=resize,
        ),
        limits=_given(max_batch=max_batch, max_detections=max_detections),
        precision=precision,
        calibrate=calibrate,
        sample=sample or None,
        head=_given(output=head),
        topology=topology,
        device=device,
        backend=backend,
        outputs=outputs or None,
    )
    spec = build(model, out, overwrite=overwrite, prefer_ensemble=prefer_ensemble, **keys)
    canvas = f"{spec.input.height} high and {spec.input.width} wide"
    typer.echo(f"built {spec.name}, {canvas}; its spec is {out / spec.name / 'boxcar.yaml'}")


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None and value != {}}


def _height_and_width(size: str | None) -> dict[str, str]:
    if size is None:
        return {}
    match = re.fullmatch(r"\s*(\d+)(?:\s*[xX×,]\s*(\d+))?\s*", size)
    if not match:
        raise InvalidInputError(f"--size takes a side or HEIGHTxWIDTH, such as 640 or 384x640, not {size!r}")
    return {"height": match[1], "width": match[2] or match[1]}


def _by_channel(flag: str, text: str | None) -> list[str] | None:
    if text is None:
        return None
    values = text.replace(",", " ").split()
    if len(values) not in (1, 3):
        raise InvalidInputError(f"{flag} takes one number, or three with commas between, not {text!r}")
    return values * (3 // len(values))
