"""Cutting work into batches, running it ahead, and showing how far it is."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")


def batches(items: Iterable[T], cost: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Consecutive items up to the budget. One that exceeds it goes alone."""
    batch: list[T] = []
    spent = 0
    for item in items:
        price = cost(item)
        if batch and spent + price > budget:
            yield batch
            batch = []
            spent = 0
        batch.append(item)
        spent += price
    if batch:
        yield batch


def spans(costs: Sequence[int], budget: int) -> list[slice]:
    """`batches`, as slices of the items that have these costs."""
    if costs and sum(costs) <= budget:  # as in most requests
        return [slice(None)]
    return [slice(batch[0], batch[-1] + 1) for batch in batches(range(len(costs)), costs.__getitem__, budget)]


def ahead(function: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map` with `depth` calls running in threads, so that memory is bounded however many items there are."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(depth, "skimrank") as pool:
        for item in chain(first, items):
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) == depth:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def progress_bar(action: str, total: int, unit: str, wanted: bool = True) -> "tqdm[Any]":
    """A bar that appears only on a terminal, and only once the work has taken a second."""
    return tqdm(desc=action, total=total, unit=f" {unit}", delay=1, leave=False, disable=None if wanted else True)
