"""What the card has seen, for tests to look at."""

import sys
import threading
from collections import Counter

# Neither the clocks nor Triton's interpreter can be shared between threads.
LOCK = threading.RLock()

objections = []
waits = Counter()  # of the host for the card, by the product's function that waited
launches = Counter()  # by operation or kernel. A graph's count as one "replay".
copies = []  # (direction, stream, bytes) of each transfer over the bus
programs = Counter()  # of each kernel, that went on to store something or to load a block


class CardError(RuntimeError):
    pass


def caller():
    """The product's innermost function on this thread's stack, as `module.function`."""
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("skimrank"):
        frame = frame.f_back
    return f"{frame.f_globals['__name__'].rpartition('.')[2]}.{frame.f_code.co_name}" if frame else "outside"


def note(objection):
    objections.append(f"{objection}, in {caller()}")


def require(condition, objection):
    """Recorded as well as raised, since the product may catch the error and carry on."""
    if not condition:
        note(objection)
        raise CardError(objections[-1])


def clear():
    for record in (objections, waits, launches, copies, programs):
        record.clear()
