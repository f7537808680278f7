"""One worker: a new interpreter that answers calls on its standard input, and ends the moment that closes.

multiprocessing would need a main guard in the user's script, and lets no daemonic process have children.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader, BufferedWriter, FileIO
from queue import SimpleQueue
from typing import Any, BinaryIO, cast

import cloudpickle

from ..errors import SkimrankError

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
# Whatever the interpreter prints as it starts comes before this.
_READY = b"skimrank's worker is ready\n"

is_worker = False


class CrashError(Exception):
    """The process ended before it answered."""


class WorkerProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,  # so that Ctrl-C does not reach it while a server drains
        )
        self._calls = BufferedWriter(cast(FileIO, self._process.stdin))
        self._answers = BufferedReader(cast(FileIO, self._process.stdout))
        self._is_ready = False

    def call(self, function: Callable[..., Any], arguments: tuple[object, ...], seconds: float) -> Any:
        message = cloudpickle.dumps((function, arguments))
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self._process.kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            self._is_ready = self._is_ready or any(line.endswith(_READY) for line in self._answers)
            _send(self._calls, message)
            answer = _receive(self._answers)
        except (EOFError, OSError):
            raise TimeoutError if late.is_set() else CrashError from None
        finally:
            timer.cancel()
        result, error = pickle.loads(answer)
        if error:
            raise error
        return result

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._close_pipes()

    def disown(self) -> None:
        """In a forked child, whose copies of the pipes would keep the worker alive."""
        self._process.returncode = 0
        self._close_pipes()

    def _close_pipes(self) -> None:
        # Beneath the buffers, which another thread may hold, and which must not be flushed.
        self._calls.raw.close()
        self._answers.raw.close()


def serve() -> None:
    global is_worker
    is_worker = True
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    calls: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=[calls], daemon=True).start()
    with suppress(BrokenPipeError):
        answers.write(_READY)
        answers.flush()
        while True:
            _send(answers, _answer(calls.get()))
    os._exit(0)


def _listen(calls: SimpleQueue[bytes]) -> None:
    """On a thread of its own, so that the parent's end is noticed in the middle of a call too."""
    try:
        stream = os.fdopen(0, "rb")
        while True:
            calls.put(_receive(stream))
    finally:
        os._exit(0)


def _answer(message: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(message)
        del message
        answer: bytes = cloudpickle.dumps((function(*arguments), None))
    except Exception as error:
        if not isinstance(error, SkimrankError):
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
        answer = cloudpickle.dumps((None, error))
    return answer


def _send(stream: BinaryIO, message: bytes) -> None:
    stream.write(len(message).to_bytes(8))
    stream.write(message)
    stream.flush()


def _receive(stream: BinaryIO) -> bytes:
    size = int.from_bytes(stream.read(8))
    message = stream.read(size)
    if not size or len(message) < size:
        raise EOFError
    return message
