"""Which card a tensor's storage is on, and which queued work has read or written it."""

import weakref
from bisect import bisect_right, insort
from collections import Counter, deque

from . import records
from .records import require
from .streams import current_stream, finished


class Block:
    """A storage on a card, or in pinned host memory if `card` is None."""

    def __init__(self, storage, card):
        self.card = card
        self.start = storage.data_ptr()
        self.size = storage.nbytes()
        self.owner = None if card is None else current_stream(card).queue
        self.recorded = {self.owner}  # the queues that the allocator will wait for before it reuses this
        self.written = {}  # each queue's last tick
        self.used = {}
        self.alive = True


_on_cards = []  # (start, block), sorted
_freed = deque()  # a storage can die in any thread at any time, so `_on_cards` is tidied later
allocated = Counter()  # bytes, by card
peak = Counter()


class PinnedPool:
    """torch's: it rounds sizes up to a power of two, and keeps a freed block pinned for another of that size."""

    def __init__(self):
        self.bytes = 0
        self._idle = Counter()

    def take(self, size):
        if self._idle[_rounded(size)]:
            self._idle[_rounded(size)] -= 1
        else:
            self.bytes += _rounded(size)

    def give_back(self, size):
        self._idle[_rounded(size)] += 1

    def empty(self):
        idle, self._idle = self._idle, Counter()
        self.bytes -= sum(size * count for size, count in idle.items())


pinned = PinnedPool()


def _rounded(size):
    return 1 << (size - 1).bit_length()


def block_of(tensor):
    return None if tensor.is_mkldnn else getattr(tensor.untyped_storage(), "block", None)


def card_holding(tensor):
    return getattr(block_of(tensor), "card", None)


def place(tensor, card):
    """Marks a new tensor as being on a card, or as pinned."""
    storage = tensor.untyped_storage()
    storage.block = block = Block(storage, card)
    if not block.size:
        return tensor
    if card is None:
        pinned.take(block.size)
    else:
        _tidy()
        insort(_on_cards, (block.start, block), key=_start)
        allocated[card] += block.size
        peak[card] = max(peak[card], allocated[card])
    weakref.finalize(storage, _free, block).atexit = False
    return tensor


def block_at(card, first, end):
    """The live block that holds these addresses."""
    index = bisect_right(_on_cards, first, key=_start) - 1
    block = _on_cards[index][1] if index >= 0 else None
    inside = block and block.alive and block.card == card and end <= block.start + block.size
    require(inside, f"an access outside the live memory of cuda:{card}")
    return block


def queue_work(queue, reads, writes):
    """Work may start as soon as what its stream has waited for is done."""
    queue.clock[queue] += 1
    for block in reads:
        require(_follows(queue, block.written), "a read of memory that another stream may still be writing")
    for block in writes:
        require(_follows(queue, block.used), "a write to memory that another stream may still be using")
        block.written = {queue: queue.clock[queue]}
    for block in (*reads, *writes):
        block.used[queue] = queue.clock[queue]


def host_touches(block, writes):
    pending = block.used if writes else block.written
    require(all(tick <= finished[queue] for queue, tick in pending.items()), "the host did not wait for a copy")


def _follows(queue, ticks):
    return all(queue.follows(other, tick) for other, tick in ticks.items())


def _free(block):
    block.alive = False
    if block.card is None:  # torch itself holds a pinned block back until its copies are done
        pinned.give_back(block.size)
        return
    _freed.append(block)
    allocated[block.card] -= block.size
    unknown = {queue: tick for queue, tick in block.used.items() if queue not in block.recorded}
    if not _follows(block.owner, unknown):
        records.note("memory was freed while another stream may still be using it")


def _tidy():
    while _freed:
        del _on_cards[bisect_right(_on_cards, _freed.popleft().start, key=_start) - 1]


def _start(item):
    return item[0]
