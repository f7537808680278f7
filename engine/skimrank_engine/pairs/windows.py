"""The stretches of a document that are each scored as one pair: a page, a part of a long text, or the whole of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from skimrank_kernels.sequences import Ints

from ..base.streams import batches
from ..documents.geometry import Box, PageFormat
from ..documents.plan import Sheet
from ..models.profile import Profile
from ..models.prompts import Prompter
from ..models.segment import NO_CELLS, Segment, content_key, text_positions, text_segment
from ..models.tokenising import Int32s
from .layout import NO_TOKENS, Layout, Section

# So that a sentence on the boundary of two windows of tokens is whole in one of them.
OVERLAP = 64
_BLANK = -1  # in a template, where a document's own text goes
_CLOSING = -1  # as a run's columns: the prompt's characters that end the window


class Place(NamedTuple):
    item: int | None = None
    page: int | None = None
    start: int | None = None
    end: int | None = None
    box: Box | None = None


@dataclass(eq=False, slots=True)
class Window(Segment):
    place: Place = Place()  # noqa: RUF009 - it is a tuple
    truncated: bool = False
    template: Segment | None = None  # whose arrays it shares; held so that later windows of this shape find it

    def subset(self, rows: Ints, visual: Ints) -> "Window":
        """Only these rows, at their old positions. `visual` numbers those that are visual among the visual tokens."""
        return replace(
            self,
            key=content_key(self.key.encode() + rows.tobytes()),
            ids=self.ids[rows],
            positions=self.positions[:, rows],
            cells=self.cells[:, visual],
            picks=visual,
        )


NO_DOCUMENT = Window("", np.zeros(0, np.int64), text_positions(0), 0, NO_CELLS)


class Tiles(NamedTuple):
    """The images that the model sees a sheet as."""

    images: int
    rows: int  # of visual tokens in each
    columns: int
    tokens: int  # visual ones, in all
    length: int  # with the markers around each image


# A run of a window: its tokens, and its columns if it is an image or else 0.
_Run = tuple[int, int]


class Windower:
    def __init__(self, profile: Profile, prompter: Prompter) -> None:
        self._grid_positions = profile.description.grid_positions
        self._prompter = prompter
        self._before_image = prompter.encode(prompter.style.before_image)
        self._before_text = prompter.encode(prompter.style.before_text)
        self._after_text = prompter.closed("")
        self._closing = self._after_text if prompter.style.always_closed else []
        self._markers = len(prompter.image_open) + len(prompter.image_close)
        self._tiles = lru_cache(4096)(partial(_tiles, profile.page, self._markers))
        self._templates: WeakValueDictionary[tuple[_Run, ...], Segment] = WeakValueDictionary()

    def tiles(self, sheet: Sheet) -> Tiles:
        return self._tiles(sheet.width, sheet.height)

    def lead(self, section: Section) -> int:
        """The tokens that open a window which starts with this section."""
        return len(self._before_image) if section.sheets else 0

    def length(self, section: Section) -> int:
        """Without its lead."""
        length = len(section.ids) or len(self._closing)
        for sheet in section.sheets:
            length += self._tiles(sheet.width, sheet.height).length
        return length

    def split(self, source: str, layout: Layout, room: int) -> list[Window]:
        return [self.cut(source, [piece], room) for section in layout.sections for piece in self._pieces(section, room)]

    def images(self, source: str, sheets: Sequence[Sheet]) -> Segment:
        """A query's, with their markers and none of the prompt's characters."""
        tiles = map(self.tiles, sheets)
        runs = [(own.rows * own.columns, own.columns) for own in tiles for _ in range(own.images)]
        template = self._build_template(runs, [])
        key = content_key(f"{source}{[*map(tuple, sheets)]}{template.key}".encode())
        return replace(template, key=key, source=source, sheets=tuple(sheets))

    def cut(self, source: str, sections: Sequence[Section], room: int) -> Window:
        """The sections end to end, as far as they fit."""
        first = sections[0]
        left = room - self.lead(first)
        if self._closing and sum(map(self.length, sections)) > left:
            left -= len(self._closing)
        is_closed = False
        runs: list[_Run] = []
        sheets: list[Sheet] = []
        texts = []
        characters: list[int | None] = []  # where each piece of text starts and ends
        offered = 0
        truncated = False
        for section in sections:
            for sheet in section.sheets:
                if left <= self._markers:
                    left = 0
                    truncated = True
                    break
                tiles = self.tiles(sheet)
                sheets.append(sheet)
                is_closed = False
                offered += tiles.tokens
                if sheet.start is not None:
                    characters += sheet.start, sheet.end
                for _ in range(tiles.images):
                    if (tokens := min(tiles.rows * tiles.columns, left - self._markers)) > 0:
                        runs.append((tokens, tiles.columns))
                        left -= tokens + self._markers
            text = section.ids if section is first or section.sheets else self._without_lead(section.ids)
            taken = min(len(text), left)
            truncated |= taken < len(text)
            if taken:
                runs.append((taken, 0))
                texts.append(text[:taken])
                is_closed = taken == len(text)
                left -= taken
                if section is first:  # each page's characters count from its own start
                    characters += section.starts.item(0), section.starts.item(taken)
        closing = [] if is_closed else self._closing
        if closing:
            runs.append((len(closing), _CLOSING))

        start, end = (characters[0], characters[-1]) if characters else (None, None)
        place = Place(first.item, first.page, start, end, sheets[0].box if len(sheets) == 1 else None)
        template = (
            self._template(tuple(runs)) if sheets else text_segment(np.concatenate([*texts, np.array(closing, int)]))
        )
        ids = template.ids
        content = f"{source}{[*map(tuple, sheets)]}{template.key}".encode()
        if sheets and texts:
            ids = ids.copy()
            ids[ids == _BLANK] = np.concatenate(texts)
            content += ids.tobytes()
        visual = template.cells.shape[1]
        return Window(
            content_key(content),
            ids,
            template.positions,
            template.span,
            template.cells,
            source,
            tuple(sheets),
            np.arange(visual) if visual < offered else None,
            place,
            truncated or visual < offered,
            template if sheets else None,
        )

    def _without_lead(self, ids: Int32s) -> Int32s:
        """A page that follows another in one window does not open the document again."""
        pairs = zip(ids, self._before_text, strict=False)
        return ids[sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) :]

    def _template(self, runs: tuple[_Run, ...]) -> Segment:
        """Most pages and passages come in a few shapes, so their windows share one set of arrays."""
        if (template := self._templates.get(runs)) is None:
            template = self._templates[runs] = self._build_template(runs, self._before_image)
        return template

    def _build_template(self, runs: Sequence[_Run], lead: list[int]) -> Segment:
        prompter = self._prompter
        ids: list[int] = []
        positions: list[Ints] = []
        cells = [NO_CELLS]
        span = 0

        def add(more: list[int], own_positions: Ints) -> None:
            nonlocal span
            ids.extend(more)
            positions.append(own_positions + span)
            span += int(own_positions.max(initial=-1)) + 1

        def add_text(more: list[int]) -> None:
            add(more, text_positions(len(more)))

        add_text(lead)
        for tokens, columns in runs:
            if columns in (0, _CLOSING):
                add_text(self._closing if columns else [_BLANK] * tokens)
                continue
            cells.append(np.array(np.divmod(np.arange(tokens), columns)))
            on_grid = np.pad(cells[-1], ((1, 0), (0, 0)))  # time, row, column
            add_text(prompter.image_open)
            add([prompter.image_token] * tokens, on_grid if self._grid_positions else text_positions(tokens))
            add_text(prompter.image_close)
        all_ids = np.array(ids, np.int64)
        all_positions = np.hstack(positions)
        key = content_key(all_ids.tobytes() + all_positions.tobytes())
        return Segment(key, all_ids, all_positions, span, np.hstack(cells))

    def _pieces(self, section: Section, room: int) -> Iterator[Section]:
        if self.lead(section) + self.length(section) <= room:
            yield section
            return
        sheet_room = room - len(self._before_image) - len(self._closing)
        for sheets in batches(section.sheets, lambda sheet: self.tiles(sheet).length, sheet_room):
            item = sheets[0].item if sheets[0].start is None else section.item
            yield Section(sheets, NO_TOKENS, NO_TOKENS, item, section.page)
        size = room - len(self._before_text) - len(self._after_text)
        overlap = min(OVERLAP, size // 2)
        for first in range(0, max(len(section.ids) - overlap, min(len(section.ids), 1)), size - overlap):
            ids = section.ids[first : first + size]
            starts = section.starts[first : first + size + 1]
            lead = self._before_text if first or section.sheets else []
            trail = self._after_text if first + size < len(section.ids) else []
            bordered = np.concatenate([np.array(lead, np.int32), ids, np.array(trail, np.int32)])
            yield Section([], bordered, np.pad(starts, (len(lead), len(trail)), "edge"), section.item, section.page)


def _tiles(page_format: PageFormat, markers: int, width: int, height: int) -> Tiles:
    width, height = page_format.canvas((width, height))
    cell, tile = page_format.cell, page_format.tile
    images = width * height // tile**2 if tile else 1
    rows = (tile or height) // cell
    columns = (tile or width) // cell
    tokens = images * rows * columns
    return Tiles(images, rows, columns, tokens, tokens + images * markers)
