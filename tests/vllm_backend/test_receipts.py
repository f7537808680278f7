"""The ledger keeps the workers' shelves within their room, and never lets go of what a request holds."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.runtime.vllm.receipts import Ledger, Receipt
from skimrank_engine.runtime.vllm.shelf import Shelf


def run(ledger, shelf, receipts):
    """What a batch does to both."""
    to_fill = ledger.admit(receipts)
    shelf.release(ledger.take_released())
    for receipt in to_fill:
        ledger.watch(receipt)
        shelf.put(receipt.key, torch.zeros(receipt.tokens, dtype=torch.int8))
        receipt.is_filled = True


@given(st.integers(0, 60), st.lists(st.lists(st.integers(1, 40), max_size=5), max_size=12))
def test_a_shelf_holds_no_more_than_its_room(room, batches):
    shelf = Shelf(choose_placement("cpu", None), 0, room)
    ledger = Ledger(shelf.room)
    for sizes in batches:
        receipts = list(map(Receipt, sizes))
        run(ledger, shelf, receipts)
        assert sum(entry.values.nbytes for entry in shelf.entries.values()) <= room
        assert [receipt.key in shelf.entries for receipt in receipts] == [receipt.is_filled for receipt in receipts]
        assert not sizes or receipts[-1].is_filled == (sizes[-1] <= room)


def test_an_evicted_prefix_stays_while_a_request_holds_its_receipt():
    shelf = Shelf(choose_placement("cpu", None), 0, 10)
    ledger = Ledger(shelf.room)
    held = Receipt(10)
    key = held.key
    run(ledger, shelf, [held])
    run(ledger, shelf, [Receipt(10)])
    assert key in shelf.entries
    del held
    run(ledger, shelf, [])
    assert key not in shelf.entries
    assert len(shelf.entries) == 1
