"""Precision against recall, a small plot for each class."""

import io
import math
import warnings

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxcar_cli.tools.evaluation.scoring import Accuracy, ClassAccuracy

MOST_CLASSES = 100
PANEL_INCHES = 2.6


def plot(accuracy: Accuracy, file_format: str) -> bytes:
    """The file, such as a "png". Of very many classes, those with the most instances are drawn."""
    classes = sorted(accuracy.per_class, key=lambda each: -each.instances)[:MOST_CLASSES]
    columns = math.ceil(math.sqrt(len(classes)))
    rows = math.ceil(len(classes) / columns)
    width, height = max(5, PANEL_INCHES * columns + 1), max(4, PANEL_INCHES * rows + 1.2)
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.9 / width, 0.8 / height, 1 - 0.2 / width, 1 - 0.9 / height, 0.2, 0.35)
    some = f", for {len(classes)} of {len(accuracy.per_class)} classes" * (
        len(accuracy.per_class) > len(classes)
    )
    figure.suptitle(f"Boxes at IoU 0.5, with the best threshold{some}", y=1 - 0.15 / height)
    figure.supxlabel("recall", y=0.15 / height)
    figure.supylabel("precision", x=0.15 / width)
    for number, each in enumerate(classes, start=1):
        _curve(figure.add_subplot(rows, columns, number), each)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the class id in each title stands in for missing letters
        figure.savefig(file := io.BytesIO(), format=file_format, dpi=100)
    return file.getvalue()


def _curve(axes: Axes, accuracy: ClassAccuracy) -> None:
    curve = accuracy.curve
    title = f"{accuracy.class_id}: {accuracy.label[:20]} (n = {accuracy.instances})"
    title += f"\nAP50 {accuracy.box_ap50:.2f}"
    title += "" if accuracy.threshold is None else f", threshold {accuracy.threshold:.3g}"
    axes.set_title(title, fontsize="small", parse_math=False)
    axes.set(xlim=(0, 1.04), ylim=(0, 1.04), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    axes.grid(alpha=0.3)
    if accuracy.threshold is not None:
        axes.step([0, *curve.recalls], [curve.precisions[0], *curve.precisions], where="pre")
        axes.plot(accuracy.recall, accuracy.precision, "o")
