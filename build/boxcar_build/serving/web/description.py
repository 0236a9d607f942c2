"""What the OpenAPI description says of the bodies that the routes read and write by hand."""

from typing import Any

from pydantic import BaseModel, Field

from boxcar.transport.address import KEY_HEADER
from boxcar_build.serving.web.query import Query


class Failure(BaseModel):
    error: str = Field(description="The cause and, where there is one, the cure.")


class Mask(BaseModel):
    """COCO's compressed run-length encoding, over the whole picture."""

    size: list[int] = Field(description="Height and width.")
    counts: str


class Detection(BaseModel):
    box_xyxy: list[float] = Field(description="In pixels of the upright picture.")
    score: float
    class_id: int
    label: str
    box_cxcywha: list[float] | None = Field(None, description="A rotated box; its angle is in radians.")
    mask: Mask | None = None
    keypoints: list[list[float]] | None = Field(None, description="For each: x, y and a confidence.")


class Result(BaseModel):
    """The same object as a line of `boxcar detect --json`."""

    source: str = Field(description="The uploaded file's name.")
    frame: int
    time_s: float
    width: int
    height: int
    detections: list[Detection]


class Model(BaseModel):
    name: str
    labels: list[str] = Field(description="By class id.")
    width: int = Field(description="Of the network's input.")
    height: int
    masks: bool
    keypoints: int
    defaults: dict[str, bool | int | float] = Field(description="By query parameter.")
    max_bytes: int
    max_pixels: int


class Models(BaseModel):
    models: list[Model]
    grpc_url: str = Field(description="Triton's gRPC port, under the host name that was asked.")


class Health(BaseModel):
    ready: bool


KEY_SCHEMES = {
    "key": {"type": "apiKey", "in": "header", "name": KEY_HEADER},
    "bearer": {"type": "http", "scheme": "bearer"},
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_MEANINGS = {
    400: "The picture or a parameter cannot be used.",
    401: "The API key is missing or wrong.",
    403: "The origin or the host name is not allowed.",
    404: "There is no such detector.",
    408: "The upload stalled.",
    413: "The file is over the detector's limit.",
    415: "The body is compressed.",
    503: "The server is overloaded or not ready. Try again after `Retry-After` seconds.",
    504: "The detector did not answer in time.",
}


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


def detect_route(*, named: bool) -> dict[str, Any]:
    """Arguments for FastAPI's route."""
    parameters = [{"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}] * named
    for name, schema in Query.model_json_schema()["properties"].items():
        plain = schema["anyOf"][0] if "anyOf" in schema else schema
        parameters.append(
            {"name": name, "in": "query", "description": schema["description"], "schema": plain}
        )
    form = {"type": "object", "required": ["file"], "properties": {"file": _BINARY["schema"]}}
    content = {"multipart/form-data": {"schema": form}, "application/octet-stream": _BINARY}
    return {
        "response_model": Result,
        "responses": {200: {"content": {"image/jpeg": _BINARY}}, **failures(*_MEANINGS)},
        "openapi_extra": {"parameters": parameters, "requestBody": {"required": True, "content": content}},
    }
