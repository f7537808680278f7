"""Reading and planning the documents that are to be indexed, in bounded memory however many there are."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from ...base.streams import ahead, batches
from ...documents.source import Document, Source, document_name, read_source
from ...documents.workers import WORKERS, outcomes
from ...errors import SkimrankError, named
from ...pairs.corpus import Candidate, Corpus
from ...store.origins import Origin
from ...store.terms import PageTerms, has_stemmer, or_textless, source_terms
from .surveying import Incoming

# A group is committed at once. It ends at this many bytes of source, or sooner if its documents are small.
_GROUP_BYTES = 64 << 20
_GROUP_DOCUMENTS = 256
_CHUNKS_A_GROUP = 8  # that are planned side by side


@dataclass
class Arrival:
    """A document on its way into the store. Once planned, it has either a candidate or an error."""

    id: str
    origin: Origin | None
    name: str
    source: Source | None = None
    candidate: Candidate | None = None
    pages: list[PageTerms] | None = None  # None if the text index has them, or is to read them later
    error: SkimrankError | None = None


def arrivals(corpus: Corpus, documents: Incoming, bulk: bool) -> Iterator[Arrival]:
    # Reading a file may mean converting it.
    read = ahead(lambda item: _read(corpus, *item), documents, WORKERS if bulk else 1)
    chunks = batches(read, _weight, _GROUP_BYTES // _CHUNKS_A_GROUP)
    return chain.from_iterable(ahead(partial(_plan, corpus, bulk), chunks, WORKERS if bulk else 1))


def groups(planned: Iterable[Arrival]) -> Iterator[list[Arrival]]:
    return batches(planned, _weight, _GROUP_BYTES)


def _weight(arrival: Arrival) -> int:
    return max(arrival.source.size if arrival.source else 0, _GROUP_BYTES // _GROUP_DOCUMENTS)


def _read(corpus: Corpus, id_: str, document: Document, origin: Origin | None = None) -> Arrival:
    arrival = Arrival(id_, origin, document_name(document, repr(id_)))
    try:
        arrival.source = read_source(document, arrival.name, corpus.limits)
    except SkimrankError as error:
        arrival.error = error
    return arrival


def _plan(corpus: Corpus, bulk: bool, chunk: list[Arrival]) -> list[Arrival]:
    readable = [arrival for arrival in chunk if arrival.source]
    outlines = corpus.outlines([arrival.source for arrival in readable if arrival.source], bulk)
    for arrival, outline in zip(readable, outlines, strict=True):
        if isinstance(outline, SkimrankError):
            arrival.error = named(arrival.name, outline)
        else:
            arrival.candidate = Candidate(outline, arrival.id, arrival.source, arrival.name)
    _count_terms(corpus, bulk, [arrival for arrival in readable if arrival.candidate])
    return chunk


def _count_terms(corpus: Corpus, bulk: bool, planned: list[Arrival]) -> None:
    if not has_stemmer():
        return
    sources = {arrival.source.key: arrival.source for arrival in planned if arrival.source}
    lacking = list(corpus.store.text.lacking(list(sources)))
    counted = outcomes(source_terms, [(sources[key],) for key in lacking], bulk)
    pages = dict(zip(lacking, map(or_textless, counted), strict=True))
    for arrival in planned:
        arrival.pages = pages.get(arrival.source.key) if arrival.source else None
