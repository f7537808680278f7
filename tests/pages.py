import numpy as np

from skimrank_engine.documents.geometry import PageFormat
from skimrank_engine.documents.plan import draw_sheets, plan_document
from skimrank_engine.documents.source import Limits, read_source

QWEN = PageFormat(cell=32, text_side=896, min_pixels=4096, max_pixels=1_310_720)
SMOL = PageFormat(cell=64, text_side=512, min_pixels=512**2, max_pixels=4 * 512**2, tile=512)


def planned(document, page=QWEN):
    source = read_source(document, "the document", Limits())
    return source, plan_document(source, page, "pixels", Limits())


def pages(document, page=QWEN):
    """What the model would see, as arrays."""
    source, plan = planned(document, page)
    sheets = [sheet for section in plan.sections for sheet in section.sheets]
    return [np.asarray(image) for image in draw_sheets(source, sheets, page)]


def same(first, second):
    return len(first) == len(second) and all(map(np.array_equal, first, second))
