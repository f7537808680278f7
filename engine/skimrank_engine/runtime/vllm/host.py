"""An engine's process: it turns parcels into vLLM requests, and steps the engine while any is unfinished."""

import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from .messages import Failure, Parcel, Reply, Start


class _Running(NamedTuple):
    """A parcel's results so far."""

    size: int
    margins: dict[int, float]  # by the request's index
    cached_tokens: list[int]


def serve(connection: Connection, start: Start) -> None:
    from .stepper import Stepper

    stepper = Stepper(start)
    running: dict[int, _Running] = {}
    try:
        connection.send(stepper.ready)
        while True:
            while not running or connection.poll():
                parcel: Parcel = connection.recv()
                if missing := stepper.add(parcel):
                    connection.send(Reply(parcel.number, missing=missing))
                else:
                    running[parcel.number] = _Running(len(parcel.requests), {}, [])
            for (number, index), margin, cached in stepper.step():
                size, margins, cached_tokens = running[number]
                margins[index] = margin
                cached_tokens.append(cached)
                if len(margins) == size:
                    del running[number]
                    connection.send(Reply(number, [margins[index] for index in range(size)], sum(cached_tokens)))
    finally:
        stepper.close()


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    try:
        serve(connection, connection.recv())
    except Exception as error:
        with suppress(ConnectionError):  # the other end has closed the pipe, which is the usual way to stop
            connection.send(Failure(f"{type(error).__name__}: {error}"))
            traceback.print_exc()


if __name__ == "__main__":
    main()
