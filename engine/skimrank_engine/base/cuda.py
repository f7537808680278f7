"""What all the rerankers of a process share on their cards: streams, the right to capture, and pinned memory."""

import threading
from functools import cache
from subprocess import CalledProcessError
from typing import NamedTuple

import torch

from ..errors import SkimrankError

# torch allows one capture at a time in a process. Unpinning takes it too, since that waits for the whole card.
CAPTURING = threading.Lock()

# torch deals out this many streams for each card and priority, and then the same ones again.
_POOLED_STREAMS = 32
_leased: set[torch.cuda.Stream] = set()
_leasing = threading.Lock()

_PROBE = """#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "skimrank_probe", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_skimrank_probe(void) { return PyModule_Create(&module); }
"""


class CopyStreams(NamedTuple):
    """The bus carries both directions at once, beside the compute stream."""

    up: torch.cuda.Stream
    down: torch.cuda.Stream


@cache
def copy_streams(device: torch.device) -> CopyStreams:
    return CopyStreams(torch.cuda.Stream(device), torch.cuda.Stream(device))


def lease_stream(device: torch.device) -> torch.cuda.Stream | None:
    """One that nothing else of ours uses until `release_stream`. Its priority keeps it apart from the copy streams."""
    with _leasing:
        for _ in range(_POOLED_STREAMS):
            if (stream := torch.cuda.Stream(device, priority=-1)) not in _leased:
                _leased.add(stream)
                return stream
    return None


def release_stream(stream: torch.cuda.Stream) -> None:
    _leased.discard(stream)


class PinnedMemory:
    """torch keeps a freed block pinned for another of its size class, so a cache that evicts would grow for ever."""

    def __init__(self) -> None:
        self._after_release = self._pinned_bytes()

    def trim(self, slack: int) -> None:
        """Unpinning is slow, so it waits until the pool has grown by `slack` bytes."""
        if self._pinned_bytes() > self._after_release + slack:
            self.release()

    def release(self) -> None:
        """Unpins the blocks that no tensor is using."""
        with CAPTURING:
            torch._C._host_emptyCache()  # its public name is newer than torch 2.11
        self._after_release = self._pinned_bytes()

    @staticmethod
    def _pinned_bytes() -> int:
        return int(torch.cuda.host_memory_stats().get("allocated_bytes.current", 0))


def require_c_compiler() -> None:
    """Triton builds its launchers at run time. This goes through its cache, which may spare it the compiler."""
    from triton.runtime.build import compile_module_from_src

    try:
        compile_module_from_src(_PROBE, "skimrank_probe")
    except (RuntimeError, CalledProcessError, FileNotFoundError) as error:
        raise SkimrankError(
            "on a GPU, Triton needs a C compiler and Python's headers: install them, as with "
            f"`apt-get install gcc libc6-dev python3-dev`, or set CC. It said: {error}"
        ) from error
