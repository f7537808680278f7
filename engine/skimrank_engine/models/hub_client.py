"""Calls to the Hugging Face Hub that end in bounded time, and errors that say what to do."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

from ..errors import SkimrankError

R = TypeVar("R")

# How long the hub has to answer: when the cache can stand in for it, and when nothing can.
SECONDS_IF_CACHED = 3
SECONDS_IF_NEEDED = 30

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def within(seconds: float, call: Callable[[], R]) -> R:
    """Some of the client's calls have no timeout, and none bounds a name look-up or a host with many addresses."""
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="skimrank-hub", daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise TimeoutError(f"the hub did not answer in {seconds} s")
    return outcome.result()


@contextmanager
def explained(name: str, failure: str = "not a folder, and cannot be downloaded") -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        raise SkimrankError(f"{name}: it is gated; ask for access on its Hugging Face page, then {_LOG_IN}") from error
    except RepositoryNotFoundError as error:
        raise SkimrankError(f"{name}: {failure}: the hub shows no such name; if it is private, {_LOG_IN}") from error
    except RevisionNotFoundError as error:
        raise SkimrankError(f"{name}: it has no such revision; give a branch, a tag or a commit") from error
    except Exception as error:  # the client passes on its HTTP library's errors as well as its own
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise SkimrankError(f"{name}: {failure}: {cause}") from error


def cached_snapshot(name: str, repo_type: str = "model", revision: str | None = None) -> Path | None:
    """The folder of the revision, or the main branch, as it was last seen, which may hold only some of its files."""
    with suppress(OSError, ValueError):
        return Path(
            hub.snapshot_download(
                name, repo_type=repo_type, revision=revision, local_files_only=True, allow_patterns=[]
            )
        )
    return None


def answers(name: str, repo_type: str = "model") -> bool:
    """Whether to let another library's download go to the hub. A refusal is an answer, for that library to report."""
    seconds = SECONDS_IF_CACHED if cached_snapshot(name, repo_type) else SECONDS_IF_NEEDED
    try:
        within(seconds, partial(hub.repo_info, name, repo_type=repo_type, timeout=seconds))
    except HfHubHTTPError as error:
        return error.response.status_code in (401, 403, 404)
    except Exception:
        return False
    return True


def load_pretrained(load: Callable[..., R], name: str, **options: Any) -> R:
    """Calls a loader of transformers or sentence-transformers, which would wait on a silent hub for every file."""
    if (folder := Path(name).expanduser()).is_dir():
        return load(str(folder), **options)
    return load(name, local_files_only=not answers(name), **options)
