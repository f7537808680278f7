"""What a query needs to know of a document besides its tensors, kept in memory between queries."""

from collections import defaultdict
from dataclasses import replace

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
        "_by_page",
        "_last",
        "_longest",
        "_pair_tokens",
        "_windower",
        "bytes",
        "layout",
        "length",
        "pages",
        "source",
        "source_pages",
    )

    def __init__(self, source: str, layout: Layout, windower: Windower, pair_tokens: int) -> None:
        self.source = source
        self.layout = layout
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
        self.source_pages = self.pages  # where it is one page, those of the whole document
        self._last: tuple[int, bool, list[Window]] = 0, False, []
        self._by_page: dict[int | None, list[Section] | Outline] = {}
        # Of memory, with its windows. It grows as pages are asked for.
        self.bytes = _BYTES_PER_OUTLINE + _BYTES_PER_PAGE * max(self.pages, len(layout.sections) - 1)
        self.bytes += _BYTES_PER_TEXT_TOKEN * text_tokens + _BYTES_PER_TOKEN * unshared_tokens

    def of_page(self, page: int) -> "Outline | None":
        """A document with no pages is its own first. The cost does not depend on the document's length."""
        if self._is_one_page():
            own = self.layout.sections[0].page
            return self if page == (own or 1) or (page == UNPAGED and own is None) else None
        return self._child(None if page == UNPAGED else page)

    def each_page(self) -> list["Outline"]:
        """What is on no page counts as one more."""
        if self._is_one_page():
            return [self]
        return [child for page in list(self._grouped()) if (child := self._child(page))]

    @property
    def last_page(self) -> int:
        return max(section.page or 1 for section in self.layout.sections)

    def charge(self, allowance: Allowance, cut: int | None) -> None:
        """Tokens past a cut are free."""
        allowance.spend(self.pages, min(self.length, cut or self.length))

    def split(self, room: int, text_room: int | None = None) -> list[Window]:
        """Each section's windows. Text in tokens that does not fit `room` is split to `text_room`."""
        if room >= self._longest:
            room = self._longest
        elif text_room and self.layout.text_as == "tokens":
            room = text_room
        last_room, was_cut, windows = self._last
        if last_room != room or was_cut:
            windows = self._windower.split(self.source, self.layout, room)
            self._last = room, False, windows
        return windows

    def cut(self, room: int) -> list[Window]:
        """One window, with as much as fits."""
        room = min(room, self.length)
        last_room, was_cut, windows = self._last
        if last_room != room or not was_cut:
            windows = [self._windower.cut(self.source, self.layout.sections, room)]
            self._last = room, True, windows
        return windows

    def _is_one_page(self) -> bool:
        return len(self.layout.sections) == 1 or len(self._grouped()) == 1

    def _grouped(self) -> "dict[int | None, list[Section] | Outline]":
        if not self._by_page:
            sections = defaultdict(list)
            for section in self.layout.sections:
                sections[section.page].append(section)
            self._by_page = dict(sections)
        return self._by_page

    def _child(self, page: int | None) -> "Outline | None":
        found = self._grouped().get(page)
        if not isinstance(found, list):
            return found
        child = Outline(self.source, replace(self.layout, sections=found), self._windower, self._pair_tokens)
        child.source_pages = self.pages
        # So that its text is split where the whole document's is.
        child._longest = self._longest
        self._by_page[page] = child
        self.bytes += child.bytes
        return child
