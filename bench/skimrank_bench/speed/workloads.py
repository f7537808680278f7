"""Documents and queries to time. Made-up ones are sized in the model's own tokens, and vary with the seed."""

import math
import random
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from PIL import Image

from skimrank_engine.documents.drawing import draw_text
from skimrank_engine.documents.geometry import PageFormat, Size
from skimrank_engine.documents.source import Document
from skimrank_engine.documents.typesetting import lines
from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.profile import Profile, load_profile
from skimrank_engine.models.prompts import Prompter
from skimrank_engine.settings import Settings
from skimrank_engine.workflows.calibration.lists import LEAST_QUERIES

from ..datasets import Dataset
from ..peer_inputs import Shown
from ..random_model import random_text
from .plan import MADE_UP, QUERY_TOKENS

PASSAGE_TOKENS = 290
# A pair's mean tokens, and how far a document's length may lie from the mean, as a share of it.
_TEXTS = {"passages": (PASSAGE_TOKENS, 0.6), "long": (4000, 0.3)}
_PAGE_TOKENS = (1260, 1800)


class Request(NamedTuple):
    query: str
    ids: list[str]


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str  # one of `MADE_UP`, or "dataset"
    settings: Settings
    documents: dict[str, Document]
    timed: list[Request]
    spare_queries: list[str]  # for warming up and calibrating, and never timed
    dataset: Dataset | None = None
    for_peers: dict[str, Shown] | None = None  # by a request's id, where the documents alone are not enough
    instruction: str | None = None

    @property
    def shown(self) -> dict[str, Shown]:
        return self.for_peers or {id_: Shown(document) for id_, document in self.documents.items()}

    @property
    def warm_up(self) -> Request:
        return Request(self.spare_queries[0], self.timed[0].ids)

    @property
    def pairs(self) -> int:
        return sum(len(request.ids) for request in self.timed)


def make_workload(
    kind: str, settings: Settings, candidates: int, query_tokens: int, repetitions: int, seed: int
) -> Workload:
    profile = load_profile(settings)
    prompter, page, chance = Prompter(profile), profile.description.page, random.Random(f"{kind} {seed}")
    count = max(candidates, 2)  # calibration needs two
    queries = _queries(prompter, query_tokens, repetitions + LEAST_QUERIES, random.Random(seed))
    if kind not in MADE_UP:
        return _from_dataset(Dataset(kind), settings, count, repetitions, queries[repetitions:], chance)
    made: list[Document]
    if kind == "pages":
        if profile.description.vision is None:
            raise SkimrankError(f"{profile.files.name}: it reads only text, so it has no pages to time")
        made = [_page(int(tokens), page, chance) for tokens in _spread(*_PAGE_TOKENS, count, chance)]
        # A model whose own budget is under this range shrinks each page, as it would in use.
        if not page.tile and not settings.max_pixels and page.max_pixels >= _PAGE_TOKENS[0] * page.cell**2:
            settings = replace(settings, max_pixels=_PAGE_TOKENS[1] * page.cell**2)
    else:
        made = list(_texts(kind, profile, prompter, count, chance))
    documents: dict[str, Document] = {
        f"{kind}-{seed}-{count}-{number}": document for number, document in enumerate(made)
    }
    timed = [Request(query, chance.sample(list(documents)[:candidates], candidates)) for query in queries[:repetitions]]
    name = f"{candidates} {kind}" + (f", {query_tokens} query tokens" if query_tokens != QUERY_TOKENS else "")
    return Workload(name, kind, settings, documents, timed, queries[repetitions:])


