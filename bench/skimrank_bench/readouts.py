"""Readouts that the benchmarks fit. Each is kept in a file that is named for all that it depends on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from skimrank_engine.base.hashing import digest
from skimrank_engine.datasets.trec import Run
from skimrank_engine.documents import fonts
from skimrank_engine.documents.source import Document, Limits, read_source
from skimrank_engine.settings import Settings

from .local import Reranker
from .machine import describe_machine


class Examples(NamedTuple):
    """What a readout is fitted on."""

    documents: Mapping[str, Document]
    queries: Mapping[str, str]
    run: Run
    qrels: Run | None = None
    instruction: str | None = None


def model_identity(reranker: Reranker, instruction: str | None) -> object:
    """Weights are known by their values, so that a folder that was trained further is another system."""
    engine = reranker.engine
    settings = {name: str(value) for name, value in vars(engine.settings).items()}
    for name in ("store", "readout", "progress"):
        del settings[name]
    machine = describe_machine(engine.model.placement)
    return engine.readouts.fitted_on(instruction), settings, fonts.installed_digest(), machine


def fitted_readout(settings: Settings, examples: Examples, options: Mapping[str, Any], folder: Path) -> Path:
    """`options` are arguments of `Reranker.calibrate`."""
    documents, queries, run, qrels, instruction = examples
    contents = [read_source(document, repr(id_), Limits()).key for id_, document in documents.items()]
    with Reranker(**vars(settings)) as reranker:
        key = digest(model_identity(reranker, instruction), contents, queries, run, qrels, options)
        if not (path := folder / f"readout-{key[:16]}.safetensors").exists():
            reranker.index(documents, instruction=instruction)
            previous = reranker.engine.readouts.find(instruction)
            calibration = reranker.calibrate(
                queries, run=run, qrels=qrels, max_queries=len(run), instruction=instruction, **options
            )
            if previous:  # the store may be one that serves
                reranker.engine.readouts.save(previous)
            assert calibration.readout
            (partial_file := path.with_suffix(".partial")).write_bytes(calibration.readout.to_bytes())
            partial_file.replace(path)
    return path
