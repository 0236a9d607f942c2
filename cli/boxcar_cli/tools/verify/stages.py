"""One frame through both detectors. Each stage of the reference gets the input that the server's had."""

import dataclasses

import numpy as np

from boxcar import Detections
from boxcar.contract.parameters import read_parameters
from boxcar.contract.wire import ModelInfo
from boxcar_cli.tools.verify.explaining import Comparison, Grounds
from boxcar_cli.tools.verify.matching import pair_up
from boxcar_cli.tools.verify.measures import check_boxes, check_masks, check_tensors
from boxcar_cli.tools.verify.pixels import check_pixels
from boxcar_cli.tools.verify.reference import Reference
from boxcar_cli.tools.verify.results import Check
from boxcar_cli.tools.verify.served import Inside
from boxcar_cli.tools.verify.tolerances import EXACT, Tolerance
from boxcar_server.arrays import Array
from boxcar_server.ops.nms import iou
from boxcar_server.spec import BACKBONE, BOX_HEAD, MASK_HEAD
from boxcar_server.stages.rcnn import PROPOSALS
from boxcar_server.stages.stage import FOUND, MASKS, PASSED, TABLE, Tensors

_ODD_PROPOSALS = 0.01
"""Among a thousand proposals, the last bit of an IoU decides a few."""


