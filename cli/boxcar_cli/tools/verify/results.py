"""What a verification found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from boxcar_cli.tools.verify.explaining import Unmatched, Verdict

END_TO_END = "end to end"
STAGE_NAMES = {
    "letterbox": "pixels",
    "backbone": "head",
    "proposals": "proposals",
    "box_pool": "box features",
    "box_head": "box head",
    "decode": "candidates",
    "nms": "kept boxes",
    "mask_pool": "mask features",
    "mask_head": "mask head",
    "masks": "masks",
}
"""By the names that the server's stages have."""


@dataclass(frozen=True)
class Check:
    """One stage on one frame."""

    largest: Mapping[str, float] = field(default_factory=dict)
    """The largest differences, by what differs."""
    faults: tuple[str, ...] = ()
    """Each makes the stage differ."""
    boxes: int = 0
    """In both results together."""
    unmatched: tuple[Unmatched, ...] = ()
    outliers: tuple[str, ...] = ()
    allowance: float = 0
    """Of outliers. The stage differs if its frames together have more than they allow."""


@dataclass
class StageResult:
    name: str
    checks: list[tuple[str, Check]] = field(default_factory=list)
    """With the name of each frame. Empty for a stage that could not be seen."""

    @property
    def status(self) -> Literal["agrees", "differs", "not compared"]:
        checks = [check for _, check in self.checks]
        if not checks:
            return "not compared"
        excess = sum(len(check.outliers) - check.allowance for check in checks)
        return "differs" if excess > 0 or any(check.faults for check in checks) else "agrees"

    @property
    def problems(self) -> list[tuple[str, str]]:
        """Frame and text."""
        faults = [(frame, text) for frame, check in self.checks for text in check.faults]
        return faults + [(frame, text) for frame, check in self.checks for text in check.outliers]

    @property
    def verdicts(self) -> Counter[Verdict]:
        return Counter(each.verdict for _, check in self.checks for each in check.unmatched)

    @property
    def summary(self) -> str:
        largest: dict[str, float] = {}
        for _, check in self.checks:
            largest |= {what: max(size, largest.get(what, 0)) for what, size in check.largest.items()}
        parts = []
        if boxes := sum(check.boxes for _, check in self.checks):
            unmatched = [f"{count} {verdict.value}" for verdict, count in self.verdicts.items()]
            parts.append(", ".join([f"{(boxes - self.verdicts.total()) // 2} boxes match", *unmatched]))
        if sizes := [f"{size:.3g} {what}" for what, size in largest.items() if size]:
            parts.append("off by up to " + ", ".join(sizes))
        elif largest:
            parts.append("identical" if not self.verdicts else "the matches are identical")
        return "; ".join(parts) or ("nothing to compare" if self.checks else "")


@dataclass(frozen=True)
class Figure:
    """One frame as the report shows it. Pictures are JPEG files: the reference's, then the server's."""

    name: str
    drawn: tuple[bytes, bytes]
    counts: tuple[int, int]
    unmatched: tuple[Unmatched, ...]
    canvases: tuple[bytes, ...] = ()
    """What each network was given, where that differs."""


@dataclass(frozen=True)
class Report:
    reference: str
    served: str
    stages: list[StageResult]
    warnings: list[str]
    figures: list[Figure]

    @property
    def first_difference(self) -> StageResult | None:
        return next((stage for stage in self.stages if stage.status == "differs"), None)

    @property
    def conclusion(self) -> str:
        first, unseen = self.first_difference, any(not stage.checks for stage in self.stages)
        if first is None:
            return "The served answers match the model's" + ("." if unseen else ", at every stage.")
        if first.name == END_TO_END and unseen:
            return "The served answers differ from the model's. The server does not show at which stage."
        return f"The first stage that differs is: {first.name}."
