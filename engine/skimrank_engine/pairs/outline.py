"""What a query needs to know of a document besides its tensors, kept in memory between queries."""

from .allowance import Allowance
from .layout import Layout
from .windows import Window, Windower

_BYTES_PER_OUTLINE = 1536
_BYTES_PER_PAGE = 1024
_BYTES_PER_TEXT_TOKEN = 16  # in a layout and in a window
_BYTES_PER_TOKEN = 48  # in a window's own arrays


class Outline:
    """A source's layout, with its windows kept because a query's hot path asks for them again and again."""

    __slots__ = "_last", "_longest", "_windower", "bytes", "layout", "length", "pages", "source"

    def __init__(self, source: str, layout: Layout, windower: Windower) -> None:
        self.source = source
        self.layout = layout
        self._windower = windower
        self.length = windower.lead(layout.sections[0])
        self.pages = self._longest = text_tokens = 0
        for section in layout.sections:
            length = windower.length(section)
            self.length += length
            self.pages += len(section.sheets)
            self._longest = max(self._longest, windower.lead(section) + length)
            text_tokens += len(section.ids)
        self._last: tuple[int, bool, list[Window]] = 0, False, []
        # Of memory, with its windows. A lone sheet's arrays are shared, and so are the positions of plain text.
        self.bytes = _BYTES_PER_OUTLINE + _BYTES_PER_PAGE * self.pages + _BYTES_PER_TEXT_TOKEN * text_tokens
        if self.pages > 1 or (self.pages and text_tokens):
            self.bytes += _BYTES_PER_TOKEN * self.length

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
