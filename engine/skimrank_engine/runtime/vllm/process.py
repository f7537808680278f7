"""A vLLM engine in a process of its own, so that vLLM's patches, threads and environment stay out of the user's."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from ...base import forks
from ...errors import SkimrankError
from ..scheduler import StoppedError
from .messages import Failure, Parcel, Ready, Reply, Start

_SECONDS_TO_EXIT = 30


class EngineProcess:
    def __init__(self, start: Start, folder: Path, environment: Mapping[str, str]) -> None:
        self._lock = threading.RLock()
        self._replies: dict[int, Reply] = {}
        self._awaited: set[int] = set()
        self._connection, theirs = Pipe()
        # A forked child would hold the pipe open, and so keep vLLM alive after this process is killed.
        forks.watch(self, nullcontext(), lambda own: own._connection.close())
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.host", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                cwd=folder,
                env={**environment, "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=2,  # vLLM logs to standard output, which is the user's
                start_new_session=True,  # its workers are then one group, and Ctrl-C does not reach them
            )
        try:
            with self._talking(SkimrankError, "vLLM did not start"):
                self._connection.send(start)
                self.ready: Ready = self._receive()
        except KeyboardInterrupt:
            self._end(0)
            raise

    def submit(self, parcel: Parcel) -> bool:
        """False if the engine has been closed."""
        with self._talking(StoppedError, "vLLM stopped"):
            if self._connection.closed:
                return False
            self._connection.send(parcel)
            self._awaited.add(parcel.number)
        return True

    def reply(self, number: int) -> Reply:
        with self._talking(StoppedError, "vLLM stopped"):
            while number not in self._replies:
                self._collect()
            return self._replies.pop(number)

    def close(self) -> None:
        """Parcels under way finish, and their replies are kept."""
        with suppress(StoppedError), self._talking(StoppedError, "vLLM stopped"):
            while self._awaited:
                self._collect()
            self._end(_SECONDS_TO_EXIT)

    def _collect(self) -> None:
        reply = self._receive()
        self._awaited.remove(reply.number)
        self._replies[reply.number] = reply

    def _receive(self) -> Any:
        if isinstance(message := self._connection.recv(), Failure):
            raise EOFError(message.cause)
        return message

    @contextmanager
    def _talking(self, kind: type[SkimrankError], what: str) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (EOFError, OSError) as error:
                self._end(_SECONDS_TO_EXIT)
                cause = isinstance(error, EOFError) and str(error)
                raise kind(f"{what}: {cause or f'its process ended with status {self.process.returncode}'}") from None

    def _end(self, patience: float) -> None:
        """The host shuts vLLM down when its pipe closes, as it also does if this process is killed."""
        self._connection.close()
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
