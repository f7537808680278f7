"""Calling several shards at once. Every one answers, or the whole call fails."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import DeploymentUnavailableError, RayServeException

from skimrank_engine.api.files import Limits
from skimrank_engine.errors import SkimrankError, StoreError

from .folder import by_shard

# A request that is itself what kills the replica must not be sent for ever.
_MOST_DEATHS = 3
_POLL_SECONDS, _STATUS_SECONDS = 0.25, 5
_REPORT_SECONDS = 2
_NOT_YET = object()


class ShardDownError(StoreError):
    """A shard has no running replica. The same request may succeed later."""


@dataclass
class Calls:
    """It can be sent to other Ray workers."""

    handles: Sequence[Any]  # Serve's, one a shard
    limits: Limits
    timeout: float
    closed: bool = False

    def stopped(self) -> str | None:
        is_stopped = self.closed or not ray.is_initialized()
        return "the reranker is closed, or Ray has been shut down" if is_stopped else None

    def require_open(self) -> None:
        """Called with no connection, Ray would start a cluster of its own."""
        if cause := self.stopped():
            raise SkimrankError(cause)

    def scatter(
        self, method: str, arguments: Mapping[int, tuple[object, ...]], abandoned: threading.Event | None = None
    ) -> dict[int, Any]:
        """Calls a method of `Shard` on each of these shards, with its own arguments."""
        self.require_open()
        calls = [_Call(shard, self.handles[shard], (self.limits, method, *own)) for shard, own in arguments.items()]
        try:
            return {call.shard: self._answer(call, abandoned) for call in calls}
        except BaseException:
            for call in calls if ray.is_initialized() else ():
                call.cancel()
            raise

    def everywhere(self, method: str, *arguments: object) -> list[Any]:
        return list(self.scatter(method, dict.fromkeys(range(len(self.handles)), arguments)).values())

    def by_id(self, method: str, ids: Sequence[str]) -> list[Any]:
        """Each shard that owns some of the ids gets those."""
        owned = by_shard(ids, len(self.handles))
        return list(self.scatter(method, {shard: ([ids[n] for n in own],) for shard, own in owned.items()}).values())

    def owner(self, key: str, method: str, *arguments: object) -> Any:
        (shard,) = by_shard([key], len(self.handles))
        return self.one(shard, method, *arguments)

    def one(self, shard: int, method: str, *arguments: object) -> Any:
        return self.scatter(method, {shard: arguments})[shard]

    def reports(self, method: str) -> list[Any]:
        """Each shard's answer, or None from one that does not give it soon."""
        self.require_open()
        calls = [_Call(shard, handle, (self.limits, method)) for shard, handle in enumerate(self.handles)]
        deadline = time.monotonic() + _REPORT_SECONDS
        return [call.answer_by(deadline) for call in calls]

    def outages(self) -> list[str]:
        self.require_open()
        applications = serve.status().applications
        outages = []
        for shard, handle in enumerate(self.handles):
            try:
                if trouble := _trouble(shard, handle, applications):
                    outages.append(f"shard {shard}: no replica. {trouble}")
            except ShardDownError as error:
                outages.append(str(error))
        return outages

    def _answer(self, call: "_Call", abandoned: threading.Event | None) -> Any:
        """Slow work is waited for as long as it takes, and a replica that is not running only for `timeout`."""
        checked_at = running_at = time.monotonic()
        while (answer := call.poll()) is _NOT_YET:
            self.require_open()
            if abandoned and abandoned.is_set():
                raise SkimrankError("the request was cancelled")
            if (now := time.monotonic()) - checked_at >= min(self.timeout, _STATUS_SECONDS):
                checked_at = now
                if not (trouble := _trouble(call.shard, self.handles[call.shard], serve.status().applications)):
                    running_at = now
                elif now - running_at >= self.timeout:
                    raise ShardDownError(f"shard {call.shard}: no replica after {self.timeout:g} s. {trouble}")
        if isinstance(answer, SkimrankError):
            raise answer
        return answer


class _Call:
    """One shard's part, which is sent again if its replica is lost."""

    def __init__(self, shard: int, handle: Any, arguments: tuple[object, ...]) -> None:
        self.shard, self._handle, self._arguments, self._deaths = shard, handle, arguments, 0
        self._response = handle.remote(*arguments)

    def poll(self) -> object:
        try:
            # Serve would refuse to block under an event loop, and a notebook always has one.
            return self._response.result(timeout_s=_POLL_SECONDS, _skip_asyncio_check=True)
        except RayTaskError:  # it also has the type of its cause, which may be one of those below
            raise
        except TimeoutError:
            return _NOT_YET
        except RayActorError as error:
            self._deaths += 1
            if self._deaths == _MOST_DEATHS:
                raise ShardDownError(f"shard {self.shard}: its replica died {self._deaths} times over") from error
        except DeploymentUnavailableError:  # also said of a new deployment that has the name of a deleted one
            time.sleep(_POLL_SECONDS)
        self._response = self._handle.remote(*self._arguments)
        return _NOT_YET

    def answer_by(self, deadline: float) -> object:
        with suppress(ShardDownError):
            while (answer := self.poll()) is _NOT_YET:
                if time.monotonic() > deadline:
                    self.cancel()
                    return None
            return None if isinstance(answer, SkimrankError) else answer
        return None

    def cancel(self) -> None:
        with suppress(RayServeException):  # what kept the call from being assigned is raised again
            self._response.cancel()


def _trouble(shard: int, handle: Any, applications: Mapping[str, Any]) -> str | None:
    """What Serve says of a shard that has no running replica. It raises if none will come."""
    if not (application := applications.get(handle.app_name)):
        raise ShardDownError(f"shard {shard}: its replica has been stopped")
    deployment = application.deployments.get(handle.deployment_name)
    if deployment and deployment.replica_states.get("RUNNING"):
        return None
    message: str = (deployment and deployment.message) or application.message
    if application.status == "DEPLOY_FAILED":
        raise ShardDownError(f"shard {shard}: its replica cannot start. {message}")
    return message or "It is still starting."
