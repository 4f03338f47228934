"""The HTTP API. Every answer comes from the watcher's latest picture."""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from importlib import metadata
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from fastapi import Depends, FastAPI, HTTPException, Query, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from coordinator.errors import RunError
from coordinator.monitoring import views
from coordinator.monitoring.tables import TableName, as_csv, table
from coordinator.web.guard import Guard
from coordinator.web.metrics import exposition
from coordinator.web.page import page
from coordinator.web.predictions import Prediction, Predictions
from coordinator.web.site import Site
from coordinator.web.watcher import Watcher

T = TypeVar("T")
ModelFormat = Literal["onnx", "tflite"]
Precision = Literal["float32", "int8"]
ModelFile = Callable[[str, ModelFormat, Precision], tuple[str, bytes]]  # raises RunError if there is none

API_VERSION = 1
_EVENT_TICK_SECONDS, _TICKS_PER_HEARTBEAT = 0.1, 50


class Page(BaseModel, Generic[T]):
    total: int
    offset: int
    items: list[T]


class PredictionPage(Page[Prediction]):
    source: str | None  # the URL of --predictions, or "fleet"; None with neither
    trouble: str


class Problem(BaseModel):
    detail: str


class Health(BaseModel):
    state: views.RunState
    api: int = API_VERSION


class Paging(BaseModel):
    offset: int = Query(0, ge=0)
    limit: int = Query(100, ge=1, le=1000)

    def of(self, items: Sequence[object]) -> dict[str, Any]:
        return {"total": len(items), "offset": self.offset, "items": items[self.offset :][: self.limit]}


Paged = Annotated[Paging, Query()]


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def _bytes_of(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {}}}}


def _attached(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def make_app(watcher: Watcher, site: Site, model_file: ModelFile, predictions: Predictions | None) -> FastAPI:
    bearer = [Depends(HTTPBearer(auto_error=False))]  # for the schema: `Guard` does the checking
    app = FastAPI(
        title="sparsefleet",
        version=metadata.version("sparsefleet"),
        description=views.__doc__ or "",
        docs_url=None,  # those pages load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[] if site.is_local else bearer,
        responses=_problems(401, 403),
    )
    if not site.is_local:
        app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(Guard, site=site)
    html = functools.cache(lambda: page().encode())

    @app.get("/", include_in_schema=False)
    def dashboard() -> HTMLResponse:
        return HTMLResponse(html())

    @app.get("/healthz", responses=_problems(503))
    async def health() -> Health:
        """503 while the run's folder cannot be read."""
        if watcher.trouble:
            raise HTTPException(503, watcher.trouble)
        return Health(state=watcher.picture.run.state)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        return Response(exposition(watcher.picture), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/run")
    async def run() -> views.Run:
        return watcher.picture.run

    @app.get("/api/rounds")
    async def rounds(paging: Paged) -> Page[views.Round]:
        return Page[views.Round](**paging.of(watcher.picture.rounds))

    @app.get("/api/devices")
    async def devices(paging: Paged) -> Page[views.Device]:
        return Page[views.Device](**paging.of(watcher.picture.devices))

    @app.get("/api/ledger")
    async def ledger(paging: Paged) -> Page[views.LedgerLine]:
        """Bytes by kind, over the committed rounds."""
        return Page[views.LedgerLine](**paging.of(watcher.picture.ledger))

    @app.get("/api/predictions")
    async def latest_predictions(paging: Paged) -> PredictionPage:
        latest = predictions.latest.copy() if predictions else {}
        source, trouble = (predictions.url or "fleet", predictions.trouble) if predictions else (None, "")
        return PredictionPage(
            source=source, trouble=trouble, **paging.of([latest[n] for n in sorted(latest)])
        )

    @app.get("/api/models")
    async def models(paging: Paged) -> Page[views.Cluster]:
        return Page[views.Cluster](**paging.of(watcher.picture.clusters))

    binary = "application/octet-stream"

    @app.get("/api/models/{name}", response_class=Response, responses=_bytes_of(binary) | _problems(404, 409))
    def model(name: str, format: ModelFormat = "onnx", precision: Precision = "float32") -> Response:
        """A finished run's model, as `export` writes it."""
        if name not in (cluster.model for cluster in watcher.picture.clusters):
            raise HTTPException(404, "this run has no such model: /api/models lists them")
        try:
            file_name, content = model_file(name, format, precision)
        except RunError as error:
            raise HTTPException(409, str(error)) from None
        return Response(content, headers=_attached(file_name), media_type=binary)

    @app.get(
        "/api/tables/{name}.csv", response_class=Response, responses=_bytes_of("text/csv") | _problems(404)
    )
    def csv(name: TableName) -> Response:
        text = as_csv(table(watcher.picture, name))
        return Response(text, headers=_attached(f"{name}.csv"), media_type="text/csv")

    @app.post("/api/run/{action}", dependencies=bearer, responses=_problems(404, 409))
    def steer(action: Literal["pause", "resume", "stop"]) -> views.Run:
        """A pause begins when the round ends. A stop is at once, and `--resume` continues after it."""
        try:
            watcher.steer("run" if action == "resume" else action)
        except (RunError, OSError) as error:
            raise HTTPException(409, str(error)) from None
        return watcher.picture.run

    @app.get("/api/events", response_class=StreamingResponse, responses=_bytes_of("text/event-stream"))
    async def events() -> StreamingResponse:
        """Server-sent events: `run`, as /api/run gives it, at each change; `end` before the server leaves."""
        return StreamingResponse(_events(watcher), media_type="text/event-stream")

    return app


async def _events(watcher: Watcher) -> AsyncIterator[bytes]:
    """Nothing queues up for a slow reader: it misses pictures, and then gets the latest."""
    sent, said_end = None, False
    watcher.followers += 1
    try:
        for tick in itertools.takewhile(lambda _: not watcher.closed, itertools.count(1)):
            ended, picture = watcher.ended, watcher.picture
            if picture is not sent:
                sent = picture
                yield b"event: run\ndata: " + msgspec.json.encode(picture.run) + b"\n\n"
            elif ended and not said_end:
                said_end = True
                yield b"event: end\ndata: {}\n\n"
            elif tick % _TICKS_PER_HEARTBEAT == 0:
                yield b": still here\n\n"
            await asyncio.sleep(_EVENT_TICK_SECONDS)
    finally:
        watcher.followers -= 1
