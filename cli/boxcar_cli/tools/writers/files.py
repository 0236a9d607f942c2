"""The outputs that `boxcar detect` was asked for."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from boxcar.contract.extras import require
from boxcar.contract.wire import ModelInfo
from boxcar.sources.finding import Source
from boxcar.sources.stream import SourceStats
from boxcar_cli.tools.counting.totals import Totals
from boxcar_cli.tools.outputs import STDOUT, Outputs
from boxcar_cli.tools.writers.annotated import annotated_files
from boxcar_cli.tools.writers.events import event_lines, event_rows
from boxcar_cli.tools.writers.overlay import Overlay
from boxcar_cli.tools.writers.paths import AnnotatedPaths, LabelPaths
from boxcar_cli.tools.writers.records import coco_results, image_ids_of, json_lines
from boxcar_cli.tools.writers.tables import csv_rows
from boxcar_cli.tools.writers.text import Write
from boxcar_cli.tools.writers.yolo_labels import yolo_labels


class Files:
    """Making one claims every path, and fails if anything is in the way. Nothing is written yet."""

    def __init__(
        self,
        outputs: Outputs,
        sources: Sequence[Source],
        *,
        json: Path | None,
        csv: Path | None,
        coco_json: Path | None,
        events: Path | None,
        yolo: Path | None,
        save: Path | None,
    ) -> None:
        outputs.claim(json, csv, coco_json, events)
        self._outputs, self._json, self._csv, self._coco_json = outputs, json, csv, coco_json
        self._events = events
        self._labels = yolo and LabelPaths(outputs, sources, yolo)
        self._annotated = save and AnnotatedPaths(outputs, sources, save)
        self._pictures = [source.name for source in sources if source.kind == "picture"]
        self.use_stdout = STDOUT in (json, csv, coco_json, events)
        self.need_rles = bool(json or coco_json)
        self.need_masks = self.need_rles or bool(yolo or save)

    def writers(
        self, info: ModelInfo, stats: Mapping[str, SourceStats], totals: Totals
    ) -> list[AbstractContextManager[Write]]:
        """Each opens its files when it is entered."""
        outputs, writers = self._outputs, list[AbstractContextManager[Write]]()
        if self._json:
            writers.append(json_lines(outputs, self._json))
        if self._csv:
            writers.append(csv_rows(outputs, self._csv, rotated=info.rotated))
        if self._coco_json:
            writers.append(coco_results(outputs, self._coco_json, info.labels, image_ids_of(self._pictures)))
        if self._events:
            as_table = self._events.suffix.lower() == ".csv"
            writers.append((event_rows if as_table else event_lines)(outputs, self._events))
        if self._labels:
            require(*["cv2"] * bool(info.mask_size), job="tracing masks for --yolo")
            writers.append(yolo_labels(outputs, self._labels, info.labels))
        if self._annotated:
            writers.append(annotated_files(outputs, self._annotated, stats, Overlay(totals).draw))
        return writers
