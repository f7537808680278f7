"""The scheduler alone, on made-up stages."""

import threading
from concurrent.futures import CancelledError
from contextvars import copy_context
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skimrank_engine.runtime import scheduler as module
from skimrank_engine.runtime.scheduler import ABANDONED, Scheduler, Stage, StoppedError


@pytest.fixture(params=["cpu", "overlapped"])
def scheduler(request, monkeypatch):
    """`overlapped` takes a GPU's path, where one batch is launched before the last is awaited."""
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(synchronize=lambda: None))
    scheduler = Scheduler(SimpleNamespace(on_gpu=request.param == "overlapped", device=None))
    yield scheduler
    scheduler.close()


def doubling(log, budget=10, check=lambda items: None, late=False, name="double"):
    """`check` runs at the launch, or `late`, while the results are awaited."""

    def launch(items):
        log.append(list(items))
        late or check(items)
        return lambda: (late and check(items), [2 * item for item in items])[1]

    return Stage(name, budget, launch)


def test_a_lone_job_runs_with_no_timer(scheduler, monkeypatch):
    timeouts, wait = [], scheduler._changed.wait
    monkeypatch.setattr(scheduler._changed, "wait", lambda timeout=None: (timeouts.append(timeout), wait(timeout))[1])
    assert [scheduler.submit(doubling([]), [n], 1).result(60) for n in (1, 2)] == [[2], [4]]
    assert not any(timeouts)


def test_waiting_jobs_merge_up_to_the_budget_and_are_never_split(scheduler, held):
    stage, records = doubling(log := []), []
    scheduler.on_batch = records.append
    with held(scheduler):
        futures = [scheduler.submit(stage, items, 3 * len(items)) for items in ([1], [2, 3], [4], [5, 6, 7, 8], [9])]
        assert scheduler.jobs == 6
    assert [future.result(60) for future in futures] == [[2], [4, 6], [8], [10, 12, 14, 16], [18]]
    assert log == [[1, 2, 3], [4], [5, 6, 7, 8], [9]]
    scheduler.close()
    assert [(r.tokens, len(r.waits)) for r in records if r.stage == "double"] == [(9, 2), (3, 1), (12, 1), (3, 1)]
    assert scheduler.jobs == 0


def test_only_a_gpu_launches_the_next_batch_before_awaiting_the_last(scheduler, held):
    log = []
    stage = doubling(log, 1, lambda items: log.append("awaited"), late=True)
    with held(scheduler):
        futures = [scheduler.submit(stage, [n], 1) for n in (1, 2)]
    futures[1].result(60)
    assert log == (
        [[1], [2], "awaited", "awaited"] if scheduler._placement.on_gpu else [[1], "awaited", [2], "awaited"]
    )


@pytest.mark.parametrize("queued_at_once", [1, 4])
def test_slow_encoding_takes_only_its_share_of_the_time(scheduler, held, monkeypatch, queued_at_once):
    """On a made-up clock, a page takes 10 seconds and a query 1."""
    now, log = [0.0], []
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def spend(items):
        now[0] += 10 if items == ["page"] else 1
        if items == ["page"] and not queries[-1].done():
            scheduler.submit(encode, ["page"], 1)

    encode, score = (doubling(log, 1, spend, late=True) for _ in range(2))
    with held(scheduler):
        queries = [scheduler.submit(score, ["query"], 1) for _ in range(60)]
        for _ in range(queued_at_once):
            scheduler.submit(encode, ["page"], 1)
    queries[-1].result(60)
    last = max(index for index, items in enumerate(list(log)) if items == ["query"])
    assert 5 <= log[:last].count(["page"]) <= 8


@pytest.mark.parametrize("late", [False, True])
def test_a_bad_job_fails_no_other_in_its_batch(scheduler, held, late):
    stage = doubling([], check=lambda items: [1 / item for item in items], late=late)
    with held(scheduler):
        before, bad, after = (scheduler.submit(stage, items, 1) for items in ([1], [2, 0], [3]))
    assert (before.result(60), after.result(60)) == ([2], [6])
    assert isinstance(bad.exception(60), ZeroDivisionError)


@given(sizes=st.lists(st.integers(1, 9), min_size=1, max_size=6), fits=st.integers(1, 6), late=st.booleans())
def test_running_out_of_memory_splits_the_batch(sizes, fits, late):
    def allocate(items):
        if len(items) > fits:
            raise torch.OutOfMemoryError

    scheduler, stage = Scheduler(SimpleNamespace(on_gpu=False)), doubling([], 20, allocate, late)
    jobs = [list(range(10 * number, 10 * number + size)) for number, size in enumerate(sizes)]
    futures = [scheduler.submit(stage, items, len(items)) for items in jobs]
    scheduler.close()
    assert [future.result(0) for future in futures] == [[2 * item for item in items] for items in jobs]


def test_an_item_that_cannot_fit_fails_alone(scheduler):
    stage = doubling([], check=lambda items: 0 in items and torch.empty(1 << 60, dtype=torch.int8))
    assert "DefaultCPUAllocator" in str(scheduler.submit(stage, [1, 0], 2).exception(60))
    assert scheduler.submit(stage, [1], 1).result(60) == [2]


def test_cancelled_and_abandoned_jobs_never_run(scheduler, held):
    stage, context, gone = doubling(log := []), copy_context(), threading.Event()
    context.run(ABANDONED.set, gone)
    with held(scheduler):
        abandoned = context.run(scheduler.submit, stage, [1], 1)
        scheduler.submit(stage, [2], 1).cancel()
        kept = scheduler.submit(stage, [3], 1)
        gone.set()
    assert kept.result(60) == [6]
    assert isinstance(abandoned.exception(60), CancelledError)
    assert log == [[3]]


def test_closing_finishes_what_waits_and_refuses_more(scheduler, held, until):
    stage = doubling([])
    with held(scheduler):
        waiting = scheduler.submit(stage, [1], 1)
        threading.Thread(target=scheduler.close).start()
        until(lambda: scheduler.stopped)
        with pytest.raises(StoppedError, match="closed"):
            scheduler.submit(stage, [2], 1)
    assert waiting.result(60) == [2]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("cause", [SystemExit, StoppedError])
def test_when_the_worker_dies_waiting_and_later_jobs_fail(scheduler, held, cause, late):
    def die(items):
        raise cause

    stage = doubling([], 1, die, late)
    with held(scheduler):
        futures = [scheduler.submit(stage, [n], 1) for n in range(4)]
    assert all(isinstance(future.exception(60), StoppedError) for future in futures)
    with pytest.raises(StoppedError, match=f"died of {cause.__name__}"):
        scheduler.call(int)


def test_a_broken_cuda_context_stops_the_worker(scheduler, monkeypatch):
    def illegal_access(_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(torch.cuda, "current_stream", illegal_access)
    error = scheduler.submit(doubling([], check=illegal_access), [1], 1).exception(60)
    assert type(error) is (StoppedError if scheduler._placement.on_gpu else RuntimeError)
