"""Calibration of the served store. It outlasts any proxy's patience, so it runs apart from the request for it."""

import logging
import threading
from concurrent.futures import CancelledError
from typing import Annotated, Any, Literal, NotRequired

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from skimrank_engine.engine import ABANDONED, CalibrationError, WeightRule
from skimrank_engine.settings import DEFAULT_CANDIDATES, DEFAULT_QUERIES, Order, Pattern, Tail

from ..reranker import Reranker
from .errors import explained
from .requests import Many

_log = logging.getLogger("skimrank")

# Every pair's states at every layer are held at once, in the memory that requests need too.
_MOST_PAIRS = 4 * DEFAULT_QUERIES * DEFAULT_CANDIDATES
_CLOSING_SECONDS = 10


class CalibrationRequest(BaseModel):
    """`Reranker.calibrate`'s arguments, but for those that name a file or a model. Null is the same as absent."""

    model_config = ConfigDict(extra="forbid")

    queries: Many[str] | dict[str, str] | None = None
    run: dict[str, dict[str, float]] | None = None
    qrels: dict[str, dict[str, float]] | None = None
    candidates: int | None = None
    max_queries: int | None = None
    target: float | None = None
    order: Order | None = None
    depth: int | None = None
    keep: float | None = None
    pattern: Pattern | None = None
    pool_mean: bool | None = None
    fusion_weight: float | WeightRule | None = None
    max_loss: float | None = None
    max_bytes: int | None = None
    first: int | None = None
    tail: Tail | None = None
    components: int | None = None
    int8: bool | None = None
    instruction: str | None = None
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None

    @property
    def pairs(self) -> int:
        queries = self.max_queries or DEFAULT_QUERIES
        if self.queries is not None:
            queries = min(queries, len(self.queries))
        return queries * (self.candidates or DEFAULT_CANDIDATES)


class CalibrationStatus(TypedDict):
    state: Literal["none", "running", "saved", "failed", "cancelled"]
    message: NotRequired[str]  # why it failed
    report: NotRequired[dict[str, Any]]


class Calibrations:
    """One at a time. Its batches share the device with requests', and the next request finds its readout."""

    def __init__(self, reranker: Reranker, instruction: str | None) -> None:
        self._reranker = reranker
        self._instruction = instruction
        self._thread: threading.Thread | None = None
        self._cancelled = threading.Event()
        self.status: CalibrationStatus = {"state": "none"}

    def start(self, request: CalibrationRequest) -> CalibrationStatus:
        """Only the event loop calls this, so it needs no lock."""
        if request.pairs > _MOST_PAIRS:
            raise HTTPException(413, f"a server calibrates on up to {_MOST_PAIRS:,} pairs; use `skimrank calibrate`")
        if self.status["state"] == "running":
            raise HTTPException(409, "a calibration is under way")
        arguments = {"instruction": self._instruction, **request.model_dump(exclude_none=True)}
        running: CalibrationStatus = {"state": "running"}
        self.status = running
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[arguments], name="skimrank-calibration", daemon=True)
        self._thread.start()
        return running

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.cancel()
        if self._thread:
            self._thread.join(_CLOSING_SECONDS)

    def _run(self, arguments: dict[str, Any]) -> None:
        ABANDONED.set(self._cancelled)
        self.status = self._outcome(arguments)
        _log.info("calibration: %s", self.status["state"])

    def _outcome(self, arguments: dict[str, Any]) -> CalibrationStatus:
        try:
            calibration = self._reranker.calibrate(**arguments)
        except CancelledError:
            return {"state": "cancelled"}
        except CalibrationError as error:
            return {"state": "failed", "message": str(error), "report": error.calibration.record()}
        except Exception as error:
            return {"state": "failed", "message": explained(error)[1]}
        return {"state": "saved", "report": calibration.record()}