class FrameCheck:
    def __init__(self, reference: Reference, served: ModelInfo, frame: Array, tolerance: Tolerance) -> None:
        self._reference, self._served, self._frame, self._tolerance = reference, served, frame, tolerance
        self._most = int(served.defaults["max_detections"])
        self._candidate_cap: tuple[float, str] | None = None
        self.expected = reference.trace(frame)

    def stages(self, inside: Inside) -> dict[str, Check]:
        """By the names of the server's stages. None follows one whose tensors have other shapes."""
        spec, served = self._reference.spec, inside.tensors
        ((name, shape),) = spec.networks[BACKBONE].inputs.items()
        if name not in served:
            return {BACKBONE: Check(faults=(f"the server's network does not take {name}",))}
        tables = self.expected[TABLE], served[TABLE]
        checks = {"letterbox": check_pixels(self.expected[name][0], served[name][0], tables, spec.input)}
        if served[name].shape[1:] != shape:
            return checks
        for output, shape in spec.networks[BACKBONE].outputs.items():
            if output not in served or served[output].shape[1:] != shape:
                return checks | {BACKBONE: Check(faults=(f"the server's network has no {output} {shape}",))}
        ours = self._reference.replay(self._frame, served)
        checks[BACKBONE] = self._head(ours, served)
        if spec.rcnn:
            checks |= self._second_stage(ours, served)
        return checks | self._operators(ours, inside)

    def end_to_end(self, got: Detections, candidates: Detections | None = None) -> Check:
        """`candidates` are what the server answers without NMS, if its stages could not be seen."""
        if candidates is not None:
            self._find_candidate_cap(self._reference.candidates(self.expected), candidates, self._tolerance)
        grounds = self._with_caps(self._grounds(self.expected, self._tolerance), got)
        return check_boxes(Comparison(self._reference.kept(self.expected), got, grounds), grounds.tolerance)

    def _head(self, ours: Tensors, served: Tensors) -> Check:
        """Its tensors, if their rows are fixed, and the boxes that the twins make of each head."""
        reference = self._reference
        names = list(reference.spec.networks[BACKBONE].outputs)
        in_place = [name for name in names if reference.has_fixed_rows or name == "prototypes"]
        tensors = check_tensors({name: (ours[name], served[name]) for name in in_place}, self._tolerance)
        if reference.spec.rcnn:
            return tensors
        wanted = reference.after_backbone({name: ours[name] for name in (TABLE, *names)})
        got = reference.kept(reference.after_backbone({**ours, **{name: served[name] for name in names}}))
        grounds = _at_cap(self._grounds(wanted, self._tolerance), got, reference.spec.limits.max_detections)
        boxes = check_boxes(Comparison(reference.kept(wanted), got, grounds), grounds.tolerance)
        return dataclasses.replace(
            boxes, largest={**boxes.largest, **tensors.largest}, faults=tensors.faults + boxes.faults
        )

    def _second_stage(self, ours: Tensors, served: Tensors) -> dict[str, Check]:
        checks = {"proposals": self._proposals(ours, served)}
        for pool, network, regions in (("box_pool", BOX_HEAD, PROPOSALS), ("mask_pool", MASK_HEAD, FOUND)):
            if shapes := self._reference.spec.networks.get(network):
                used = np.s_[:, : served[regions].counts[0]]
                for stage, names in ((pool, shapes.inputs), (network, shapes.outputs)):
                    pairs = {name: (ours[name][used], served[name][used]) for name in names}
                    checks[stage] = check_tensors(pairs, self._tolerance)
        return checks

    def _proposals(self, ours: Tensors, served: Tensors) -> Check:
        expected, got = (
            self._reference.kept({TABLE: ours[TABLE], PASSED: ours[PASSED], FOUND: side[PROPOSALS]})
            for side in (ours, served)
        )
        paired, most = len(pair_up(expected, got, self._scaled(EXACT))), max(len(expected), len(got))
        agree = most - paired <= most * _ODD_PROPOSALS
        faults = () if agree else (f"only {paired} of {most} proposals match",)
        return Check({"proposals a frame": most - paired}, faults)

    def _operators(self, ours: Tensors, inside: Inside) -> dict[str, Check]:
        """Candidates, kept boxes and masks. Both sides compute these in FP32, from the very same head."""
        reference, served = self._reference, inside.tensors
        grounds = self._grounds({**served, TABLE: ours[TABLE]}, EXACT)
        candidates = reference.candidates(ours)
        self._find_candidate_cap(candidates, inside.candidates, EXACT)
        listed = self._with_caps(dataclasses.replace(grounds, iou_threshold=None), inside.candidates)
        decoded = Comparison(candidates[: self._most], inside.candidates, listed)
        checks = {"decode": check_boxes(decoded, grounds.tolerance, masks=False)}

        expected = reference.kept({name: ours[name] for name in (TABLE, PASSED, FOUND)})
        unseen_cap = len(candidates) > self._most and self._infer_candidate_cap(expected, inside.kept)
        kept = Comparison(expected, inside.kept, self._with_caps(grounds, inside.kept))
        checks["nms"] = check_boxes(kept, grounds.tolerance, masks=False)
        if unseen_cap:
            checks["decode"] = dataclasses.replace(checks["decode"], faults=checks["nms"].faults)
        if MASKS in ours:
            masked = reference.kept({**ours, FOUND: served.get(FOUND, ours[FOUND])})
            checks["masks"] = check_masks(Comparison(masked, inside.kept, grounds), EXACT)
        return checks

    def _find_candidate_cap(self, expected: Detections, got: Detections, tolerance: Tolerance) -> None:
        """The server's candidates are the best of ours, and stop short of its threshold and of its room."""
        if not 0 < len(got) < min(len(expected), self._most):
            return
        stops_early = self._over_threshold(expected[len(got)], tolerance)[0]
        if stops_early and np.allclose(expected.scores[: len(got)], got.scores, rtol=0, atol=tolerance.score):
            self._candidate_cap = got.scores.min(), f"only {len(got)} of {len(expected)} candidates enter NMS"

    def _infer_candidate_cap(self, expected: Detections, got: Detections) -> bool:
        """Past the candidates that can be seen: all our last boxes are gone, and NMS cannot have done it."""
        if self._candidate_cap or not 0 < len(got) < min(len(expected), self._most):
            return False
        tail = expected[len(got) :]
        tail = tail[self._over_threshold(tail, EXACT)]
        untouched = any(
            not iou(box.boxes_xyxy, got.boxes_xyxy)[got.class_ids == box.class_ids].any() for box in tail
        )
        if untouched and len(pair_up(expected[: len(got)], got, self._scaled(EXACT))) == len(got):
            self._candidate_cap = got.scores.min(), f"no candidate under {got.scores.min():.3f} enters NMS"
        return self._candidate_cap is not None

    def _over_threshold(self, boxes: Detections, tolerance: Tolerance) -> Array:
        """Which boxes are clearly over the server's threshold for their class."""
        rules = read_parameters({}, self._served)
        thresholds = [rules["class_thresholds"].get(i, rules["score_threshold"]) for i in boxes.class_ids]
        return boxes.scores > np.array(thresholds) + tolerance.score

    def _grounds(self, tensors: Tensors, tolerance: Tolerance) -> Grounds:
        rules = self._reference.spec.defaults
        by_class = read_parameters({}, self._reference.info)["class_thresholds"]
        lowest = min([rules.score_threshold, *by_class.values()])
        return Grounds(
            pool=self._reference.pool(tensors, above=lowest - tolerance.score),
            tolerance=self._scaled(tolerance),
            score_threshold=rules.score_threshold,
            iou_threshold=rules.iou_threshold if self._reference.suppresses else None,
            class_agnostic=rules.class_agnostic,
            class_thresholds=by_class,
        )

    def _with_caps(self, grounds: Grounds, got: Detections) -> Grounds:
        if self._candidate_cap:
            grounds = dataclasses.replace(
                grounds, cap_score=self._candidate_cap[0], cap=self._candidate_cap[1]
            )
        return _at_cap(grounds, got, self._most)

    def _scaled(self, tolerance: Tolerance) -> Tolerance:
        """From the network's pixels to the frame's."""
        height, width = self._frame.shape[:2]
        placed = self._reference.info.canvas.place(height, width)
        scale = max(height / placed.height, width / placed.width)
        return dataclasses.replace(tolerance, box_px=tolerance.box_px * scale)


def _at_cap(grounds: Grounds, got: Detections, most: int) -> Grounds:
    if len(got) < most:
        return grounds
    return dataclasses.replace(grounds, cap_score=got.scores.min(), cap=f"max_detections is {most}")
