"""Clients that each send a request as soon as their last is answered. It imports little, to run in its own process."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from typing import Any, NamedTuple, TypeAlias

from skimrank_engine.errors import SkimrankError

Request: TypeAlias = dict[str, Any]
# Sends one request. Over HTTP, it returns the seconds that the server says it worked.
Client: TypeAlias = Callable[[Request], float | None]


class Timings(NamedTuple):
    seconds: float  # until the last reply
    latencies: list[float]
    outside: list[float]  # the part of each that was not the server's own work


def drive(clients: Sequence[Client], requests: Sequence[Request], seconds: float) -> Timings:
    """Each client sends at least one, and no new one after `seconds`."""
    started, supply = time.perf_counter(), cycle(requests)

    def loop(send: Client) -> list[tuple[float, float | None]]:
        times: list[tuple[float, float | None]] = []
        while (sent := time.perf_counter()) < started + seconds or not times:
            worked = send(next(supply))
            times.append((time.perf_counter() - sent, worked))
        return times

    with ThreadPoolExecutor(len(clients)) as threads:
        times = [pair for own in threads.map(loop, clients) for pair in own]
    outside = [latency - worked for latency, worked in times if worked is not None]
    return Timings(time.perf_counter() - started, [latency for latency, _ in times], outside)


def drive_http(address: str, clients: int, requests: Sequence[Request], seconds: float) -> Timings:
    """A latency includes writing the request's JSON and parsing the reply's."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection(address))) for _ in range(clients)]
        for connection in connections:
            connection.connect()
        return drive([partial(_post, connection) for connection in connections], requests, seconds)


def _post(connection: HTTPConnection, request: Request) -> float:
    connection.request("POST", "/v2/rerank", json.dumps(request).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = json.loads(response.read())
    if response.status != 200 or len(reply["results"]) != len(request["ids"]):
        raise SkimrankError(f"the server answered {response.status}: {reply.get('message', 'too few results')}")
    return float(response.headers["Server-Timing"].partition("dur=")[2]) / 1e3
