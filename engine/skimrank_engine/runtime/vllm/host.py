"""An engine's process: it turns batches into vLLM requests, and steps the engine while any is unfinished."""

import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from .messages import Failure, Parcel, Ready, Reply, Start


def serve(connection: Connection, start: Start) -> None:
    from .internals import Stepper

    runner = Stepper(start)
    running: dict[int, tuple[dict[int, tuple[float, int]], int]] = {}  # each batch's results so far, and its size
    try:
        connection.send(Ready(runner.loads_prefixes))
        while True:
            while not running or connection.poll():
                batch: Parcel = connection.recv()
                if missing := runner.add(batch):
                    connection.send(Reply(batch.number, missing=missing))
                else:
                    running[batch.number] = {}, len(batch.jobs)
            for (number, index), margin, cached in runner.step():
                results, size = running[number]
                results[index] = margin, cached
                if len(results) == size:
                    del running[number]
                    margins, counts = zip(*(results[index] for index in range(size)), strict=True)
                    connection.send(Reply(number, margins, sum(counts)))
    finally:
        runner.close()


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
