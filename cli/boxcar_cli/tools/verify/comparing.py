"""Every frame through both detectors, and the report that comes of it."""

import dataclasses
from collections.abc import Iterable

from boxcar import Client, Detections
from boxcar_build.samples import Sample
from boxcar_cli.tools.verify.figures import canvas_picture, drawn_picture
from boxcar_cli.tools.verify.health import Health, published_differences
from boxcar_cli.tools.verify.matching import pair_up
from boxcar_cli.tools.verify.reference import Reference
from boxcar_cli.tools.verify.results import END_TO_END, STAGE_NAMES, Check, Figure, Report, StageResult
from boxcar_cli.tools.verify.served import Inside, Window
from boxcar_cli.tools.verify.stages import FrameCheck
from boxcar_cli.tools.verify.tolerances import TOLERANCES, Tolerance
from boxcar_server.arrays import Array
from boxcar_server.spec import BACKBONE, EIGHT_BIT, Precision

_UNSEEN = (
    "the server's steps cannot be called, as for a fused detector, so only its answers were compared. "
    "To see each stage, verify its repository where it runs, without --url: boxcar verify DIR"
)


@dataclasses.dataclass(frozen=True)
class Served:
    client: Client
    window: Window | None
    """None where only the public model can be reached."""
    description: str
    in_tf32: bool = False
    """Its FP32 layers round as FP16 does."""


def compare(reference: Reference, served: Served, samples: Iterable[Sample]) -> Report:
    stages = {key: StageResult(STAGE_NAMES[key]) for key in reference.stages}
    stages[END_TO_END] = StageResult(END_TO_END)
    health, figures, precision = Health(reference), [], reference.spec.precision
    for sample in samples:
        inside = served.window.look(sample.pixels) if served.window else None
        precision = _precision(reference, served, inside)
        checks, figure = _compare_frame(
            reference, served.client, sample, inside, TOLERANCES[precision], health
        )
        figures.append(figure)
        for key, check in checks.items():
            stages[key].checks.append((sample.name, check))
    warnings = health.warnings() + published_differences(reference.info, served.client.info)
    return Report(
        reference=f"{reference.description}, on onnxruntime",
        served=f"{served.description}, with the tolerances of {precision}",
        stages=list(stages.values()),
        warnings=warnings + ([] if served.window else [_UNSEEN]),
        figures=figures,
    )


def _precision(reference: Reference, served: Served, inside: Inside | None) -> Precision:
    """The server's tensors show whether it runs in FP32 or FP16, but not whether it has 8-bit layers."""
    stated = reference.spec.precision
    if reference.is_quantised and stated not in EIGHT_BIT:  # A GPU computes it in float.
        return "int8"
    if inside is None or stated in EIGHT_BIT:
        return stated
    return "fp16" if inside.half or served.in_tf32 else "fp32"


def _compare_frame(
    reference: Reference,
    client: Client,
    sample: Sample,
    inside: Inside | None,
    tolerance: Tolerance,
    health: Health,
) -> tuple[dict[str, Check], Figure]:
    frame = sample.pixels
    check, got = FrameCheck(reference, client.info, frame, tolerance), client.detect(frame)
    health.watch(check.expected)
    checks = check.stages(inside) if inside else {}
    whole = check.end_to_end(got, None if inside else client.detect(frame, iou=1, masks=False))
    if whole.outliers and not inside and _fits_swapped_channels(reference, frame, got, tolerance):
        hint = "these are the model's answers for the picture with red and blue swapped"
        whole = dataclasses.replace(whole, outliers=(hint, *whole.outliers))
    expected, canvases = reference.kept(check.expected), []
    if inside and checks.get("letterbox", Check()).faults:
        (name,) = reference.spec.networks[BACKBONE].inputs
        canvases = [
            canvas_picture(side[name][0], reference.spec.input) for side in (check.expected, inside.tensors)
        ]
    drawn = drawn_picture(expected, frame), drawn_picture(got, frame)
    figure = Figure(sample.name, drawn, (len(expected), len(got)), whole.unmatched, tuple(canvases))
    return {**checks, END_TO_END: whole}, figure


def _fits_swapped_channels(reference: Reference, frame: Array, got: Detections, tolerance: Tolerance) -> bool:
    swapped = reference.kept(reference.trace(frame[..., ::-1]))
    return 0 < len(got) == len(swapped) == len(pair_up(swapped, got, tolerance))
