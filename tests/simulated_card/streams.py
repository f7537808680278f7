"""Streams and events as vector clocks: each knows how much of every stream's work is certain to come before it."""

import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import cycle

import torch

from . import records
from .records import LOCK, require

CARDS = 2
POOL_SIZE = 32  # torch deals out this many streams for each card and priority, and then the same ones again

finished = Counter()  # the work of each queue that the host has waited for


class Queue:
    """A CUDA stream. Several of torch's `Stream` objects may stand for one."""

    def __init__(self, card):
        self.card = card
        self.clock = Counter()
        self.capture = None  # the graph that is being captured
        self.workspace = None  # cuBLAS's

    def follows(self, queue, tick):
        return tick <= max(self.clock[queue], finished[queue])


class _Thread(threading.local):
    card = 0

    def __init__(self):
        self.streams = {}


here = _Thread()
_pools = defaultdict(dict)
queues = []


def card_of(device):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return here.card if index is None else index


def _new_queue(card):
    queues.append(Queue(card))
    return queues[-1]


class Stream:
    def __init__(self, device=None, priority=0, queue=None):
        card = card_of(device)
        with LOCK:
            if not queue and priority not in _pools[card]:
                _pools[card][priority] = cycle([_new_queue(card) for _ in range(POOL_SIZE)])
            self.queue = queue or next(_pools[card][priority])
        self.device = torch.device("cuda", card)
        self.cuda_stream = id(self.queue)

    def __eq__(self, other):
        return self.queue is other.queue

    def __hash__(self):
        return self.cuda_stream

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def wait_event(self, event):
        with LOCK:
            self.queue.clock |= event.clock

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def synchronize(self):
        host_waits_for(self.queue)


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.clock = Counter()

    def record(self, stream=None):
        with LOCK:
            self.clock = (stream or current_stream()).queue.clock.copy()
        self._seconds = time.perf_counter()

    def synchronize(self):
        _wait(self.clock)

    def elapsed_time(self, end):
        """The simulation's own time, which stands for nothing."""
        return 1e3 * (end._seconds - self._seconds)


_DEFAULT = [Stream(card, queue=_new_queue(card)) for card in range(CARDS)]


def default_stream(device=None):
    return _DEFAULT[card_of(device)]


def current_stream(device=None):
    return here.streams.get(card_of(device)) or default_stream(device)


def set_device(device):
    here.card = card_of(device)


@contextmanager
def on_device(device):
    before = here.card
    set_device(device)
    try:
        yield
    finally:
        here.card = before


@contextmanager
def on_stream(stream):
    """As in torch, this also makes the stream's card the current one."""
    before = here.streams
    here.streams = before | {stream.queue.card: stream}
    try:
        with on_device(stream.device):
            yield
    finally:
        here.streams = before


def host_waits_for(queue):
    if queue.capture:
        queue.capture.spoilt = True
    require(not queue.capture, "a wait for a stream that is capturing")
    _wait(queue.clock)


def synchronize(device=None):
    own = [queue for queue in queues if queue.card == card_of(device)]
    for queue in sorted(own, key=lambda queue: not queue.capture):
        if queue.clock or queue.capture:
            host_waits_for(queue)


def _wait(clock):
    with LOCK:
        records.waits[records.caller()] += 1
        finished.update(clock - finished)
