"""The front's routes."""

import contextlib
import http.client
import importlib.metadata
import json
import re
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse
from starlette.types import ASGIApp

from boxcar import BoxcarError, ModelInfo, UnavailableError
from boxcar_build.samples import BUILT_IN, stock_photo
from boxcar_build.serving.web import description
from boxcar_build.serving.web.catalog import Catalog
from boxcar_build.serving.web.detecting import Detecting
from boxcar_build.serving.web.failures import answer_failure
from boxcar_build.serving.web.guard import Guard, check_key
from boxcar_build.serving.web.settings import Settings

_PAGE = Path(__file__).with_name("page")


def create_app(settings: Settings) -> ASGIApp:
    app = FastAPI(
        title="Boxcar",
        summary="Find objects in pictures.",
        version=importlib.metadata.version("boxcar-triton"),
        docs_url=None,  # FastAPI's own pages load their scripts from another site.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((HTTPException, BoxcarError, Exception), answer_failure),
    )
    _add_api(app, settings)
    _add_page(app)
    if settings.api_key:
        _describe_key(app)
    shared = CORSMiddleware(
        app,
        allow_origins=settings.origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After", "Server-Timing"],
    )
    return Guard(shared if settings.origins else app, settings)


def _add_api(app: FastAPI, settings: Settings) -> None:
    catalog = Catalog(Path(settings.catalog_path))
    detecting = Detecting(settings, catalog)

    @app.post("/detect", **description.detect_route(named=False))
    @app.post("/detect/", include_in_schema=False)
    @app.post("/detect/{name}", name="detect_with", **description.detect_route(named=True))
    async def detect(request: Request) -> Response:
        """Find objects in one picture. Without a name, use the lone detector, or the one named `detector`."""
        check_key(request.headers, settings.api_key)
        return await detecting.answer(request, request.path_params.get("name"))

    @app.get("/models", response_model=description.Models, responses=description.failures(401, 403))
    async def models(request: Request) -> Response:
        """List the live detectors, with their labels, defaults and limits."""
        check_key(request.headers, settings.api_key)
        listed = [_model(name, entry.info).model_dump() for name, entry in catalog.entries().items()]
        host = re.sub(r":\d*$", "", request.headers.get("host", "localhost"))
        body = {"models": listed, "grpc_url": f"{settings.grpc_scheme}://{host}:{settings.grpc_port}"}
        return Response(json.dumps(body) + "\n", media_type="application/json")

    @app.get("/health", responses=description.failures(403, 503))
    @app.head("/health", include_in_schema=False)
    def health() -> description.Health:
        """Say whether Triton is ready. It needs no key."""
        if not _is_ready(settings):
            raise UnavailableError("Triton is not ready")
        return description.Health(ready=True)


def _add_page(app: FastAPI) -> None:
    """The page holds nothing of this server's, so it needs no key. Only these very files can be asked for."""
    files = {f"/page/{file.name}": file for file in _PAGE.iterdir()}
    files |= {f"/samples/{name}": Path(stock_photo(name)) for name in BUILT_IN}
    files["/"] = _PAGE / "index.html"

    async def send_file(request: Request) -> Response:
        return FileResponse(files[request.scope["path"]])

    for path in files:
        app.add_route(path, send_file, include_in_schema=False)


def _describe_key(app: FastAPI) -> None:
    described = app.openapi()
    described["components"]["securitySchemes"] = description.KEY_SCHEMES
    described["security"] = [{name: []} for name in description.KEY_SCHEMES]
    described["paths"]["/health"]["get"]["security"] = []


def _model(name: str, info: ModelInfo) -> description.Model:
    return description.Model(
        name=name,
        labels=list(info.labels),
        width=info.canvas.width,
        height=info.canvas.height,
        masks=bool(info.mask_size),
        keypoints=info.keypoints,
        defaults={key.removesuffix("_threshold"): value for key, value in info.defaults.items()},
        max_bytes=info.max_bytes,
        max_pixels=info.max_pixels,
    )


def _is_ready(settings: Settings) -> bool:
    connection = http.client.HTTPConnection(settings.health_host, settings.health_port, timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/v2/health/ready")
        return connection.getresponse().status == 200
    return False
