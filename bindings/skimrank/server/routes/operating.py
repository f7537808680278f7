"""Routes for the operator and for probes."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..calibration import CalibrationRequest, CalibrationStatus
from ..refusals import json_reply
from ..replies import ModelList
from ..routing import JsonRoute, service_of
from ..starting import ALIVE, LIVENESS, READINESS

_CALIBRATION = "/v1/calibration"

router = APIRouter(route_class=JsonRoute)


@router.head(LIVENESS, include_in_schema=False)
@router.get(LIVENESS)
async def live(request: Request) -> Response:
    """200 unless only a restart can help."""
    service_of(request).check_alive()
    return json_reply(ALIVE)


@router.head(READINESS, include_in_schema=False)
@router.get(READINESS)
async def health(request: Request) -> Response:
    """200 while every request can be answered."""
    await asyncio.to_thread(service_of(request).check_health)
    return json_reply({"status": "ready"})


@router.get("/info")
def info(request: Request) -> Response:
    return json_reply(service_of(request).info())


@router.get("/v1/models", response_model=ModelList)
async def models(request: Request) -> Response:
    """The model and its adapters, as OpenAI's API lists them."""
    return json_reply(service_of(request).models())


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    return Response(generate_latest(service_of(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.post(_CALIBRATION, response_model=CalibrationStatus, status_code=202)
async def start_calibration(request: Request, body: CalibrationRequest) -> Response:
    """Starts to fit the readout of `fast` and `cascade` on the stored documents. Requests go on meanwhile."""
    service = service_of(request)
    service.check_ready()
    return json_reply(service.calibrations.start(body), 202)


@router.get(_CALIBRATION, response_model=CalibrationStatus)
async def get_calibration(request: Request) -> Response:
    """The latest one that this server started."""
    return json_reply(service_of(request).calibrations.status)


@router.delete(_CALIBRATION, response_model=CalibrationStatus, status_code=202)
async def cancel_calibration(request: Request) -> Response:
    """Asks the one under way to stop."""
    calibrations = service_of(request).calibrations
    calibrations.cancel()
    return json_reply(calibrations.status, 202)
