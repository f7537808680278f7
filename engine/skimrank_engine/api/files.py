"""Users' documents, tables and stores, which can be read with no model."""

from ..base.streams import progress_bar
from ..datasets.corpora import DocumentFiles, Located
from ..datasets.queries import read_queries
from ..datasets.trec import Run, read_qrels, read_run
from ..documents.converters.conversion import markup_text
from ..documents.converters.markup import declared_encoding
from ..documents.images import open_image
from ..documents.picks import Inline, read_named
from ..documents.source import Document, Element, Limits, Source
from ..store.backup import back_up
from ..store.maintenance import Maintenance
from ..store.store import require_store
from ..workflows.pages import read_page, stored_pages

__all__ = [
    "Document",
    "DocumentFiles",
    "Element",
    "Inline",
    "Limits",
    "Located",
    "Maintenance",
    "Run",
    "Source",
    "back_up",
    "declared_encoding",
    "markup_text",
    "open_image",
    "progress_bar",
    "read_named",
    "read_page",
    "read_qrels",
    "read_queries",
    "read_run",
    "require_store",
    "stored_pages",
]