def _texts(kind: str, profile: Profile, prompter: Prompter, count: int, chance: random.Random) -> list[str]:
    """Sized for the usual query and font, so that another query length or font size reads the same documents."""
    page = profile.description.page
    usual = prompter.prompt(_queries(prompter, QUERY_TOKENS, 1, chance)[0], None, profile.order)
    mean, spread = _TEXTS[kind]
    mean -= len(usual.head) + len(usual.tail)
    if profile.description.vision is None:
        lengths = map(round, _spread(mean * (1 - spread), mean * (1 + spread), count, chance))
        return [prompter.shortened(random_text(length, chance), length) for length in lengths]
    markers = len(prompter.image_open) + len(prompter.image_close)
    unit = page.tile or page.cell
    unit_tokens = page.text_side * unit / page.cell**2 + markers * unit / page.text_side
    units = _spread(mean * (1 - spread) / unit_tokens, mean * (1 + spread) / unit_tokens, count, chance)
    # Rounding the running total keeps the mean, even in units as coarse as a tile.
    ends = map(round, accumulate(units, initial=0))
    return [_text((page.text_side, unit * max(end - start, 1)), page, chance) for start, end in pairwise(ends)]


def documents_like(workload: Workload, count: int, seed: int) -> dict[str, Document]:
    """The workload's own where it has enough, and otherwise more of their kind. A collection may have fewer."""
    documents = workload.documents
    if len(documents) < count and workload.dataset:
        documents = documents | {item.id: item.document for item in islice(workload.dataset, count)}
    elif len(documents) < count:
        documents = make_workload(workload.kind, workload.settings, count, QUERY_TOKENS, 1, seed).documents
    return dict(islice(documents.items(), count))


def _from_dataset(
    dataset: Dataset, settings: Settings, candidates: int, repetitions: int, spare: list[str], chance: random.Random
) -> Workload:
    listed = [id_ for id_ in dataset.queries if not dataset.top_ranked or dataset.top_ranked.get(id_)]
    distinct = list({dataset.queries[id_]: id_ for id_ in listed}.values())
    if len(distinct) < repetitions:
        raise SkimrankError(f"{dataset.name}: {repetitions} repetitions need as many queries; it has {len(distinct)}")
    queries = {id_: dataset.queries[id_] for id_ in chance.sample(distinct, repetitions)}
    run = dataset.bm25(queries, candidates)
    items = dataset.items({id_ for scores in run.values() for id_ in scores})
    documents = {id_: item.document for id_, item in items.items()}
    timed = [Request(query, list(run[id_])) for id_, query in queries.items()]
    shown = {id_: Shown(item.document, item.text) for id_, item in items.items()}
    return Workload(f"top {candidates} of {dataset.name}", "dataset", settings, documents, timed, spare, dataset, shown)


def _spread(low: float, high: float, count: int, chance: random.Random) -> list[float]:
    """One draw from each of `count` equal steps, so that the seed moves every length but hardly their mean."""
    return [low + (high - low) * (step + chance.random()) / count for step in chance.sample(range(count), count)]


def _queries(prompter: Prompter, tokens: int, count: int, chance: random.Random) -> list[str]:
    """Distinct, of two words or more. `tokens` is all that `fast` runs for a pair: the query and the prompt's end."""
    queries: dict[str, None] = {}
    while len(queries) < count:
        query, misses = random_text(2, chance), 0
        while misses < 20:
            longer = f"{query} {random_text(1, chance)}"
            if len(prompter.prompt(longer, None, "document-first").tail) <= tokens:
                query = longer
            else:
                misses += 1
        queries[query] = None
    return list(queries)


def _text(size: Size, page: PageFormat, chance: random.Random) -> str:
    """As many words as fill this size."""
    width, count = size[0], size[1] // page.line_height
    text = random_text(int(count * width / page.font_pixels), chance)
    return text[: list(islice(lines(text, page.font_pixels, width), count))[-1].end]


def _page(tokens: int, page: PageFormat, chance: random.Random) -> Image.Image:
    """In A4's proportions. A model that reads tiles shrinks it to its own budget."""
    columns = round(math.sqrt(tokens / math.sqrt(2)))
    rows = max(tokens // columns, math.ceil(_PAGE_TOKENS[0] / columns))
    cell = 32 if page.tile else page.cell
    size = columns * cell, rows * cell
    return draw_text(_text(size, page, chance), size, page)
