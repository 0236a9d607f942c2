"""What the proof found of an engine that passed. It is kept in the plan's stamp."""

from pydantic import BaseModel


class Margins(BaseModel, frozen=True):
    """The worst that was seen."""

    photos: int
    batches: tuple[int, ...]
    unmatched: float
    """The share of the best rows that had no match."""
    allowed: float
    tensor_error: float

    def __str__(self) -> str:
        sizes = " to ".join(map(str, sorted({self.batches[0], self.batches[-1]})))
        return f"{1 - self.unmatched:.1%} of the best rows agree on {self.photos} photos, at batch {sizes}"


class Verdict(BaseModel, frozen=True):
    margins: Margins
    widened: str = ""
    """The layers that were kept in FP32, in words."""
    rejected: tuple[str, ...] = ()
    """Why each narrower engine failed."""
    dequantized: Margins | None = None
    """For a graph that was turned back into float, the engine beside the quantised one."""
