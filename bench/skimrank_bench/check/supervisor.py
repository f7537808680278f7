"""Runs the steps in another process, and starts a fresh one after a step breaks or hangs. It never loads torch."""

import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import psutil

from skimrank_engine.errors import SkimrankError

from .steps import Options, Outcome, Role, Status
from .worker import Orders

PROGRAMME = "skimrank_bench.check.programme:make_steps"
START = "start"
# A step that takes a third of the time limit, and at least this long, is taken to hang.
_LEAST_STEP_SECONDS = 150
_EXIT_SECONDS = 5


class Supervisor:
    def __init__(self, options: Options, seconds: float, report: Callable[[Outcome], None]) -> None:
        self._orders = Orders(PROGRAMME, options, {})
        self._report = report
        self._deadline = time.monotonic() + seconds
        self._step_seconds = max(seconds / 3, _LEAST_STEP_SECONDS)
        self._roles: dict[str, Role] = {}

    def run(self) -> bool:
        """Whether every comparison that applies here ran to its end."""
        while True:
            with _worker(self._orders) as messages:
                may_go_on = self._follow(messages)
                if not self._remaining() and not self._is_late():
                    with suppress(queue.Empty):  # left to exit, it removes its libraries' files and semaphores
                        messages.get(timeout=_EXIT_SECONDS)
            if not may_go_on or not self._remaining():
                break
        cause = "the time limit was reached" if self._is_late() else "no fresh process could start"
        for name in self._remaining():
            self._report(Outcome(name, "not run", cause))
        comparisons = [name for name, role in self._roles.items() if role == "comparison"]
        return bool(self._roles) and all(map(self._orders.ended.get, comparisons))

    def _remaining(self) -> list[str]:
        return [name for name in self._roles if name not in self._orders.ended]

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _follow(self, messages: "queue.Queue[Any]") -> bool:
        """Until this process is of no more use. Returns whether another should be started."""
        step = START
        began = time.monotonic()
        while True:
            limit = min(self._deadline, began + self._step_seconds)
            try:
                kind, *content = messages.get(timeout=max(limit - time.monotonic(), 0))
            except queue.Empty:
                return self._stopped(step)
            if kind == "outcome":
                self._report(*content)
                continue
            if kind == "error":
                return self._broke(step, *content)
            if kind == "steps":
                (self._roles,) = content
            else:
                (self._orders.ended[step],) = content
            if not self._remaining():
                return False
            step = self._remaining()[0]
            began = time.monotonic()

    def _stopped(self, step: str) -> bool:
        if self._is_late():
            if not self._roles:
                self._report(Outcome(START, "not run", "the time limit was reached"))
            return False
        is_comparison = self._roles.get(step, "comparison") == "comparison"
        return self._end(step, "failed" if is_comparison else "not run", f"stopped after {self._step_seconds:.0f} s")

    def _broke(self, step: str, is_refusal: bool, cause: str, trace: str | None) -> bool:
        if is_refusal and not self._roles:
            raise SkimrankError(cause)
        return self._end(step, "not run" if self._roles.get(step) == "peer" else "failed", cause, traceback=trace)

    def _end(self, step: str, status: Status, detail: str, **figures: Any) -> bool:
        self._report(Outcome(step, status, detail, figures))
        self._orders.ended[step] = False
        return step != START


@contextmanager
def _worker(orders: Orders) -> Iterator["queue.Queue[Any]"]:
    # -P keeps the files of the current folder from standing in for modules.
    command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
    process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    messages: queue.Queue[Any] = queue.Queue()
    try:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(pickle.dumps(tuple(orders)))
        threading.Thread(target=_listen, args=(process.stdout, messages), daemon=True).start()
        yield messages
    finally:
        _kill_with_children(process)


def _listen(channel: IO[bytes], messages: "queue.Queue[Any]") -> None:
    with channel, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(channel))
    messages.put(("error", False, "its process died", None))


def _kill_with_children(process: psutil.Popen) -> None:
    """Its children are renderers and compilers. A process whose card hangs would not end if it were only asked to."""
    family: list[psutil.Process] = [process]
    with suppress(psutil.NoSuchProcess):
        family += process.children(recursive=True)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    with suppress(psutil.TimeoutExpired):
        process.wait(_EXIT_SECONDS)
