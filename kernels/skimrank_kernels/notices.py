"""Telling the user, once, that a faster kernel is not in use."""

import logging
import threading

_log = logging.getLogger("skimrank")
_lock = threading.Lock()
_given: set[str] = set()


def notice(subject: str, message: str) -> None:
    """Logs the first message on each subject."""
    with _lock:
        if subject in _given:
            return
        _given.add(subject)
    _log.warning(message)


def notice_failure(library: str, error: BaseException) -> None:
    """The CPU's kernels lean on parts of `library` that any release may change."""
    cause = " ".join([f"{type(error).__name__}:", *str(error).splitlines()[:1]])
    notice(library, f"{library} failed ({cause}). PyTorch's plain operations take over, which are slower.")
