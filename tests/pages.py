import numpy as np

from skimrank_engine.documents.geometry import PageFormat
from skimrank_engine.documents.plan import draw_sheets, plan_document
from skimrank_engine.documents.source import Limits, read_source

QWEN = PageFormat(cell=32, text_side=896, min_pixels=4096, max_pixels=1_310_720)
SMOL = PageFormat(cell=64, text_side=512, min_pixels=512**2, max_pixels=4 * 512**2, tile=512)


def planned(document, page=QWEN):
    source = read_source(document, "the document", Limits())
    return source, plan_document(source, page, "pixels", Limits())


def sheets_of(document, page=QWEN):
    return [sheet for section in planned(document, page)[1].sections for sheet in section.sheets]


def pages(document, page=QWEN):
    """What the model would see, as arrays."""
    source, _ = planned(document, page)
    return [np.asarray(image) for image in draw_sheets(source, sheets_of(document, page), page)]


def keeps_its_plain_key(document, page=QWEN):
    """Whether its sheets are found in a store by their source, page and size alone."""
    return all(not sheet.fonts and not sheet.box for sheet in sheets_of(document, page))


def same(first, second):
    return len(first) == len(second) and all(map(np.array_equal, first, second))
