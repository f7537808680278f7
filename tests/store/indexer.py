"""Indexes numbered passages a few at a time, and prints each id once `index` has returned for it."""

import shutil
import sys

from skimrank import Reranker, StoreError
from skimrank_engine.store import disk


def passage(number):
    return f"Passage {number} is about {number * 7919}. " * (1 + number % 9)


if __name__ == "__main__":
    model, store, first, last, *rescue = sys.argv[1:]
    if rescue:
        disk.RESERVE_BYTES = -(1 << 40)  # as if something else filled the disk after the estimate
    with Reranker(model, store=store, dtype="float32", text_as="pixels") as reranker:
        try:
            for start in range(int(first), int(last), 4):
                reranker.index({str(number): passage(number) for number in range(start, start + 4)})
                print(*range(start, start + 4), flush=True)
        except StoreError as error:
            print(error, file=sys.stderr)
            print("scored", len(reranker.score("query", [passage(-1), passage(-2)])), file=sys.stderr)
            shutil.copytree(store, *rescue)
