"""A request's query, read as a document is. Its images are encoded here, once."""

from ..documents.plan import joined_text
from ..documents.source import Document, Source, read_source
from ..errors import SkimrankError
from ..models.model import Model
from ..models.query import ImageQuery, Query
from ..pairs.allowance import Allowance
from ..pairs.corpus import Corpus, owners_of
from .encoding import Encoder

_NAME = "the query"


def read_query(
    query: Document, model: Model, corpus: Corpus, encoder: Encoder, allowance: Allowance | None = None
) -> Query:
    if isinstance(query, str):
        return query
    source = read_source(query, _NAME, corpus.limits)
    text = joined_text(source)
    if not (images := tuple(item for item in source.items if item.kind != "text")):
        return text
    if any(item.kind != "image" for item in images):
        raise SkimrankError(f"{_NAME}: it is text or images; give a file's page as an image")
    candidate = corpus.read(Source(images), _NAME, allowance)
    sections = candidate.outline.layout.sections
    sheets = [sheet for section in sections for sheet in section.sheets]
    segment = corpus.windower.images(candidate.outline.source, sorted(sheets, key=lambda sheet: sheet.item))
    asked = ImageQuery(text, segment, ())
    model.prompter.prompt(asked, None, model.profile.order)  # refuses too many before any is drawn
    (features,) = encoder.features([segment], owners_of([candidate]))
    return asked._replace(features=features)
