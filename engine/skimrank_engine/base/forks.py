"""What a forked child needs. It has the parent's memory and locks, but only the one thread that forked."""

import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from ..errors import SkimrankError

# Linux's PF_FORKNOEXEC, among a process's flags.
_FORKED_WITHOUT_EXEC = 0x40


class InheritedError(SkimrankError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "this reranker was made before the process forked, and its threads stayed in the parent; "
            "make a new one in this process (with gunicorn, leave out --preload)"
        )


class _Watch(NamedTuple):
    lock: AbstractContextManager[Any]
    in_child: Callable[[Any], None]


_watched: weakref.WeakKeyDictionary[Any, _Watch] = weakref.WeakKeyDictionary()
_forking = threading.RLock()
_held = ExitStack()


def watch(owner: Any, lock: AbstractContextManager[Any], in_child: Callable[[Any], None]) -> None:
    """While `owner` lives, a fork waits for `lock`, and the child starts by calling `in_child(owner)`."""
    with _forking:
        _watched[owner] = _Watch(lock, in_child)


def scratch_folder(owner: object) -> tuple[str, Callable[[], object]]:
    """A folder, and what removes it. It lasts no longer than `owner`, and a forked child's exit leaves it alone."""
    folder = tempfile.mkdtemp(prefix="skimrank-")
    maker = os.getpid()

    def remove() -> None:
        if os.getpid() == maker:
            shutil.rmtree(folder, ignore_errors=True)

    return folder, weakref.finalize(owner, remove)


def prepare_to_compute() -> None:
    """Does nothing unless this process was forked, which may have been before skimrank was imported."""
    process = os.getpid()
    if _was_forked(process):
        _renew_locks(process)
        if threading.get_native_id() == process and torch.get_num_threads() > 1:
            _compute_alone()


@cache
def _was_forked(process: int) -> bool:
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


def _compute_alone() -> None:
    """GNU OpenMP gives each thread its own team, and the thread that forked would wait forever for its old one.

    Threads that start later, such as the device's, get new teams of the full size.
    """
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    # The call sets both its own thread's count and that of threads to come.
    restoring = threading.Thread(target=torch.set_num_threads, args=[count])
    restoring.start()
    restoring.join()


@cache
def _renew_locks(process: int) -> None:
    """Those that all rerankers share, and that one of the parent's threads may have held."""
    tqdm.set_lock(threading.RLock())
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("skimrank")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for member in (member for each in classes for member in vars(each).values()):
        if isinstance(member, cached_property):  # in Python 3.11, each has one lock for all instances
            vars(member)["lock"] = threading.RLock()


def _before() -> None:
    _forking.acquire()
    for each in list(_watched.values()):
        _held.enter_context(each.lock)


def _after() -> None:
    _held.close()
    _forking.release()


def _after_in_child() -> None:
    _after()
    for owner, each in list(_watched.items()):
        del _watched[owner]
        each.in_child(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
