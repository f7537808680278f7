"""The stretches of a document that are each scored as one pair: a page, a window, or the whole of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skimrank_kernels.sequences import Ints

from ..base.hashing import digest
from ..base.streams import batches
from ..documents.geometry import Box
from ..documents.plan import Sheet
from ..models.profile import Profile
from ..models.prompts import Prompter
from ..models.tokenising import Int32s
from .layout import NO_TOKENS, Layout, Section

# So that a sentence on the boundary of two windows of tokens is whole in one of them.
OVERLAP = 64


class Place(NamedTuple):
    item: int | None = None
    page: int | None = None
    start: int | None = None
    end: int | None = None
    box: Box | None = None


@dataclass(frozen=True, eq=False)
class Window:
    source: str
    ids: Ints  # [tokens]
    positions: Ints  # [3, tokens], from 0
    span: int  # the position of whatever follows
    sheets: dict[str, Sheet]  # by key, in order
    cells: Ints  # [2, visual tokens]: each one's row and column in its image
    picks: Ints | None  # which of the sheets' visual tokens these are; None is all
    place: Place
    truncated: bool

    @cached_property
    def key(self) -> str:
        return digest(self.source, self.ids.tobytes(), self.positions.tobytes(), list(self.sheets))

    def subset(self, rows: Ints, visual: Ints) -> "Window":
        """Only these rows, at their old positions. `visual` numbers those that are visual among the visual tokens."""
        return replace(
            self, ids=self.ids[rows], positions=self.positions[:, rows], cells=self.cells[:, visual], picks=visual
        )


_NONE = np.zeros(0, np.int64)
NO_DOCUMENT = Window("", _NONE, _NONE.reshape(3, 0), 0, {}, _NONE.reshape(2, 0), None, Place(), False)


class Windower:
    def __init__(self, profile: Profile, prompter: Prompter) -> None:
        self._page, self._grid_positions, self._prompter = profile.page, profile.description.grid_positions, prompter
        style = prompter.style
        borders = style.before_image, style.before_text, style.after_text
        self._before_image, self._before_text, self._after_text = map(prompter.encode, borders)
        self._markers = len(prompter.image_open) + len(prompter.image_close)

    def tiles(self, sheet: Sheet) -> tuple[int, int, int]:
        """How many images the model sees the sheet as, and the rows and columns of visual tokens in each."""
        (width, height), cell, tile = self._page.canvas(sheet.size), self._page.cell, self._page.tile
        return (width * height // tile**2, tile // cell, tile // cell) if tile else (1, height // cell, width // cell)

    def visual_tokens(self, sheet: Sheet) -> int:
        count, rows, columns = self.tiles(sheet)
        return count * rows * columns

    def length(self, sections: Sequence[Section]) -> int:
        lead = len(self._before_image) if sections[0].sheets else 0
        return lead + sum(len(section.ids) + sum(map(self._sheet_length, section.sheets)) for section in sections)

    def split(self, source: str, layout: Layout, room: int) -> list[Window]:
        sections = [piece for section in layout.sections for piece in self._pieces(section, room)]
        return [self.cut(source, [section], room) for section in sections]

    def cut(self, source: str, sections: Sequence[Section], room: int) -> Window:
        """The sections end to end, as far as they fit."""
        prompter, built = self._prompter, _Builder(self._grid_positions)
        sheets: dict[str, Sheet] = {}
        first = sections[0]
        place = Place(first.item, first.page, box=first.sheets[0].box if first.sheets else None)
        offered = 0
        if first.sheets:
            built.add_text(self._before_image)
        for section in sections:
            for sheet in section.sheets:
                count, rows, columns = self.tiles(sheet)
                if room - built.length <= self._markers:
                    room = built.length
                    break
                sheets[sheet.key(source)], offered = sheet, offered + count * rows * columns
                place = place if sheet.start is None else _extended(place, sheet.start, sheet.end)
                for _ in range(count):
                    if (tokens := min(rows * columns, room - built.length - self._markers)) > 0:
                        built.add_text(prompter.image_open)
                        built.add_image(prompter.image_token, tokens, columns)
                        built.add_text(prompter.image_close)
            if len(ids := section.ids[: room - built.length]):
                built.add_text(ids)
                place = _extended(place, section.starts.item(0), section.starts.item(len(ids)))
        cells = np.concatenate([NO_DOCUMENT.cells, *built.cells], axis=1)
        picks = np.arange(cells.shape[1]) if cells.shape[1] < offered else None
        all_ids = np.concatenate([_NONE, *built.ids])
        positions = np.concatenate([NO_DOCUMENT.positions, *built.positions], axis=1)
        truncated = built.length < self.length(sections)
        return Window(source, all_ids, positions, built.next, sheets, cells, picks, place, truncated)

    def _sheet_length(self, sheet: Sheet) -> int:
        return self.visual_tokens(sheet) + self.tiles(sheet)[0] * self._markers

    def _pieces(self, section: Section, room: int) -> Iterator[Section]:
        if self.length([section]) <= room:
            yield section
            return
        for sheets in batches(section.sheets, self._sheet_length, room - len(self._before_image)):
            yield Section(
                sheets, NO_TOKENS, NO_TOKENS, sheets[0].item if sheets[0].start is None else None, section.page
            )
        size = room - len(self._before_text) - len(self._after_text)
        for first in range(0, max(len(section.ids) - OVERLAP, min(len(section.ids), 1)), size - OVERLAP):
            ids, starts = section.ids[first : first + size], section.starts[first : first + size + 1]
            lead = self._before_text if first or section.sheets else []
            trail = self._after_text if first + size < len(section.ids) else []
            bordered = np.concatenate([np.array(lead, np.int32), ids, np.array(trail, np.int32)])
            yield Section([], bordered, np.pad(starts, (len(lead), len(trail)), "edge"), None, None)


def _extended(place: Place, start: int, end: int | None) -> Place:
    return place._replace(start=start if place.start is None else place.start, end=end)


class _Builder:
    def __init__(self, grid_positions: bool) -> None:
        self._grid_positions = grid_positions
        self.ids: list[Ints] = []
        self.positions: list[Ints] = []
        self.cells: list[Ints] = []
        self.length = 0
        self.next = 0  # position

    def add_text(self, ids: list[int] | Int32s) -> None:
        self._add_ids(ids)
        self.positions.append(np.arange(self.next, self.next + len(ids))[None].repeat(3, axis=0))
        self.next += len(ids)

    def add_image(self, token: int, count: int, columns: int) -> None:
        cells = np.array(np.divmod(np.arange(count), columns))
        self.cells.append(cells)
        ids = np.full(count, token, np.int32)
        if not self._grid_positions:
            self.add_text(ids)
            return
        self._add_ids(ids)
        self.positions.append(np.concatenate([0 * cells[:1], cells]) + self.next)
        self.next += int(cells.max()) + 1

    def _add_ids(self, ids: list[int] | Int32s) -> None:
        self.ids.append(np.asarray(ids, np.int64))
        self.length += len(ids)
