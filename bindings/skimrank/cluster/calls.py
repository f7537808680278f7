"""Calling several shards at once. Every one answers, or the whole call fails."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import DeploymentUnavailableError

from skimrank_engine.errors import SkimrankError

# A request that is itself what kills the replica must not be sent for ever.
_MOST_DEATHS = 3
_POLL_SECONDS = 0.25


class ShardDownError(SkimrankError):
    """A shard has no running replica. The same request may succeed later."""


@dataclass
class Calls:
    """It can be sent to other Ray workers."""

    handles: Sequence[Any]  # Serve's, one a shard
    timeout: float
    closed: bool = False

    def require_open(self) -> None:
        """Called with no connection, Ray would start a cluster of its own."""
        if self.closed or not ray.is_initialized():
            raise SkimrankError("the reranker is closed, or Ray has been shut down")

    def scatter(
        self, method: str, arguments: Mapping[int, tuple[object, ...]], abandoned: threading.Event | None = None
    ) -> dict[int, Any]:
        """Calls a method of `Shard` on each of these shards, with its own arguments."""
        self.require_open()
        waiting = {shard: self.handles[shard].remote(method, *own) for shard, own in arguments.items()}
        answers = {}
        try:
            for shard, own in arguments.items():
                for deaths in range(1, _MOST_DEATHS + 1):
                    try:
                        answers[shard] = self._answer(shard, waiting[shard], abandoned)
                        break
                    except RayActorError as error:
                        if deaths == _MOST_DEATHS:
                            raise ShardDownError(f"shard {shard}: its replica died {deaths} times over") from error
                        waiting[shard] = self.handles[shard].remote(method, *own)
                del waiting[shard]
        finally:
            for response in waiting.values() if ray.is_initialized() else ():
                response.cancel()
        return answers

    def everywhere(self, method: str, *arguments: object) -> list[Any]:
        return list(self.scatter(method, dict.fromkeys(range(len(self.handles)), arguments)).values())

    def one(self, shard: int, method: str, *arguments: object) -> Any:
        return self.scatter(method, {shard: arguments})[shard]

    def _answer(self, shard: int, response: Any, abandoned: threading.Event | None) -> Any:
        """Slow work is waited for as long as it takes, and a replica that is not running only for `timeout`."""
        check_at = time.monotonic() + self.timeout
        while not (abandoned and abandoned.is_set()):
            self.require_open()
            try:
                # Serve would refuse to block under an event loop, and a notebook always has one.
                answer = response.result(timeout_s=_POLL_SECONDS, _skip_asyncio_check=True)
            except RayTaskError:  # it also has the type of its cause, which may be one of those below
                raise
            except DeploymentUnavailableError as error:
                raise ShardDownError(f"shard {shard}: its replica cannot start. {self._trouble(shard)}") from error
            except TimeoutError:
                if time.monotonic() < check_at:
                    continue
                if trouble := self._trouble(shard):
                    raise ShardDownError(f"shard {shard}: no replica after {self.timeout:g} s. {trouble}") from None
                check_at = time.monotonic() + self.timeout
            else:
                if isinstance(answer, SkimrankError):
                    raise answer
                return answer
        raise SkimrankError("the request was cancelled")

    def _trouble(self, shard: int) -> str | None:
        """What Serve says of a shard that has no running replica."""
        handle = self.handles[shard]
        application = serve.status().applications.get(handle.app_name)
        if not (deployment := application and application.deployments.get(handle.deployment_name)):
            return "It has been stopped."
        return None if deployment.replica_states.get("RUNNING") else deployment.message or "It is still starting."
