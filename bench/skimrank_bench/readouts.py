"""Readouts that the benchmarks fit. Each is kept in a file that is named for all that it depends on."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from skimrank_engine.base.hashing import digest
from skimrank_engine.datasets.trec import Run, read_run
from skimrank_engine.documents import fonts
from skimrank_engine.documents.source import Document, Limits, read_source
from skimrank_engine.errors import blame
from skimrank_engine.settings import Settings

from .local import Reranker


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
    return engine.readouts.fitted_on(instruction), settings, fonts.installed_digest()


def keep(path: Path, content: bytes) -> None:
    """Whole or not at all, since a later run trusts it."""
    with blame(path, OSError):
        (partial := path.with_suffix(".partial")).write_bytes(content)
        partial.replace(path)


def with_teachers_scores(options: Mapping[str, Any], stored_as: Callable[[str], str | None]) -> Mapping[str, Any]:
    """A teacher that is a file becomes its scores, under the ids that its documents have in the store."""
    if not (teacher := options.get("teacher")) or not Path(teacher).is_file():
        return options
    scores = {
        query: {own: score for id_, score in listed.items() if (own := stored_as(id_))}
        for query, listed in read_run(teacher).items()
    }
    return {**options, "teacher": scores}


def fitted_readout(settings: Settings, examples: Examples, options: Mapping[str, Any], folder: Path) -> Path:
    """`options` are arguments of `Reranker.calibrate`."""
    documents, queries, run, qrels, instruction = examples
    contents = [read_source(document, repr(id_), Limits()).key for id_, document in documents.items()]
    with Reranker(**vars(settings)) as reranker:
        key = digest(
            model_identity(reranker, instruction), contents, queries, run, qrels, options, _teachers_files(options)
        )
        if not (path := folder / f"readout-{key[:16]}.safetensors").exists():
            reranker.index(documents, instruction=instruction)
            previous = reranker.engine.readouts.find(instruction)
            calibration = reranker.calibrate(
                queries, run=run, qrels=qrels, max_queries=len(run), instruction=instruction, **options
            )
            if previous:  # the store may be one that serves
                reranker.engine.readouts.save(previous)
            assert calibration.readout
            keep(path, calibration.readout.to_bytes())
    return path


def _teachers_files(options: Mapping[str, Any]) -> object:
    """A teacher in a folder may have been trained further."""
    teacher = options.get("teacher")
    files = sorted(Path(teacher).iterdir()) if isinstance(teacher, str) and Path(teacher).is_dir() else []
    return [(file.name, file.stat().st_mtime_ns) for file in files]
