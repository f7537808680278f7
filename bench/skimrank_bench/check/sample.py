"""The queries and documents that every mode scores."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from PIL import Image

from skimrank_engine.documents.source import Document
from skimrank_engine.models.profile import Profile

from ..random_model import WORDS
from ..speed.indexing import drawn, tiles

Kind: TypeAlias = Literal["tokens", "rendered", "images"]

# The longest of each kind passes the length at which attention changes its tiling.
_WORDS = (3, 20, 70, 150, 300, 1300)
_RENDERED_WORDS = (3, 30, 100, 250, 600, 2400)
_CELLS = ((2, 2), (3, 7), (9, 4), (12, 13), (22, 17), (31, 38))
_QUERY_WORDS = (4, 19, 9)
_BRIEF_WORDS = (3, 25, 70)
_BRIEF_CELLS = ((2, 2), (3, 6), (8, 5))
_BRIEF_QUERY_WORDS = (1, 3)


@dataclass(frozen=True)
class Sample:
    queries: list[str]
    documents: dict[Kind, dict[str, Document]]  # by id
    plain: dict[str, Any]  # the same, as transformers takes them

    def of_kinds(self, kinds: Iterable[Kind]) -> dict[str, Document]:
        return {id_: document for kind in kinds for id_, document in self.documents[kind].items()}


def make_sample(profile: Profile, brief: bool, seed: int) -> Sample:
    chance = random.Random(seed)
    page = profile.page
    texts = [_text(words, chance) for words in (_BRIEF_WORDS if brief else _WORDS)]
    rendered = [_text(words, chance) for words in (_BRIEF_WORDS if brief else _RENDERED_WORDS)]
    grids = _BRIEF_CELLS if brief else _CELLS
    # At these sizes neither side resizes an image.
    sizes = [
        (page.tile, page.tile) if page.tile else (columns * page.cell, rows * page.cell) for columns, rows in grids
    ]
    images = [_image(size, chance) for size in sizes]
    pages = [
        [tile for sheet in drawn(text, "text", page, "pixels") for tile in tiles(sheet, page.tile)] for text in rendered
    ]
    return Sample(
        queries=[_text(words, chance) for words in (_BRIEF_QUERY_WORDS if brief else _QUERY_WORDS)],
        documents={
            "tokens": _numbered("tokens", texts),
            "rendered": _numbered("rendered", rendered),
            "images": _numbered("images", images),
        },
        plain=_numbered("tokens", texts) | _numbered("rendered", pages) | _numbered("images", images),
    )


def _numbered(kind: Kind, documents: list[Any]) -> dict[str, Any]:
    return {f"{kind}-{number}": document for number, document in enumerate(documents)}


def _text(words: int, chance: random.Random) -> str:
    """Each has a few words of its own, or long texts would average out to one score."""
    return " ".join(chance.choices(chance.sample(WORDS, 6), k=words))


def _image(size: tuple[int, int], chance: random.Random) -> Image.Image:
    """A few colours that blend, under noise."""
    colours = Image.frombytes("RGB", (2, 2), chance.randbytes(12)).resize(size)
    noise = Image.frombytes("RGB", size, chance.randbytes(3 * size[0] * size[1]))
    return Image.blend(colours, noise, 0.25)
