"""What a query needs to know of a document besides its tensors, kept in memory between queries."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from ..base.page_ids import UNPAGED
from .allowance import Allowance
from .layout import Layout, Section
from .windows import Window, Windower

_BYTES_PER_OUTLINE = 1536
_BYTES_PER_PAGE = 1024
_BYTES_PER_TEXT_TOKEN = 16  # in a layout and in a window
_BYTES_PER_TOKEN = 48  # in a window's own arrays


class Outline:
    """A source's layout, with its windows kept because a query's hot path asks for them again and again."""

    __slots__ = (
        "_children",
        "_last",
        "_longest",
        "_pair_tokens",
        "_sections",
        "_windower",
        "bytes",
        "layout",
        "length",
        "page",
        "pages",
        "source",
    )

    def __init__(
        self, source: str, layout: Layout, windower: Windower, pair_tokens: int, page: int | None = None
    ) -> None:
        self.source = source
        self.layout = layout
        self.page = page  # if it is only that page of a longer document
        self._windower = windower
        self._pair_tokens = pair_tokens
        self.length = windower.lead(layout.sections[0])
        self.pages = self._longest = text_tokens = unshared_tokens = 0
        for section in layout.sections:
            length = windower.length(section)
            self.length += length
            self.pages += len(section.sheets)
            self._longest = max(self._longest, windower.lead(section) + length)
            text_tokens += len(section.ids)
            # A lone sheet's arrays are shared, and so are the positions of plain text.
            if len(section.sheets) + bool(len(section.ids)) > 1:
                unshared_tokens += length
        if self.pages and len(layout.sections) > 1:
            unshared_tokens += min(self.length, pair_tokens)  # of the window that `cut` makes
        self._last: tuple[object, list[Window]] = None, []  # with what decided them
        self._sections: dict[int | None, list[Section]] = {}  # by page
        self._children: dict[int | None, Outline] = {}
        # Of memory, with its windows. It grows as pages are asked for.
        self.bytes = _BYTES_PER_OUTLINE + _BYTES_PER_PAGE * max(self.pages, len(layout.sections) - 1)
        self.bytes += _BYTES_PER_TEXT_TOKEN * text_tokens + _BYTES_PER_TOKEN * unshared_tokens

    def of_page(self, page: int) -> "Outline | None":
        """A document with no pages is its own first. The cost does not depend on the document's length."""
        if self._is_one_page():
            own = self.layout.sections[0].page
            return self if page == (own or 1) or (page == UNPAGED and own is None) else None
        number = None if page == UNPAGED else page
        return self._child(number) if number in self._grouped() else None

    def each_page(self) -> list["Outline"]:
        """What is on no page counts as one more."""
        if self._is_one_page():
            return [self]
        return list(map(self._child, self._grouped()))

    def own_pages(self) -> list[int]:
        """Those that the store keeps a layout of, so that one can be scored without unpacking the others."""
        return [] if self._is_one_page() else [page for page in self._grouped() if page]

    def layout_rows(self) -> Iterator[tuple[str, int | None, bytes]]:
        """For the store: the whole layout, and each page's."""
        yield self.source, None, self.layout.to_json()
        for page in self.own_pages():
            yield self.source, page, self._layout_of(page).to_json()

    @property
    def last_page(self) -> int:
        return max(section.page or 1 for section in self.layout.sections)

    def charge(self, allowance: Allowance, cut: int | None, shortlisted: int | None) -> None:
        """Tokens past a cut are free, and so is all of a text but the share that is `shortlisted`."""
        pages = self.pages
        tokens = self.length
        if shortlisted and shortlisted < tokens and self.layout.text_as:
            pages = pages * shortlisted // tokens
            tokens = shortlisted
        allowance.spend(pages, min(tokens, cut or tokens))

    def split(self, room: int, text_room: int | None = None) -> list[Window]:
        """Each section's windows. Text in tokens that does not fit `room` is split to `text_room`."""
        if room >= self._longest:
            fitting = room = self._longest
        else:
            # A section that fits is whole, whatever the others' lengths, so that a page is the same when it is alone.
            lengths = map(self._length_of, self.layout.sections)
            fitting = max((length for length in lengths if length <= room), default=0)
            if text_room and self.layout.text_as == "tokens":
                room = text_room
        decided_by, windows = self._last
        if decided_by != (fitting, room):
            windows = []
            for fits, sections in groupby(self.layout.sections, lambda section: self._length_of(section) <= fitting):
                layout = replace(self.layout, sections=list(sections))
                windows += self._windower.split(self.source, layout, fitting if fits else room)
            self._last = (fitting, room), windows
        return windows

    def cut(self, room: int) -> list[Window]:
        """One window, with as much as fits."""
        room = min(room, self.length)
        decided_by, windows = self._last
        if decided_by != room:
            windows = [self._windower.cut(self.source, self.layout.sections, room)]
            self._last = room, windows
        return windows

    def _length_of(self, section: Section) -> int:
        return self._windower.lead(section) + self._windower.length(section)

    def _is_one_page(self) -> bool:
        return len(self.layout.sections) == 1 or len(self._grouped()) == 1

    def _grouped(self) -> dict[int | None, list[Section]]:
        if not self._sections:
            sections = defaultdict(list)
            for section in self.layout.sections:
                sections[section.page].append(section)
            self._sections = dict(sections)
        return self._sections

    def _layout_of(self, page: int | None) -> Layout:
        return replace(self.layout, sections=self._grouped()[page])

    def _child(self, page: int | None) -> "Outline":
        if not (child := self._children.get(page)):
            child = Outline(self.source, self._layout_of(page), self._windower, self._pair_tokens, page)
            self._children[page] = child
            self.bytes += child.bytes
        return child
