"""Where an engine's ranks find each other. It relies on a private interface of vLLM."""

import uuid
from pathlib import Path


def meet_in_a_file(folder: Path) -> None:
    """vLLM 0.26's ranks meet at a TCP store that listens on every interface. Later versions use a file, as here."""
    from vllm.v1.executor import multiproc_executor, uniproc_executor

    meeting_place = folder.absolute() / f"ranks-{uuid.uuid4().hex}"
    for executor in (uniproc_executor, multiproc_executor):
        executor.get_distributed_init_method = lambda *_: f"file://{meeting_place}"
