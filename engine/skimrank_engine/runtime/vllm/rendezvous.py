"""Where an engine's ranks find each other. It relies on a private interface of vLLM."""

import uuid
from pathlib import Path

from ...errors import SkimrankError

# What an executor calls to learn the place: in vLLM 0.26, and in 0.36.
_HOOKS = ("get_distributed_init_method", "get_file_store_init_method")


def meet_in_a_file(folder: Path) -> None:
    """vLLM 0.26's ranks meet at a TCP store that listens on every interface. Later versions use a file, as here."""
    from vllm.v1.executor import multiproc_executor, uniproc_executor

    meeting_place = folder.absolute() / f"ranks-{uuid.uuid4().hex}"
    for executor in (uniproc_executor, multiproc_executor):
        hooks = [name for name in _HOOKS if hasattr(executor, name)]
        if not hooks:
            raise SkimrankError(
                f"this vLLM's executors have no {' or '.join(_HOOKS)}, so its ranks cannot be kept off the network; "
                "install a version from 0.26 to 0.36"
            )
        for name in hooks:
            setattr(executor, name, lambda *_: f"file://{meeting_place}")
